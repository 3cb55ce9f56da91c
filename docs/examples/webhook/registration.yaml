# Registers `berth run webhook`, reached through a Service named berth-webhook in the namespace berth.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth
webhooks:
  - name: pods.berth.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore # While it is down, pods are created as they are written.
    timeoutSeconds: 5
    clientConfig:
      # Add caBundle, or have cert-manager inject it.
      service: {namespace: berth, name: berth-webhook, port: 443, path: /webhook}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system, kube-public, kube-node-lease, berth]
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
    objectSelector:
      matchExpressions:
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
