{{- /* Takes (list $ SERVER): the files from its Secret, as their keys by their names. */}}
{{- define "berth.serverFiles" -}}
{{- $external := (get (first .).Values (last .)).external -}}
{{- range $value, $file := dict "caKey" "ca.crt" "credsKey" "user.creds" "certKey" "tls.crt" "keyKey" "tls.key" }}
{{- with get $external $value }}
{{- if not $external.secretName }}{{ fail (printf "%s.external.%s needs %s.external.secretName" (last $) $value (last $)) }}{{ end }}
{{ $file }}: {{ quote . }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes (list $ SERVICE). */}}
{{- define "berth.serviceEnv" -}}
{{- $ := first . -}}
{{- $service := last . -}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{ include "berth.databaseEnv" $ }}
- name: BERTH_NATS_URL
  valueFrom: {{ include "berth.urlSource" (list $ "nats") }}
{{- $variables := dict "ca.crt" "CA" "user.creds" "CREDS" "tls.crt" "CERT" "tls.key" "KEY" }}
{{- range $file, $_ := include "berth.serverFiles" (list $ "nats") | fromYaml }}
- {name: BERTH_NATS_{{ get $variables $file }}, value: /etc/berth/nats/{{ $file }}}
{{- end }}
{{- with $.Values.nats.external.streamReplicas }}
{{- if not $.Values.nats.external.secretName }}{{ fail "nats.external.streamReplicas needs nats.external.secretName" }}{{ end }}
- {name: BERTH_NATS_REPLICAS, value: {{ quote . }}}
{{- end }}
{{- if and $.Values.config.shadow (has $service (list "watcher" "binder")) }}
# Their rights change with the upgrade, and the mounted file only some time after.
- {name: BERTH_SHADOW, value: "true"}
{{- end }}
{{- with $.Values.tracing.endpoint }}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
- {name: OTEL_TRACES_SAMPLER, value: traceidratio}
- {name: OTEL_TRACES_SAMPLER_ARG, value: {{ quote $.Values.tracing.sampleRatio }}}
{{- end }}
{{- end -}}

{{/* Takes (list $ VARIABLES). `extraEnv` wins, since a name may be given only once. */}}
{{- define "berth.env" -}}
{{- $extra := (first .).Values.extraEnv | default list -}}
{{- $given := dict -}}
{{- range $extra }}{{ $_ := set $given .name true }}{{ end -}}
{{- $own := list -}}
{{- range last . | fromYamlArray }}{{ if not (hasKey $given .name) }}{{ $own = append $own . }}{{ end }}{{ end -}}
{{- concat $own $extra | toYaml -}}
{{- end -}}

{{- range $service := include "berth.services" . | splitList " " }}
{{- $self := list $ $service }}
{{- $values := get $.Values.services (replace "-" "_" $service | camelcase | untitle) }}
{{- $container := include "berth.container" (list $ $.Values.image $values.resources) }}
---
{{ include "berth.account" $self }}
{{- if gt (int $values.replicas) 1 }}
---
{{ include "berth.budget" $self }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  # An old pod goes only when a new one has read the log.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "berth.selector" $self | nindent 6 }}
  template:
    metadata: {{- include "berth.podMetadata" (append $self (dict "berth.dev/role" "service")) | nindent 6 }}
    spec:
      {{- include "berth.podSpec" (append $self 65532) | nindent 6 }}
      # Not a hook, which would run before a bundled Postgres exists. A lock lets one pod at a time migrate.
      initContainers:
        - name: migrate
          {{- $container | nindent 10 }}
          args: [migrate]
          env: {{- include "berth.env" (list $ (include "berth.databaseEnv" $)) | nindent 12 }}
          {{- if $.Values.postgres.external.caKey }}
          volumeMounts:
            - {name: postgres, mountPath: /etc/berth/postgres, readOnly: true}
          {{- end }}
      containers:
        - name: {{ $service }}
          {{- $container | nindent 10 }}
          args:
            - run
            - {{ $service }}
            - --log-format={{ $.Values.logs.format }}
            - --metrics-listen=$(POD_IP):9395
            {{- range $.Values.metrics.compatible }}
            - --compatible-metrics={{ . }}
            {{- end }}
            {{- if eq $service "watcher" }}
            - --config=/etc/berth/config/config.yaml
            {{- end }}
          env: {{- include "berth.env" (list $ (include "berth.serviceEnv" $self)) | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 9395}
          # It answers nothing while it restores a snapshot, so liveness counts only once it has read the log.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if eq $service "watcher" }}
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            {{- end }}
            {{- range $server := list "postgres" "nats" }}
            {{- if include "berth.serverFiles" (list $ $server) }}
            - {name: {{ $server }}, mountPath: /etc/berth/{{ $server }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 16Mi}}
        {{- if eq $service "watcher" }}
        - {name: config, configMap: {name: {{ include "berth.name" $ }}-config}}
        {{- end }}
        {{- range $server := list "postgres" "nats" }}
        {{- with include "berth.serverFiles" (list $ $server) | fromYaml }}
        - name: {{ $server }}
          secret:
            secretName: {{ quote (get $.Values $server).external.secretName }}
            items:
              {{- range $file, $key := . }}
              - {key: {{ quote $key }}, path: {{ $file }}}
              {{- end }}
        {{- end }}
        {{- end }}
{{- end }}
