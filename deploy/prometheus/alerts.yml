# Alerts for rendezvousd and relayd. Check them with: promtool test rules alerts_test.yml
groups:
  - name: punchthrough
    rules:
      - alert: PunchthroughDown
        expr: up{job=~"rendezvousd|relayd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not respond. Direct games continue; see its log."

      - alert: PunchthroughRestarting
        expr: changes(process_start_time_seconds{job=~"rendezvousd|relayd"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} keeps restarting. See its log, and whether it ran out of memory."

      - alert: PunchthroughKeyExpiring
        expr: (rendezvous_key_expiry_timestamp_seconds > 0) - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The working key of {{ $labels.instance }} expires within 14 days. Renew it with rendezvousd issue."

      - alert: PunchthroughKeyAboutToExpire
        expr: (rendezvous_key_expiry_timestamp_seconds > 0) - time() < 2 * 86400
        labels: {severity: critical}
        annotations:
          summary: "The working key of {{ $labels.instance }} has under 2 days left, and then no player can connect."

      - alert: PunchthroughCertificate
        expr: daemon_warning{kind=~"no_certificate|certificate_expiring|certificate_expired"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The TLS certificate of {{ $labels.instance }} needs attention ({{ $labels.kind }}). Its log says why."

      - alert: PunchthroughMisconfigured
        expr: daemon_warning{kind=~"private_host|private_node_host|same_node_host|no_second_port|gateway_address|admin_closed"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is misconfigured ({{ $labels.kind }}). Its log says what to do."

      - alert: PunchthroughStateUnsaved
        expr: daemon_warning{kind=~".+_unsaved"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state directory ({{ $labels.kind }}). Free space there, or make it writable."

      - alert: PunchthroughRedisDown
        expr: daemon_warning{kind="redis_down"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis. Games continue, but the nodes do not learn of each other's new sessions."

      - alert: PunchthroughRedisRefusesWrites
        expr: daemon_warning{kind=~"redis_read_only|redis_full"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot publish new sessions ({{ $labels.kind }}). Make Redis a writable master, or raise its maxmemory."

      - alert: PunchthroughFull
        expr: max_over_time(daemon_warning{kind="memory_full"}[5m])
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} is short of memory, and refuses new clients. Give it more, or add a machine."

      - alert: PunchthroughOverloaded
        expr: rendezvous_overloaded == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is overloaded, so new players wait. Give it more CPU, move relaying to a relayd, or add a node."

      - alert: PunchthroughBudgetLow
        expr: budget_day_left_bytes / budget_day_bytes < 0.3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has under 30% of today's traffic left, and at 20% relays no new games. Raise --budget."

      - alert: PunchthroughBudgetSpent
        expr: budget_day_left_bytes == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} relays nothing until 00:00 UTC. Raise --budget."

      - alert: PunchthroughRelayUnusable
        expr: rendezvous_relay_usable{relay!="built-in"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The relay {{ $labels.relay }} accepts no players from {{ $labels.instance }}."

      - alert: PunchthroughNoRelay
        expr: max without (relay) (rendezvous_relay_usable) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no usable relay, so players who cannot connect directly cannot play."

      - alert: PunchthroughJoinsRefused
        expr: |
          sum without (outcome) (rate(rendezvous_joins_total{outcome="full"}[5m]) or rate(rendezvous_joins_total{outcome="rate_limited"}[5m]))
            / sum without (outcome) (rate(rendezvous_joins_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses over a tenth of joins for its limits."

      - alert: PunchthroughFewDirect
        expr: |
          sum without (nat, path) (increase(rendezvous_connections_total{path="direct"}[30m]))
            / (sum without (nat, path) (increase(rendezvous_connections_total[30m])) >= 50) < 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Under half of the connections through {{ $labels.instance }} are direct. Check that UDP reaches it with players' own addresses."

      - alert: PunchthroughSlowConnects
        expr: |
          histogram_quantile(0.9, rate(rendezvous_connect_seconds_bucket[30m])) > 2
            and increase(rendezvous_connect_seconds_count[30m]) >= 50
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the players of {{ $labels.instance }} wait over 2 s to connect."

      - alert: PunchthroughOutOfDescriptors
        expr: process_open_fds{job=~"rendezvousd|relayd"} / process_max_fds > 0.8 or daemon_warning{kind="descriptors_low"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} is near its limit of open files."
