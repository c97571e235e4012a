apiVersion: extensions/v1beta1
kind: Deployment
metadata: {name: retired}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: syntax
   bad: indent
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: Many_Things, labels: {version: 1.0}}
spec:
  replcas: 2
  replicas: -1
  minReadySeconds: 700
  paused: "true"
  strategy: {rollingUpdate: {maxSurge: 0%, maxUnavailable: 0}}
  selector: {matchLabels: {app: other}}
  template:
    metadata: {labels: {app: web, berth/pod: mine}}
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 5
      volumes: [{name: up, hostPath: {path: /a/../b, type: Folder}}, {name: scratch}]
      containers:
      - name: app
        image: " nginx"
        command: not a list
        env: [{name: A, value: 1}, {name: B, value: yes}, {name: "C=", value: "\0"}]
        ports: [{containerPort: "80"}, {containerPort: 70000, name: far-too-long-a-name}]
        volumeMounts: [{name: absent, mountPath: /a}, {name: up, mountPath: /a}]
        resources: {limits: {memory: 1Gigs}}
        readinessProbe: {periodSeconds: -1}
      - name: app
        Image: nginx
        readinessProbe: {httpGet: {port: 0, httpHeaders: [{name: A, value: "b\r\nC: d"}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: strategies, namespace: theirs}
spec:
  strategy: {type: Recreate, rollingUpdate: {maxSurge: 1}}
  template: {spec: {containers: []}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: limits}
spec:
  strategy: {rollingUpdate: {maxSurge: "1", maxUnavailable: 101%}}
  selector: {matchExpressions: [{key: app, operator: Is}]}
  template: {spec: {containers: [{name: a, image: a}]}}
---
{apiVersion: v1, kind: ReplicationController, metadata: {name: empty}}
---
{apiVersion: v1, kind: Pod, spec: {containers: [{name: a, image: a}]}}
---
{apiVersion: v1, kind: Deployment, metadata: {name: version}}
---
{apiVersion: apps/v1, kind: Deploymnt, metadata: {name: kind}}
---
{apiVersion: apps/v1, metadata: {name: kindless}}
---
{apiVersion: apps.kruise.io/v1alpha1, kind: UnitedDeployment, metadata: {name: db}}
---
{apiVersion: v1, kind: Pod, metadata: {name: fine}, spec: {containers: [{name: a, image: a}]}}
