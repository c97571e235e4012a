apiVersion: apps/v1
kind: Deployment
metadata:
  name: sample
spec:
  replicas: 2
  selector:
    matchLabels: {app: deployment}
  template:
    metadata:
      labels: {app: deployment}
    spec:
      containers:
      - name: app
        image: example.com/app:v1
        envFrom:
        - configMapRef: {name: settings, optional: true}
