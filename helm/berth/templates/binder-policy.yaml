{{- /* RBAC cannot name a prefix or a field, so the binder's role lets it patch any ConfigMap and all of a Queue. This takes back the rest. */}}
{{- if semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
{{- $name := printf "%s-binder" (include "berth.clusterName" .) }}
{{- $account := printf "system:serviceaccount:%s:%s-binder" .Release.Namespace (include "berth.name" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" (list . "binder") | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}
      - {apiGroups: [scheduling.volcano.sh], apiVersions: ["*"], operations: [UPDATE], resources: [queues]}
  matchConditions:
    - name: binder
      expression: request.userInfo.username == {{ quote $account }}
  validations:
    - expression: >-
        request.resource.resource != "configmaps"
        || object.metadata.name in ["job-reschedule-reason", "vcjob-fault-npu-cm"]
        || object.metadata.name.matches("^(reset|rings)-config-")
      message: Berth's binder writes only the ConfigMaps of faults and RankTables.
    - expression: >-
        request.resource.resource != "queues" || object.metadata.generation == oldObject.metadata.generation
      message: Berth's binder does not change a Queue's spec.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" (list . "binder") | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
