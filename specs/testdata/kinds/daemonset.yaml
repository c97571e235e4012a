apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sample
spec:
  selector:
    matchLabels: {app: daemonset}
  template:
    metadata:
      labels: {app: daemonset}
    spec:
      containers:
      - name: app
        image: example.com/app:v1
        envFrom:
        - configMapRef: {name: settings, optional: true}
