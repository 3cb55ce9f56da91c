# The sweep borrows the whole cluster. Half an hour later the training takes its queue's share back.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  annotations:
    berth.dev/runs-for: 2h
    scheduling.volcano.sh/queue-name: batch
spec:
  parallelism: 8
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: training
  annotations:
    berth.dev/arrives-after: 30m
    berth.dev/runs-for: 1h
spec:
  queue: research
  minAvailable: 2
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          containers:
            - name: main
              image: registry.k8s.io/pause:3.10
              resources:
                limits: {nvidia.com/gpu: 2}
