apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: sample
value: 1000
