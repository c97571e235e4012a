apiVersion: v1
kind: Service
metadata:
  name: sample
spec:
  selector: {app: deployment}
  ports:
  - port: 80
