apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sample
roleRef: {kind: Role, name: reader}
subjects: [{kind: User, name: ann}]
