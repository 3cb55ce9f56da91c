{{- if not .Values.postgres.external.secretName }}
{{- $self := list . "postgres" }}
{{- $name := printf "%s-postgres" (include "berth.name" .) }}
{{- $bundled := .Values.postgres.bundled }}
{{- $password := include "berth.password" (append $self "password") }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.metadata" $self | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # Like the volume, which opens with no other password.
immutable: true # `helm template` makes a new password each time, which would lock Berth out.
data:
  password: {{ b64enc $password }}
  url: {{ printf "postgresql://berth:%s@%s.%s.svc:5432/berth" $password $name .Release.Namespace | b64enc }}
---
{{ include "berth.account" $self }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" $self | nindent 2 }}
spec:
  selector: {{- include "berth.selector" $self | nindent 4 }}
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "berth.metadata" $self | nindent 2 }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "berth.selector" $self | nindent 6 }}
  volumeClaimTemplates: {{- include "berth.claim" $bundled.storage | nindent 4 }}
  template:
    metadata: {{- include "berth.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "berth.podSpec" (append $self 999) | nindent 6 }}
      containers:
        - name: postgres
          {{- include "berth.container" (list . $bundled.image $bundled.resources) | nindent 10 }}
          args: [-c, max_connections=200]
          env:
            - {name: PGDATA, value: /var/lib/postgresql/berth}
            - {name: POSTGRES_USER, value: berth}
            - {name: POSTGRES_INITDB_ARGS, value: --auth=scram-sha-256}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ $name }}, key: password}}
          ports:
            - {name: postgres, containerPort: 5432}
          # Over TCP, which stays closed while the image sets the database up.
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1, --username=berth]}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
            - {name: sockets, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
            - {name: shared, mountPath: /dev/shm}
      volumes:
        - {name: sockets, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: shared, emptyDir: {medium: Memory}} # Parallel queries outgrow a container's 64 MiB.
{{- end }}
