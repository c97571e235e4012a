apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-backups
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ .Release.Name }}-backup
spec:
  schedule: {{ .Values.backupSchedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            {{- include "shop.clientLabel" . | nindent 12 }}
        spec:
          {{- include "shop.securityContext" . | nindent 10 }}
          restartPolicy: Never
          containers:
          - name: backup
            {{- include "shop.postgres" . | nindent 12 }}
            workingDir: /backups
            command: [sh, -c, "pg_dump --file=next.sql && mv next.sql shop.sql"]
            volumeMounts:
            - {name: backups, mountPath: /backups}
          volumes:
          - name: backups
            persistentVolumeClaim: {claimName: {{ .Release.Name }}-backups}
