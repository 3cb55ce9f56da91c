{{- if .Values.networkPolicy.enabled }}
{{- $services := include "berth.servicePods" . | fromYaml }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" (list . "services") | nindent 2 }}
spec:
  podSelector: {{ toJson $services }}
  policyTypes: [Ingress]
  {{- /* An empty `from` would admit everyone. */}}
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - {ports: [{port: metrics}], from: {{ toJson . }}}
  {{- end }}
{{- range $server := list "postgres" "nats" }}
{{- if not (get $.Values $server).external.secretName }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" (list $ $server) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selector" (list $ $server) | nindent 6 }}
  policyTypes: [Ingress, Egress] # It has nobody to call.
  ingress:
    - ports: [{port: {{ $server }}}]
      from: {{ prepend (get $.Values.networkPolicy (printf "%sFrom" $server)) (dict "podSelector" $services) | toJson }}
    {{- range $reader := list "console" "visibility" }}
    {{- if and (get $.Values $reader).enabled (eq $server "postgres") }}
    - ports: [{port: postgres}]
      from:
        - podSelector:
            matchLabels: {{- include "berth.selector" (list $ $reader) | nindent 14 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- if .Values.console.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" (list . "console") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selector" (list . "console") | nindent 6 }}
  policyTypes: [Ingress]
  {{- with .Values.networkPolicy.consoleFrom }}
  ingress:
    - {ports: [{port: http}], from: {{ toJson . }}}
  {{- end }}
{{- end }}
{{- if .Values.visibility.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" (list . "visibility") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selector" (list . "visibility") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: https}] # No selector can name the API server, so its certificate does.
{{- end }}
{{- if .Values.webhook.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" (list . "webhook") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selector" (list . "webhook") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: https}] # No selector can name the API server.
{{- end }}
{{- end }}
