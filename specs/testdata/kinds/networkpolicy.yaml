apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sample
spec:
  podSelector:
    matchLabels: {app: deployment}
  ingress:
  - from:
    - podSelector: {}
    ports:
    - port: 80
