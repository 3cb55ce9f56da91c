apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: cloud}
spec:
  capability: {nvidia.com/gpu: 8}   # No more than the autoscaler may add.
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    scheduling.volcano.sh/queue-name: cloud
    scheduling.volcano.sh/group-min-member: "2"
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: worker
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: 1, nvidia.com/gpu: 4}
