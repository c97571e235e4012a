apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: sample
  labels: {kubernetes.io/service-name: outside}
addressType: IPv4
endpoints:
- addresses: [192.0.2.1]
ports:
- port: 80
