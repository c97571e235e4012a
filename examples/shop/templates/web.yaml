apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-web
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}-web}
  template:
    metadata:
      labels:
        app: {{ .Release.Name }}-web
        {{- include "shop.clientLabel" . | nindent 8 }}
      annotations:
        # nginx reads its configuration at its start, so a change must replace the pods.
        checksum/config: {{ include (print .Template.BasePath "/web-config.yaml") . | sha256sum }}
    spec:
      {{- include "shop.securityContext" . | nindent 6 }}
      containers:
      - name: nginx
        image: {{ .Values.images.nginx | quote }}
        command: [nginx, -e, stderr, -c, /config/nginx.conf]
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /, port: http}
        volumeMounts:
        - {name: config, mountPath: /config}
        - {name: pages, mountPath: /pages, readOnly: true}
      # This stands for the application: it renders a table for nginx to serve.
      - name: render
        {{- include "shop.postgres" . | nindent 8 }}
        workingDir: /pages
        command:
        - sh
        - -c
        - |
          trap exit INT TERM
          while true; do
            psql --csv -c 'TABLE products ORDER BY name' >next && mv next products.csv
            sleep 1 &
            wait
          done
        volumeMounts:
        - {name: pages, mountPath: /pages}
      volumes:
      - name: config
        configMap: {name: {{ .Release.Name }}-web}
      - name: pages
        emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-web
spec:
  selector: {app: {{ .Release.Name }}-web}
  ports:
  - {name: http, port: 80, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ .Release.Name }}
spec:
  tls:
  - hosts: [{{ .Values.host | quote }}]
    secretName: {{ .Release.Name }}-tls
  rules:
  - host: {{ .Values.host | quote }}
    http:
      paths:
      - path: /
        pathType: Prefix
        backend:
          service:
            name: {{ .Release.Name }}-web
            port: {name: http}
