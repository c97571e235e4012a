# What the upgrade test puts into the manifest folder.
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080, nodePort: 30080}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: mode}
data: {MODE: edge}
---
apiVersion: v1
kind: Secret
metadata: {name: token}
stringData: {key: s3cret}
