# A share of a card that Volcano's vGPU plugin serves.
apiVersion: v1
kind: Pod
metadata:
  name: volcano-share
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          volcano.sh/vgpu-number: 1
          volcano.sh/vgpu-memory: 3000
          volcano.sh/vgpu-cores: 40
