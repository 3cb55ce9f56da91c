# Goes to the fullest node that has room.
apiVersion: v1
kind: Pod
metadata:
  name: packed
  annotations:
    hami.io/node-scheduler-policy: binpack
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpu: 2
          nvidia.com/gpumem: 3000
---
# Goes to the emptiest node.
apiVersion: v1
kind: Pod
metadata:
  name: spread-out
  annotations:
    hami.io/node-scheduler-policy: spread
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpu: 2
          nvidia.com/gpumem: 3000
---
# Takes the emptiest node, and there the fullest card.
apiVersion: v1
kind: Pod
metadata:
  name: own-policies
  annotations:
    hami.io/node-scheduler-policy: spread
    hami.io/gpu-scheduler-policy: binpack
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 2000
---
# Gets two cards of one NUMA node wherever that is possible.
apiVersion: v1
kind: Pod
metadata:
  name: close-together
  annotations:
    hami.io/gpu-scheduler-policy: numa-first
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpu: 2
          nvidia.com/gpumem: 3000
