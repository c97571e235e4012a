# A program that owns a folder and a port of the host, so that two copies must never overlap.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: recorder
spec:
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: recorder
  template:
    metadata:
      labels:
        app: recorder
    spec:
      hostNetwork: true
      containers:
        - name: app
          image: localhost/demo:v1
          env:
            - name: PORT
              value: "9090"
          readinessProbe:
            tcpSocket:
              port: 9090
          volumeMounts:
            - name: data
              mountPath: /data
      volumes:
        - name: data
          hostPath:
            path: /run/recorder
            type: DirectoryOrCreate
