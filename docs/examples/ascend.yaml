# 5,000 MiB is rounded up to the template vir02, on the chip that is named.
apiVersion: v1
kind: Pod
metadata:
  name: vnpu
  annotations:
    hami.io/use-Ascend310P-uuid: NPU-0001
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          huawei.com/Ascend310P: 1
          huawei.com/Ascend310P-memory: 5000
---
# A whole chip, and not that one.
apiVersion: v1
kind: Pod
metadata:
  name: whole-chip
  annotations:
    hami.io/no-use-Ascend310P-uuid: NPU-0001
spec:
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          huawei.com/Ascend310P: 1
