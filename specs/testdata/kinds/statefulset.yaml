apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sample
spec:
  replicas: 2
  serviceName: sample
  selector:
    matchLabels: {app: statefulset}
  template:
    metadata:
      labels: {app: statefulset}
    spec:
      containers:
      - name: app
        image: example.com/app:v1
        envFrom:
        - configMapRef: {name: settings, optional: true}
        volumeMounts:
        - {name: data, mountPath: /data}
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 1Gi}
