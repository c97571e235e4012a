apiVersion: v1
kind: PersistentVolume
metadata:
  name: sample
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 2Gi}
  storageClassName: manual
  hostPath: {path: /nonexistent/sample}
