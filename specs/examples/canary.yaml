apiVersion: apps.kruise.io/v1alpha1
kind: CloneSet
metadata:
  name: web
spec:
  replicas: 4
  updateStrategy:
    type: InPlaceIfPossible # a pod keeps its name and address when only images change
    partition: 99% # a release goes to one pod, however many there are
    maxUnavailable: 1
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
        - name: app
          image: localhost/demo:v1
          imagePullPolicy: IfNotPresent # a CloneSet's default is Always
          readinessProbe:
            httpGet:
              path: /ready
              port: 8080
            periodSeconds: 2
