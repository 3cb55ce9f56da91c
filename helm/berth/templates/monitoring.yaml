{{- $self := list . "metrics" }}
{{- $metrics := .Values.metrics }}
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" $self | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # Their metrics say why they are not.
  selector: {{ (include "berth.servicePods" . | fromYaml).matchLabels | toJson }}
  ports:
    - {name: metrics, port: 9395, targetPort: metrics}
{{- if $metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{- $metadata := include "berth.metadata" $self | fromYaml }}
metadata: {{ merge $metadata (pick $metrics.serviceMonitor "labels") | toJson }}
spec:
  selector:
    matchLabels: {{- include "berth.selector" $self | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $metrics.serviceMonitor.interval }}
      honorLabels: true # HAMi's gauges name the namespace and pod that hold a device.
{{- end }}
{{- if $metrics.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{- $metadata := include "berth.metadata" (list . "alerts") | fromYaml }}
metadata: {{ merge $metadata (pick $metrics.prometheusRule "labels") | toJson }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{- $metadata := include "berth.metadata" (list . "dashboard") | fromYaml }}
metadata: {{ merge $metadata (pick $metrics.dashboard "labels") | toJson }}
data:
  berth.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
