apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: sample
spec:
  parentRefs: [{name: sample}]
  hostnames: [sample.example.com]
  rules:
    - backendRefs: [{name: sample, port: 80}]
