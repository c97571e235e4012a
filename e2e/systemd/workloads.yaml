apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: app
          image: localhost/demo:v1
          resources: {requests: {cpu: 100m}, limits: {memory: 64Mi, cpu: 500m}}
          readinessProbe: {httpGet: {path: /ready, port: 8080}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Mi}}
---
# It prints its signals and ignores them, so it takes its whole grace period. Its hook writes to its log.
apiVersion: v1
kind: Pod
metadata: {name: slow}
spec:
  terminationGracePeriodSeconds: 3
  securityContext: {fsGroup: 7}
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
  containers:
    - name: app
      image: localhost/demo:v1
      args: [sleep]
      volumeMounts: [{name: data, mountPath: /data}]
      lifecycle:
        postStart: {exec: {command: [/bin/app, write, /data/file, kept]}}
        preStop: {exec: {command: [/bin/app, write, /proc/1/fd/1, hook]}}
---
apiVersion: v1
kind: Pod
metadata: {name: hog}
spec:
  restartPolicy: Never
  containers: [{name: app, image: "localhost/demo:v1", args: [hog], resources: {limits: {memory: 32Mi}}}]
---
# It gives the journal a warning.
apiVersion: v1
kind: Pod
metadata: {name: absent}
spec:
  restartPolicy: Never
  containers: [{name: app, image: "localhost/demo:v1", command: [no-such-program]}]
