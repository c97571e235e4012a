apiVersion: apps/v1
kind: ReplicaSet
metadata:
  name: sample
spec:
  replicas: 2
  selector:
    matchLabels: {app: replicaset}
  template:
    metadata:
      labels: {app: replicaset}
    spec:
      containers:
      - name: app
        image: example.com/app:v1
        envFrom:
        - configMapRef: {name: settings, optional: true}
