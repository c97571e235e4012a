apiVersion: v1
kind: ResourceQuota
metadata:
  name: sample
spec:
  hard: {pods: "10"}
