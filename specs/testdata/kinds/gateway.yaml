apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: sample
spec:
  gatewayClassName: any
  listeners: [{name: web, protocol: HTTP, port: 80}]
