{{- if not .Values.nats.external.secretName }}
{{- $self := list . "nats" }}
{{- $name := printf "%s-nats" (include "berth.name" .) }}
{{- $address := printf "%s.%s.svc:4222" $name .Release.Namespace }}
{{- $bundled := .Values.nats.bundled }}
{{- $password := include "berth.password" (append $self "password") }}
{{- $readers := include "berth.password" (append $self "reader-password") }}
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" $self | nindent 2 }}
immutable: true # The running server would know no new password.
data:
  password: {{ b64enc $password }}
  url: {{ printf "nats://berth:%s@%s" $password $address | b64enc }}
  reader-password: {{ b64enc $readers }}
---
# Apart, so that RBAC can grant this one alone.
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (list . "nats-reader") | nindent 2 }}
immutable: true
data:
  password: {{ b64enc $readers }}
  url: {{ printf "nats://reader:%s@%s" $readers $address | b64enc }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" $self | nindent 2 }}
data:
  nats.conf: | {{- .Files.Get "files/nats.conf" | nindent 4 }}
---
{{ include "berth.account" $self }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" $self | nindent 2 }}
spec:
  selector: {{- include "berth.selector" $self | nindent 4 }}
  ports:
    - {name: nats, port: 4222}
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
    {{- $revision := dict "berth.dev/config" (.Files.Get "files/nats.conf" | sha256sum | trunc 16) }}
    metadata: {{- include "berth.podMetadata" (append $self $revision) | nindent 6 }}
    spec:
      {{- include "berth.podSpec" (append $self 65532) | nindent 6 }}
      containers:
        - name: nats
          {{- include "berth.container" (list . $bundled.image $bundled.resources) | nindent 10 }}
          args: [--config=/etc/nats/nats.conf, --http_port=8222]
          env:
            - {name: NATS_STORE_DIR, value: /data}
            - name: NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ $name }}, key: password}}
            - name: NATS_READER_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ $name }}, key: reader-password}}
          ports:
            - {name: nats, containerPort: 4222}
            - {name: monitor, containerPort: 8222}
          readinessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/nats, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
{{- end }}
