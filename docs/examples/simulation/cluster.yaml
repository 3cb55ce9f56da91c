# For `berth simulate -f docs/examples/simulation`: eight GPUs, of which each of two queues deserves four.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {cpu: 64, memory: 256Gi, nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2}
status:
  allocatable: {cpu: 64, memory: 256Gi, nvidia.com/gpu: 4}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: batch}
spec:
  deserved: {nvidia.com/gpu: 4}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: research}
spec:
  deserved: {nvidia.com/gpu: 4}
