apiVersion: apps.kruise.io/v1alpha1
kind: CloneSet
metadata:
  name: sample
spec:
  replicas: 2
  selector:
    matchLabels: {app: cloneset}
  template:
    metadata:
      labels: {app: cloneset}
    spec:
      containers:
      - name: app
        image: example.com/app:v1
        envFrom:
        - configMapRef: {name: settings, optional: true}
