# Held to its cores even while it has the card to itself.
apiVersion: v1
kind: Pod
metadata:
  name: throttled
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      env:
        - name: GPU_CORE_UTILIZATION_POLICY
          value: "force"
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 2000
          nvidia.com/gpucores: 30
---
# For debugging only: nothing enforces its limits. The webhook warns, or can be set to refuse it.
apiVersion: v1
kind: Pod
metadata:
  name: unconfined
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      env:
        - name: CUDA_DISABLE_CONTROL
          value: "true"
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 2000
