apiVersion: v1
kind: Endpoints
metadata:
  name: sample
subsets:
- addresses: [{ip: 192.0.2.1}]
  ports: [{port: 80}]
