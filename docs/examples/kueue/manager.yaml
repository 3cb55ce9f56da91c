# To merge into Kueue's configuration.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
waitForPodsReady:
  timeout: 30m
resources:
  excludeResourcePrefixes: [nvidia.com/gpumem, nvidia.com/gpucores]
