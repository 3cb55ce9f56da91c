{{- if .Values.console.enabled }}
{{- $self := list . "console" }}
{{- $name := printf "%s-console" (include "berth.name" .) }}
{{- $console := .Values.console }}
{{- $database := .Values.postgres.external }}
{{- if not $console.tokenSecretName }}
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" $self | nindent 2 }}
data:
  token: {{ include "berth.password" (append $self "token") | b64enc }}
{{- end }}
---
{{ include "berth.account" $self }}
{{- if $console.kubernetesTokens }}
---
{{ include "berth.reviewer" (append $self true) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" $self | nindent 2 }}
spec:
  selector: {{- include "berth.selector" $self | nindent 4 }}
  ports:
    - {name: http, port: 8480, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" $self | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "berth.selector" $self | nindent 6 }}
  template:
    metadata: {{- include "berth.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "berth.podSpec" (append $self 65532) | nindent 6 }}
      containers:
        - name: console
          {{- include "berth.container" (list . .Values.image $console.resources) | nindent 10 }}
          args:
            - console
            # Not the pod's address alone, since `kubectl port-forward` comes in on loopback.
            - {{ printf "--listen=%s:8480" $console.address | quote }}
            - --token-file=/etc/berth/console/token
            {{- if $console.kubernetesTokens }}
            - --kubernetes-tokens
            {{- end }}
            {{- range prepend $console.hosts (printf "%s.%s.svc" $name .Release.Namespace) }}
            - {{ printf "--allow-host=%s" . | quote }}
            {{- end }}
          env:
            {{- include "berth.readerEnv" (list . $console.databaseSecretName) | nindent 12 }}
          ports:
            - {name: http, containerPort: 8480}
          # It answers nothing while it restores a snapshot, which takes seconds in a large cluster.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 30
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 30
            failureThreshold: 6
          volumeMounts:
            - {name: token, mountPath: /etc/berth/console, readOnly: true}
            {{- if $database.caKey }}
            - {name: postgres, mountPath: /etc/berth/postgres, readOnly: true}
            {{- end }}
      volumes:
        - name: token
          secret:
            secretName: {{ $console.tokenSecretName | default $name | quote }}
            items: [{key: token, path: token}]
        {{- if $database.caKey }}
        - name: postgres
          secret:
            secretName: {{ quote $database.secretName }}
            items: [{key: {{ quote $database.caKey }}, path: ca.crt}]
        {{- end }}
{{- end }}
