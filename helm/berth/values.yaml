# docs/deploying.md describes these. A key that is not known fails the install.

# Berth's configuration file, as in docs/configuration.md. A change needs no restart.
config: {}
#  schedulerNames: [berth, volcano]
#  overcommit: {memory: 1.2, cores: 2}
#  shadow: true

# HAMi's names for config.nodeSchedulerPolicy and config.gpuSchedulerPolicy.
scheduler:
  defaultSchedulerPolicy: {}
  #  nodeSchedulerPolicy: binpack
  #  gpuSchedulerPolicy: spread

# Build it from the Dockerfile, and push it where your nodes can pull it. A name with no registry is Docker Hub's.
image:
  registry: ""
  repository: berth
  tag: "" # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# For all pods of the chart.
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}

# One replica leads; the others fold the log and stand by. Memory grows with the number of pods in the cluster.
services:
  watcher: &service
    replicas: 2
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 2Gi}
  queueManager: *service
  placement: *service
  inventory: *service
  binder: *service

# Further variables for the five services, such as OTEL_EXPORTER_OTLP_HEADERS from a Secret.
extraEnv: []

postgres:
  # With a secretName, nothing is bundled.
  external:
    secretName: ""
    urlKey: url # postgresql://USER:PASSWORD@HOST/NAME
    caKey: "" # The key of a CA certificate in that Secret. The server must then prove its name.
  # One pod, without TLS or backups: for a trial.
  bundled:
    image: {registry: "", repository: postgres, tag: "18"}
    storage: {size: 8Gi, className: ""}
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 2Gi}

nats:
  external:
    secretName: ""
    urlKey: url # nats://USER:PASSWORD@HOST:PORT, or tls://..., or several with commas between
    # The keys of further files in that Secret.
    caKey: ""
    credsKey: "" # A credentials file, with a user's JWT and seed.
    certKey: "" # A client certificate,
    keyKey: "" # and its private key.
    streamReplicas: 0 # 1 to 5. With 0, a new stream has one, and an existing one stays as it is.
  bundled:
    image: {registry: "", repository: nats, tag: "2.11"}
    storage: {size: 2Gi, className: ""}
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 1Gi}

webhook:
  enabled: false
  replicas: 2
  failurePolicy: Ignore
  # With an issuerRef, cert-manager issues the certificate. Without, Helm makes one that lasts ten years.
  certManager:
    issuerRef: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

# The API behind `kubectl berth`, as in docs/researchers.md. Only one release in a cluster can have it.
visibility:
  enabled: false
  replicas: 2
  groups: ["system:authenticated"] # Who may ask. Each still sees only the namespaces whose pods they may list.
  databaseSecretName: "" # As for the console.
  certManager: # As for the webhook.
    issuerRef: {}
  resources:
    requests: {cpu: 500m, memory: 512Mi} # With less, a question can time out on a busy node.
    limits: {memory: 3Gi}

# The read-only web page, as in docs/console.md.
console:
  enabled: false
  hosts: [] # The names that browsers call it by, such as that of your Ingress.
  address: 0.0.0.0 # "[::]" where pods have only IPv6.
  tokenSecretName: "" # A Secret with the key `token`. Without one, Helm makes it.
  kubernetesTokens: false # Also take Kubernetes tokens, and show each its own namespaces.
  databaseSecretName: "" # A Secret with the key `url`, for an account that has only the role berth_reader.
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 3Gi}

networkPolicy:
  enabled: true
  # Peers, as in a NetworkPolicy's `from`.
  metricsFrom: [{namespaceSelector: {}}]
  postgresFrom: []
  natsFrom: []
  consoleFrom: []

logs:
  format: json

tracing:
  endpoint: "" # An OTLP/HTTP collector, such as http://collector.observability:4318.
  sampleRatio: 1

metrics:
  compatible: [] # Any of hami, hami-legacy and volcano.
  serviceMonitor: {enabled: false, interval: 30s, labels: {}}
  prometheusRule: {enabled: false, labels: {}}
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}
