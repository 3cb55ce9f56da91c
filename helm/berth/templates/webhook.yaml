{{- if .Values.webhook.enabled }}
{{- if .Values.config.shadow }}
{{- fail "webhook.enabled and config.shadow exclude each other: the webhook would change pods" }}
{{- end }}
{{- $self := list . "webhook" }}
{{- $name := printf "%s-webhook" (include "berth.name" .) }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
{{- $tls := dict }}
{{ include "berth.certificate" (list . "webhook" $issuer $tls) }}
---
{{ include "berth.account" $self }}
{{- if gt (int .Values.webhook.replicas) 1 }}
---
{{ include "berth.budget" $self }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" $self | nindent 2 }}
spec:
  selector: {{- include "berth.selector" $self | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" $self | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  selector:
    matchLabels: {{- include "berth.selector" $self | nindent 6 }}
  template:
    metadata: {{- include "berth.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "berth.podSpec" (append $self 65532) | nindent 6 }}
      containers:
        - name: webhook
          {{- include "berth.container" (list . .Values.image .Values.webhook.resources) | nindent 10 }}
          args:
            - run
            - webhook
            - --log-format={{ .Values.logs.format }}
            - --listen=$(POD_IP):8443
            - --tls-cert=/etc/berth/tls/tls.crt
            - --tls-key=/etc/berth/tls/tls.key
            - --config=/etc/berth/config/config.yaml
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: https, containerPort: 8443}
          # The API server calls it for a moment longer, and a pod that it misses goes in unchanged.
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ include "berth.name" . }}-config}}
        - {name: tls, secret: {secretName: {{ $name }}{{ if $issuer }}-issued{{ end }}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "berth.clusterName" . }}
  labels: {{- include "berth.labels" $self | nindent 4 }}
  {{- if $issuer }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: pods.berth.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    timeoutSeconds: 5
    clientConfig:
      service: {namespace: {{ quote .Release.Namespace }}, name: {{ $name }}, port: 443, path: /webhook}
      {{- with get $tls "ca.crt" }}
      caBundle: {{ b64enc . }}
      {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          {{- $skipped := list "kube-system" "kube-public" "kube-node-lease" .Release.Namespace }}
          values: {{ dig "webhook" "skipNamespaces" list .Values.config | concat $skipped | uniq | toJson }}
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
    objectSelector:
      matchExpressions:
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
{{- end }}
