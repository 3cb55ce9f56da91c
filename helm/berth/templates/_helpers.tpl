{{/* The prefix of every name. It leaves room for a suffix and for a StatefulSet's revision hash. */}}
{{- define "berth.name" -}}
{{- $name := ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name) -}}
{{- $name | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside any namespace, so that a shadow release can stand beside another. */}}
{{- define "berth.clusterName" -}}
{{- printf "%s-%s" .Release.Namespace (include "berth.name" .) -}}
{{- end -}}

{{- define "berth.services" -}}watcher queue-manager placement inventory binder{{- end -}}

{{/* These take (list $ COMPONENT). */}}
{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "berth.labels" -}}
{{- $ := first . -}}
{{ include "berth.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "berth.metadata" -}}
name: {{ include "berth.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "berth.labels" . | nindent 2 }}
{{- end -}}

{{/* A label selector for the pods of the five services. */}}
{{- define "berth.servicePods" -}}
matchLabels:
  app.kubernetes.io/name: berth
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
  berth.dev/role: service
{{- end -}}

{{/* Takes (list $ IMAGE). CRI-O refuses a short name, so it is completed as containerd would. */}}
{{- define "berth.image" -}}
{{- $image := last . -}}
{{- $path := list $image.registry $image.repository | compact | join "/" -}}
{{- if not (regexMatch "^([^/]*[.:][^/]*|localhost)/" $path) -}}
  {{- $path = printf "docker.io/%s%s" (ternary "" "library/" (contains "/" $path)) $path -}}
{{- end -}}
{{- printf "%s:%s" $path ($image.tag | default (first .).Chart.AppVersion) | quote -}}
{{- end -}}

{{/* The configuration file, with HAMi's names for the policies folded in. */}}
{{- define "berth.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- range $key, $policy := .Values.scheduler.defaultSchedulerPolicy -}}
  {{- if and (hasKey $config $key) (ne (get $config $key) $policy) -}}
    {{- fail (printf "config.%s and scheduler.defaultSchedulerPolicy.%s differ; set only one" $key $key) -}}
  {{- end -}}
  {{- $_ := set $config $key $policy -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* Takes (list $ SUFFIX KEY): what an earlier install put into that Secret, or nothing. */}}
{{- define "berth.kept" -}}
{{- $ := first . -}}
{{- $name := printf "%s-%s" (include "berth.name" $) (index . 1) -}}
{{- lookup "v1" "Secret" $.Release.Namespace $name | dig "data" (last .) "" | b64dec -}}
{{- end -}}

{{/* It starts with a letter, since NATS reads a leading digit as the start of a number. */}}
{{- define "berth.password" -}}
{{- include "berth.kept" . | default (printf "p%s" (randAlphaNum 31)) -}}
{{- end -}}

{{/* Takes (list $ COMPONENT ISSUER TLS). Without an issuer, it also puts the Secret's contents into the dict TLS. */}}
{{- define "berth.certificate" -}}
{{- $ := first . }}
{{- $self := list $ (index . 1) }}
{{- $name := printf "%s-%s" (include "berth.name" $) (index . 1) }}
{{- $host := printf "%s.%s.svc" $name $.Release.Namespace }}
{{- $issuer := index . 2 }}
{{- $tls := last . }}
{{- if $issuer }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "berth.metadata" $self | nindent 2 }}
spec:
  secretName: {{ $name }}-issued
  dnsNames: [{{ $host }}]
  issuerRef: {{ toJson $issuer }}
{{- else }}
{{- range $key := list "ca.crt" "tls.crt" "tls.key" }}
{{- $_ := set $tls $key (include "berth.kept" (append $self $key)) }}
{{- end }}
{{- if not (get $tls "ca.crt") }}
{{- $authority := genCA (printf "%s-ca" $name) 3650 }}
{{- $pair := genSignedCert $name nil (list $host) 3650 $authority }}
{{- $_ := mergeOverwrite $tls (dict "ca.crt" $authority.Cert "tls.crt" $pair.Cert "tls.key" $pair.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {{- include "berth.metadata" $self | nindent 2 }}
data:
  {{- range $key, $pem := $tls }}
  {{ $key }}: {{ b64enc $pem }}
  {{- end }}
{{- end }}
{{- end -}}

{{/* Takes (list $ COMPONENT TAKES_TOKENS): its right to ask Kubernetes who may do what. */}}
{{- define "berth.reviewer" -}}
{{- $ := first . -}}
{{- $self := slice . 0 2 -}}
{{- $name := printf "%s-%s" (include "berth.clusterName" $) (index . 1) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" $self | nindent 4 }}
rules:
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- if last . }}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" $self | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "berth.name" $ }}-{{ index . 1 }}, namespace: {{ quote $.Release.Namespace }}}
{{- end -}}
