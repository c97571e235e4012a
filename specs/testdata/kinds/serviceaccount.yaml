apiVersion: v1
kind: ServiceAccount
metadata:
  name: sample
imagePullSecrets: [{name: registry}]
