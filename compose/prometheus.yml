global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: berth
    static_configs:
      - targets: [watcher:9395, queue-manager:9395, placement:9395, inventory:9395, binder:9395]
