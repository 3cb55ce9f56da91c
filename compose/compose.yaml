# Berth beside a cluster, with Jaeger and Prometheus. docs/deploying.md says how to start it.
name: berth

x-environment: &environment
  BERTH_DATABASE_URL: postgresql://berth:${POSTGRES_PASSWORD:?set it in compose/.env}@postgres/berth
  BERTH_NATS_URL: nats://berth:${NATS_PASSWORD:?set it in compose/.env}@nats:4222
  BERTH_LOG_FORMAT: json
  BERTH_METRICS_LISTEN: 0.0.0.0:9395
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318

x-container: &container
  image: berth:compose
  pull_policy: never # `migrate` builds it.
  environment: *environment
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-service: &service
  <<: *container
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as it; it.urlopen('http://127.0.0.1:9395/readyz')"]
    interval: 10s
    start_period: 1m

x-cluster-service: &cluster-service
  <<: *service
  user: ${BERTH_UID:?set it in compose/.env to the owner of the kubeconfig}
  secrets: [kubeconfig]

services:
  migrate:
    <<: *container
    build: ..
    pull_policy: build
    command: [migrate]
    restart: on-failure:5
    depends_on:
      postgres: {condition: service_healthy}
      nats: {condition: service_started}
  watcher:
    <<: *cluster-service
    command: [run, watcher, --kubeconfig=/run/secrets/kubeconfig, --config=/etc/berth/config.yaml]
    volumes: ["./config:/etc/berth:ro"]
  queue-manager:
    <<: *service
    command: [run, queue-manager]
  placement:
    <<: *service
    command: [run, placement]
  inventory:
    <<: *service
    command: [run, inventory]
  binder:
    <<: *cluster-service
    command: [run, binder, --kubeconfig=/run/secrets/kubeconfig]

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: berth
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
      POSTGRES_INITDB_ARGS: --auth=scram-sha-256
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=berth]
      interval: 2s
      retries: 30
  nats:
    image: nats:2.11
    restart: unless-stopped
    command: [--config=/etc/nats/nats.conf]
    environment:
      NATS_STORE_DIR: /data
      # NATS parses these. In quotes they are text, whatever they start with.
      NATS_PASSWORD: '"${NATS_PASSWORD}"'
      NATS_READER_PASSWORD: '"${NATS_READER_PASSWORD:?set it in compose/.env}"'
    volumes: [nats:/data, "../helm/berth/files/nats.conf:/etc/nats/nats.conf:ro"]
    ports: ["127.0.0.1:4222:4222"]
  jaeger:
    image: jaegertracing/all-in-one:1.62.0
    restart: unless-stopped
    environment:
      COLLECTOR_OTLP_HTTP_HOST_PORT: 0.0.0.0:4318
      MEMORY_MAX_TRACES: "100000"
    ports: ["127.0.0.1:16686:16686"]
  prometheus:
    image: prom/prometheus:v2.55.1
    restart: unless-stopped
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../helm/berth/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

secrets:
  kubeconfig:
    file: ${BERTH_KUBECONFIG:?set it in compose/.env to a kubeconfig with its credentials inline}

volumes:
  postgres:
  nats:
  prometheus:
