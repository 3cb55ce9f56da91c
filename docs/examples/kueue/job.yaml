apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels: {kueue.x-k8s.io/queue-name: research}                # Kueue admits it,
  annotations: {scheduling.volcano.sh/group-min-member: "2"}   # and Berth binds both pods or neither.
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
            limits: {cpu: 1, nvidia.com/gpu: 2}
