apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: sample
spec: {controller: example.com/proxy}
