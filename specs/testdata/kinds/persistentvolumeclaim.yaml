apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sample
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
