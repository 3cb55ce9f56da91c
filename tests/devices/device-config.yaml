nvidia:
  resourceCountName: nvidia.com/gpualloc
  resourceMemoryName: nvidia.com/gpumem
  overwriteEnv: "false"
  defaultGPUNum: 2
  deviceSplitCount: 10
  deviceMemoryScaling: 1.5
  deviceCoreScaling: 2
  gpuCorePolicy: force
  runtimeClassName: ""
  migProfileAllowlist:
    - {models: [A30], profiles: [1g.6gb]}
cambricon:
  resourceCountName: cambricon.com/vmlu
vnpus:
  configs:
    - chipName: 910X
      commonWord: Ascend910X
      resourceName: huawei.com/Ascend910X
      resourceMemoryName: huawei.com/Ascend910X-memory
      memoryAllocatable: 40000
      aiCore: 20
      templates:
        - {name: half, memory: 20000, aiCore: 10, aiCPU: 3}
