apiVersion: batch/v1
kind: Job
metadata:
  name: sample
spec:
  template:
    metadata:
      labels: {app: job}
    spec:
      restartPolicy: OnFailure
      containers:
      - name: app
        image: example.com/app:v1
        envFrom:
        - configMapRef: {name: settings, optional: true}
