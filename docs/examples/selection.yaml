# Half the cores and all the memory of an A100 or a V100, under Alauda's name for the count.
apiVersion: v1
kind: Pod
metadata:
  name: by-model
  annotations:
    nvidia.com/use-gputype: A100, V100
    nvidia.com/nouse-gpuuuid: GPU-0000
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpualloc: 1
          nvidia.com/gpucores: 50
---
# One of two cards. `berth get devices -o json` lists the ids.
apiVersion: v1
kind: Pod
metadata:
  name: by-uuid
  annotations:
    nvidia.com/use-gpuuuid: GPU-0002,GPU-9999
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpualloc: 1
          nvidia.com/gpumem: 4k
---
# Any other model, shared in software and not by MIG.
apiVersion: v1
kind: Pod
metadata:
  name: not-these
  annotations:
    nvidia.com/nouse-gputype: a100,v100
    nvidia.com/vgpu-mode: hami-core
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpualloc: 1
          nvidia.com/gpumem-percentage: 25
