apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata:
  name: sample
spec:
  source:
    persistentVolumeClaimName: sample
