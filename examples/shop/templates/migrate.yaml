# Each migration may run again, and must suit the pods of the release before it.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    helm.sh/hook: post-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "shop.clientLabel" . | nindent 8 }}
    spec:
      {{- include "shop.securityContext" . | nindent 6 }}
      restartPolicy: Never
      containers:
      - name: migrate
        {{- include "shop.postgres" . | nindent 8 }}
        command: [psql, --single-transaction, --set=ON_ERROR_STOP=1]
        args:
        {{- range until (int .Values.schemaVersion) }}
        {{- $file := printf "migrations/%d.sql" (add1 .) }}
        - {{ $.Files.Get $file | required (print "there is no " $file) | print "--command=" | quote }}
        {{- end }}
