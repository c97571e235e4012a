apiVersion: batch/v1
kind: CronJob
metadata:
  name: sample
spec:
  schedule: "* * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels: {app: cronjob}
        spec:
          restartPolicy: OnFailure
          containers:
          - name: app
            image: example.com/app:v1
            envFrom:
            - configMapRef: {name: settings, optional: true}
