# The smallest MIG instance with 8,000 MiB or more.
apiVersion: v1
kind: Pod
metadata:
  name: mig-instance
  annotations:
    nvidia.com/vgpu-mode: mig
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 8000
