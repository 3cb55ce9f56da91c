# A training job of 16 A3 nodes, in two logical SuperPoDs of 8, on whole switches.
# Berth needs `schedulerNames: [volcano]`, and `ascend.writeRankTable: true` unless ascend-operator runs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rings-config-pretrain
data:
  hccl.json: '{"status":"initializing"}'
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pretrain
  labels: {ring-controller.atlas: ascend-910}
spec:
  replicas: 16
  podManagementPolicy: Parallel
  selector:
    matchLabels: {deploy-name: pretrain}
  template:
    metadata:
      labels:
        deploy-name: pretrain
        tor-affinity: large-model-schema
        fault-scheduling: force
        pod-rescheduling: "on"
        fault-retry-times: "85"
      annotations:
        sp-block: "128"
        huawei.com/recover_policy_path: pod
        huawei.com/schedule_minAvailable: "16"
    spec:
      schedulerName: volcano
      automountServiceAccountToken: false
      nodeSelector: {host-arch: huawei-arm}
      containers:
        - name: trainer
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {huawei.com/Ascend910: 16}
          volumeMounts:
            - {name: rings, mountPath: /user/serverid/devindex/config}
      volumes:
        - name: rings
          configMap: {name: rings-config-pretrain}
