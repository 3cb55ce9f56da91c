{{/* Takes (list $ COMPONENT), and after that more labels if any. */}}
{{- define "berth.podMetadata" -}}
{{- $ := first . -}}
{{- $own := include "berth.labels" (slice . 0 2) | fromYaml -}}
{{- range slice . 2 }}{{ $own = merge $own . }}{{ end -}}
{{- /* Helm's own version is left out: a new chart alone should not restart the database. */ -}}
labels: {{- merge (omit $own "helm.sh/chart" "app.kubernetes.io/version") $.Values.podLabels | toYaml | nindent 2 }}
{{- with $.Values.podAnnotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* Takes (list $ COMPONENT UID). */}}
{{- define "berth.podSpec" -}}
{{- $ := first . -}}
{{- $component := index . 1 -}}
schedulerName: default-scheduler
serviceAccountName: {{ include "berth.name" $ }}-{{ $component }}
{{- $reviewsTokens := and (eq $component "console") $.Values.console.kubernetesTokens }}
automountServiceAccountToken: {{ or (has $component (list "watcher" "binder" "visibility")) $reviewsTokens }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "berth.selector" (list $ $component) | nindent 8 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes (list $ IMAGE RESOURCES). */}}
{{- define "berth.container" -}}
image: {{ include "berth.image" (slice . 0 2) }}
imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
resources: {{ last . | toJson }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "berth.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" . | nindent 2 }}
automountServiceAccountToken: false
{{- end -}}

{{- define "berth.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "berth.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
{{- end -}}

{{/* Takes a server's `storage`. */}}
{{- define "berth.claim" -}}
- metadata: {name: data}
  spec:
    accessModes: [ReadWriteOnce]
    resources: {requests: {storage: {{ .size | quote }}}}
    {{- with .className }}
    storageClassName: {{ quote . }}
    {{- end }}
{{- end -}}

{{/* Takes (list $ "postgres") or (list $ "nats"). */}}
{{- define "berth.urlSource" -}}
{{- $external := (get (first .).Values (last .)).external -}}
{{- if $external.secretName -}}
{secretKeyRef: {name: {{ quote $external.secretName }}, key: {{ quote $external.urlKey }}}}
{{- else if $external.caKey -}}
{{- fail (printf "%s.external.caKey needs %s.external.secretName" (last .) (last .)) -}}
{{- else -}}
{secretKeyRef: {name: {{ include "berth.name" (first .) }}-{{ last . }}, key: url}}
{{- end -}}
{{- end -}}

{{- define "berth.databaseEnv" -}}
- name: BERTH_DATABASE_URL
  valueFrom: {{ include "berth.urlSource" (list . "postgres") }}
{{- if .Values.postgres.external.caKey }}
- {name: PGSSLMODE, value: verify-full}
- {name: PGSSLROOTCERT, value: /etc/berth/postgres/ca.crt}
{{- end }}
{{- end -}}

{{/* Takes (list $ SECRET), the name of a Secret with a reader's URL, or nothing for the services' own. */}}
{{- define "berth.readerEnv" -}}
{{- $env := include "berth.databaseEnv" (first .) | fromYamlArray -}}
{{- with last . }}
{{- $_ := set (first $env) "valueFrom" (dict "secretKeyRef" (dict "name" . "key" "url")) -}}
{{- end }}
{{- toYaml $env -}}
{{- end -}}
