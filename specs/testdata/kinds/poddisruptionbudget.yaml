apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sample
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: web}}
