apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: sample
provisioner: example.com/disk
