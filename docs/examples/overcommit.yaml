# With cores and memory overcommitted twofold, all four fit one 16 GiB card.
apiVersion: v1
kind: Pod
metadata:
  name: cores-80
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 6000
          nvidia.com/gpucores: 80
---
apiVersion: v1
kind: Pod
metadata:
  name: cores-60
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 6000
          nvidia.com/gpucores: 60
---
apiVersion: v1
kind: Pod
metadata:
  name: cores-40
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 6000
          nvidia.com/gpucores: 40
---
apiVersion: v1
kind: Pod
metadata:
  name: cores-20
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 6000
          nvidia.com/gpucores: 20
