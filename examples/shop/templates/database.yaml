apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-db
spec:
  serviceName: {{ .Release.Name }}-db
  selector:
    matchLabels: {app: {{ .Release.Name }}-db}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-db}
    spec:
      {{- include "shop.securityContext" . | nindent 6 }}
      containers:
      - name: postgres
        {{- include "shop.postgres" . | nindent 8 }}
        command:
        - sh
        - -ec
        - |
          # The database gets its name only once it is whole.
          if [ ! -d /data/postgres ]; then
            rm -rf /data/new
            printf %s "$PGPASSWORD" >/tmp/password
            initdb -D /data/new -U postgres -A scram-sha-256 --pwfile=/tmp/password -E UTF8 --no-locale
            echo 'host all all all scram-sha-256' >>/data/new/pg_hba.conf
            mv /data/new /data/postgres
          fi
          chmod 700 /data/postgres
          exec postgres -D /data/postgres -h '*' -k /tmp
        ports:
        - {name: postgres, containerPort: 5432}
        readinessProbe:
          exec:
            command: [pg_isready, -h, 127.0.0.1]
          timeoutSeconds: 5
        volumeMounts:
        - {name: data, mountPath: /data}
        - {name: backups, mountPath: /backups}
      volumes:
      - name: backups
        persistentVolumeClaim: {claimName: {{ .Release.Name }}-backups}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-db
spec:
  clusterIP: None
  selector: {app: {{ .Release.Name }}-db}
  ports:
  - {name: postgres, port: 5432}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-db
spec:
  podSelector:
    matchLabels: {app: {{ .Release.Name }}-db}
  ingress:
  - from:
    - podSelector:
        matchLabels:
          {{- include "shop.clientLabel" . | nindent 10 }}
    ports:
    - port: postgres
