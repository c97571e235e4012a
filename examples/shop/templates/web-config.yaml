apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-web
data:
  nginx.conf: |
    daemon off;
    pid /tmp/nginx.pid;
    error_log stderr;
    events {}
    http {
      access_log off;
      {{- range list "client_body" "proxy" "fastcgi" "uwsgi" "scgi" }}
      {{ . }}_temp_path /tmp/{{ . }};
      {{- end }}
      server {
        listen 8080;
        location = / { return 200 {{ printf "%s\n" .Values.greeting | quote }}; }
        location = /products.csv { root /pages; }
      }
    }
