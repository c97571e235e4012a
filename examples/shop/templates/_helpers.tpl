{{/* The label by which the NetworkPolicy admits a pod to the database. */}}
{{- define "shop.clientLabel" -}}
database-client: {{ .Release.Name }}
{{- end }}

{{- define "shop.securityContext" -}}
securityContext: {runAsNonRoot: true, runAsUser: 999, runAsGroup: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
{{- end }}

{{/* The image and the variables of a container that runs PostgreSQL or one of its clients. */}}
{{- define "shop.postgres" -}}
image: {{ .Values.images.postgres | quote }}
env:
- {name: PGHOST, value: {{ .Release.Name }}-db}
- {name: PGUSER, value: postgres}
- {name: PGCONNECT_TIMEOUT, value: "5"}
- name: PGPASSWORD
  valueFrom:
    secretKeyRef: {name: {{ .Values.passwordSecret | quote }}, key: password}
{{- end }}
