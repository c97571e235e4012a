apiVersion: v1
kind: ReplicationController
metadata:
  name: sample
spec:
  replicas: 2
  selector: {app: replicationcontroller}
  template:
    metadata:
      labels: {app: replicationcontroller}
    spec:
      containers:
      - name: app
        image: example.com/app:v1
        envFrom:
        - configMapRef: {name: settings, optional: true}
