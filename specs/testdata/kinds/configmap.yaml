apiVersion: v1
kind: ConfigMap
metadata:
  name: sample
data:
  mode: edge
