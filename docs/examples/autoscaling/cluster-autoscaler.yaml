# Values for cluster-autoscaler's chart: remove only nodes that are empty.
extraArgs:
  scale-down-utilization-threshold: 0
  scale-down-gpu-utilization-threshold: 0
  ignore-daemonsets-utilization: true
