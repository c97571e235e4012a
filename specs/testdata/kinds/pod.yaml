apiVersion: v1
kind: Pod
metadata:
  name: sample
spec:
  containers:
  - name: app
    image: example.com/app:v1
    envFrom:
    - configMapRef: {name: settings, optional: true}
