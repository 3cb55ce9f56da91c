{{- if .Values.visibility.enabled }}
{{- $self := list . "visibility" }}
{{- $name := printf "%s-visibility" (include "berth.name" .) }}
{{- $clusterName := printf "%s-visibility" (include "berth.clusterName" .) }}
{{- $visibility := .Values.visibility }}
{{- $database := .Values.postgres.external }}
{{- $issuer := $visibility.certManager.issuerRef }}
{{- $tls := dict }}
{{ include "berth.certificate" (list . "visibility" $issuer $tls) }}
---
{{ include "berth.account" $self }}
{{- if gt (int $visibility.replicas) 1 }}
---
{{ include "berth.budget" $self }}
{{- end }}
---
{{ include "berth.reviewer" (append $self false) }}
---
# Kubernetes' own role for reading how its API server authenticates itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $clusterName }}
  namespace: kube-system
  labels: {{- include "berth.labels" $self | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
# The right to ask. What an answer shows follows from the right to list pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}-user
  labels: {{- include "berth.labels" $self | nindent 4 }}
rules:
  - {apiGroups: [visibility.berth.dev], resources: [explanations, histories, queuetrees], verbs: [get]}
  - {apiGroups: [visibility.berth.dev], resources: [checks], verbs: [create]}
{{- with $visibility.groups }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}-user
  labels: {{- include "berth.labels" $self | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}-user}
subjects:
  {{- range . }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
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
  replicas: {{ $visibility.replicas }}
  selector:
    matchLabels: {{- include "berth.selector" $self | nindent 6 }}
  template:
    metadata: {{- include "berth.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "berth.podSpec" (append $self 65532) | nindent 6 }}
      containers:
        - name: visibility
          {{- include "berth.container" (list . .Values.image $visibility.resources) | nindent 10 }}
          args:
            - run
            - visibility
            - --log-format={{ .Values.logs.format }}
            - --listen=$(POD_IP):8443
            - --tls-cert=/etc/berth/tls/tls.crt
            - --tls-key=/etc/berth/tls/tls.key
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- include "berth.readerEnv" (list . $visibility.databaseSecretName) | nindent 12 }}
          ports:
            - {name: https, containerPort: 8443}
          # The API server calls it for a moment longer.
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            {{- if $database.caKey }}
            - {name: postgres, mountPath: /etc/berth/postgres, readOnly: true}
            {{- end }}
      volumes:
        - {name: tls, secret: {secretName: {{ $name }}{{ if $issuer }}-issued{{ end }}}}
        {{- if $database.caKey }}
        - name: postgres
          secret:
            secretName: {{ quote $database.secretName }}
            items: [{key: {{ quote $database.caKey }}, path: ca.crt}]
        {{- end }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.visibility.berth.dev
  labels: {{- include "berth.labels" $self | nindent 4 }}
  {{- if $issuer }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
spec:
  group: visibility.berth.dev
  version: v1alpha1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: {{ quote .Release.Namespace }}, name: {{ $name }}, port: 443}
  {{- with get $tls "ca.crt" }}
  caBundle: {{ b64enc . }}
  {{- end }}
{{- end }}
