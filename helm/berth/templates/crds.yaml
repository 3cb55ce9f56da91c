{{- /*
Hooks, because Helm never changes or deletes what a hook has made: deleting a CRD deletes all its objects.
Not crds/, which no value can turn off. `helm template` sees no cluster and renders none, or they would replace Volcano's.
*/}}
{{- define "berth.once" -}}
helm.sh/hook: {{ .when }}-install,{{ .when }}-upgrade
helm.sh/hook-weight: {{ quote .order }}
helm.sh/hook-delete-policy: hook-failed # The default would first delete an object of the same name.
{{- end -}}

{{- $seesCluster := lookup "v1" "Namespace" "" "kube-system" }}
{{- if and $seesCluster (not .Values.config.shadow) (dig "gangs" "installCrds" true .Values.config) }}
{{- range $order, $text := .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml $text }}
{{- if not (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name) }}
{{- $_ := set $crd.metadata "annotations" (include "berth.once" (dict "when" "pre" "order" $order) | fromYaml) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}

{{- $served := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "queues.scheduling.volcano.sh" }}
{{- range $order, $name := list "root" "default" }}
{{- if not (and $served (lookup "scheduling.volcano.sh/v1beta1" "Queue" "" $name)) }}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: {{ $name }}
  annotations: {{- include "berth.once" (dict "when" "post" "order" $order) | nindent 4 }}
spec: {{ ternary "{reclaimable: false}" "{parent: root}" (eq $name "root") }}
{{- end }}
{{- end }}
{{- end }}
