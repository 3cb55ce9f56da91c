# `job` and `namespace` tell installations apart.
groups:
  - name: berth
    rules:
      - alert: BerthAbsent
        expr: absent(berth_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Berth service reports metrics.
      - alert: BerthServiceLeaderless
        expr: count by (job, namespace) (max by (job, namespace, component) (berth_leader) == 1) < 5
          or max by (job, namespace) (berth_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Only {{ $value }} of Berth's five services have a leader, so nothing is scheduled.
          description: "`berth status` names the others."
      - alert: BerthDatabaseUnreachable
        expr: max by (job, namespace) (berth_database_connected) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Berth cannot reach Postgres, so nothing is scheduled.
      - alert: BerthNotSynced
        expr: max by (job, namespace) (berth_synced) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Berth has not finished reading the cluster, so nothing is scheduled.
          description: "`berth status` names what the watcher cannot list."
      - alert: BerthWorkStuck
        expr: max by (job, namespace) (berth_problems{kind="overdue"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pods, binds or statuses have waited on Berth itself for minutes.
          description: "`berth status` names the oldest."
      - alert: BerthProblem
        expr: max by (job, namespace, kind, subject) (berth_problem_age_seconds{kind!="overdue"}) > 300
        labels: {severity: warning}
        annotations:
          summary: "Set aside, stale or refused: {{ $labels.kind }} {{ $labels.subject }}."
          description: "`berth status` says why."
      - alert: BerthBusUnreachable
        expr: min by (job, namespace, component) (berth_bus_connected) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} cannot reach NATS. It polls Postgres meanwhile, which is slower."
      - alert: BerthBusLosesEvents
        expr: sum by (job, namespace) (rate(berth_log_events_read_total{source="postgres"}[10m]))
          / sum by (job, namespace) (rate(berth_log_events_read_total[10m])) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of events are read from Postgres, since NATS does not deliver them."
      - alert: BerthPaused
        expr: max by (job, namespace, what) (berth_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Berth's {{ $labels.what }} have been paused for an hour. `berth resume` ends that.
      - alert: BerthFallingBehind
        expr: max by (job, namespace, component) (berth_log_lag_events) > 5000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} is {{ $value }} events behind the log."
      - alert: BerthBindsFailing
        expr: sum by (job, namespace) (rate(berth_binds_total{result="voided"}[10m]))
          / sum by (job, namespace) (rate(berth_binds_total[10m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of binds are given up."
      - alert: BerthNodeLockHeld
        expr: max by (job, namespace, node) (berth_node_lock_age_seconds) > 120
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The device plugin on {{ $labels.node }} leaves a pod unserved.
      - alert: BerthDevicesUnhealthy
        expr: sum by (job, namespace, node) (berth_devices{state="unhealthy"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has {{ $value }} unhealthy devices."
      - alert: BerthDrift
        expr: sum by (job, namespace, kind) (increase(berth_drift_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Berth's pods were bound otherwise than it planned. Is another scheduler taking them?
      - alert: BerthLongWait
        expr: max by (job, namespace, queue) (berth_queue_longest_wait_seconds) > 6 * 3600
        for: 10m
        labels: {severity: info}
        annotations:
          summary: A pod in the queue {{ $labels.queue }} has waited for {{ $value | humanizeDuration }}.
