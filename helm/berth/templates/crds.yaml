{{- if include "berth.installsCrds" . }}
{{- /* Not in crds/, which no value can turn off and no upgrade renews. */}}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml . }}
{{- $found := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $marks := dig "metadata" "annotations" dict $found }}
{{- $installer := list (get $marks "meta.helm.sh/release-namespace") (get $marks "meta.helm.sh/release-name") }}
{{- /* Volcano's own CRDs may have been applied over these since, which controller-gen's mark gives away. */}}
{{- $ours := and (deepEqual $installer (list $.Release.Namespace $.Release.Name)) (not (hasKey $marks "controller-gen.kubebuilder.io/version")) }}
{{- if or (not $found) $ours }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}

{{- /* Hooks, since their CRD may come with this release. They are the cluster's from then on. */}}
{{- $served := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "queues.scheduling.volcano.sh" }}
{{- range $weight, $name := list "root" "default" }}
{{- if not (and $served (lookup "scheduling.volcano.sh/v1beta1" "Queue" "" $name)) }}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-weight: {{ quote $weight }}
    # The default would delete a queue of this name first.
    helm.sh/hook-delete-policy: hook-failed
spec: {{ ternary "{reclaimable: false}" "{parent: root}" (eq $name "root") }}
{{- end }}
{{- end }}
{{- end }}
