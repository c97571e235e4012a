apiVersion: v1
kind: LimitRange
metadata:
  name: sample
spec:
  limits: [{type: Container, default: {memory: 64Mi}}]
