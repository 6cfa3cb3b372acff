# Each alert is quiet on a healthy series, and then fires.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - series: 'up{job="rendezvousd",instance="a"}'
        values: 1 1 1 0x20
    alert_rule_test:
      - {alertname: PunchthroughDown, eval_time: 4m}
      - alertname: PunchthroughDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, severity: critical}
            exp_annotations:
              summary: "rendezvousd at a does not respond. Direct games continue; see its log."

  - interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="rendezvousd",instance="a"}'
        values: 1 1 2 2 3 3 4 4
    alert_rule_test:
      - {alertname: PunchthroughRestarting, eval_time: 5m}
      - alertname: PunchthroughRestarting
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, severity: warning}
            exp_annotations:
              summary: "rendezvousd at a keeps restarting. See its log, and whether it ran out of memory."

  - interval: 1m
    input_series:
      - series: 'rendezvous_key_expiry_timestamp_seconds{job="rendezvousd",instance="a"}'
        values: 0x2 1296000x2 1123200x5
    alert_rule_test:
      - {alertname: PunchthroughKeyExpiring, eval_time: 1m}
      - {alertname: PunchthroughKeyExpiring, eval_time: 4m}
      - alertname: PunchthroughKeyExpiring
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, severity: warning}
            exp_annotations:
              summary: "The working key of a expires within 14 days. Renew it with rendezvousd issue."

  - interval: 1m
    input_series:
      - series: 'rendezvous_key_expiry_timestamp_seconds{job="rendezvousd",instance="a"}'
        values: 0x2 259200x2 86400x5
    alert_rule_test:
      - {alertname: PunchthroughKeyAboutToExpire, eval_time: 1m}
      - {alertname: PunchthroughKeyAboutToExpire, eval_time: 4m}
      - alertname: PunchthroughKeyAboutToExpire
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, severity: critical}
            exp_annotations:
              summary: "The working key of a has under 2 days left, and then no player can connect."

  - interval: 1m
    input_series:
      - series: 'daemon_warning{job="rendezvousd",instance="a",kind="certificate_expiring"}'
        values: 1x20
      - series: 'daemon_warning{job="rendezvousd",instance="a",kind="private_host"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PunchthroughCertificate, eval_time: 10m}
      - alertname: PunchthroughCertificate
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, kind: certificate_expiring, severity: warning}
            exp_annotations:
              summary: "The TLS certificate of a needs attention (certificate_expiring). Its log says why."

  - interval: 1m
    input_series:
      - series: 'daemon_warning{job="rendezvousd",instance="a",kind="gateway_address"}'
        values: 1x20
      - series: 'daemon_warning{job="rendezvousd",instance="a",kind="admin_exposed"}'
        values: 1x20
      - series: 'daemon_warning{job="relayd",instance="b",kind="admin_closed"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PunchthroughMisconfigured, eval_time: 10m}
      - alertname: PunchthroughMisconfigured
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, kind: gateway_address, severity: warning}
            exp_annotations:
              summary: "a is misconfigured (gateway_address). Its log says what to do."
          - exp_labels: {job: relayd, instance: b, kind: admin_closed, severity: warning}
            exp_annotations:
              summary: "b is misconfigured (admin_closed). Its log says what to do."

  - interval: 1m
    input_series:
      - series: 'budget_day_left_bytes{job="rendezvousd",instance="a"}'
        values: 100 50 31 29
      - series: 'budget_day_bytes{job="rendezvousd",instance="a"}'
        values: 100x5
    alert_rule_test:
      - {alertname: PunchthroughBudgetLow, eval_time: 2m}
      - alertname: PunchthroughBudgetLow
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, severity: warning}
            exp_annotations:
              summary: "a has under 30% of today's traffic left, and at 20% relays no new games. Raise --budget."

  - interval: 1m
    input_series:
      - series: 'budget_day_left_bytes{job="rendezvousd",instance="a"}'
        values: 100 1 0
    alert_rule_test:
      - {alertname: PunchthroughBudgetSpent, eval_time: 1m}
      - alertname: PunchthroughBudgetSpent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, severity: critical}
            exp_annotations:
              summary: "a relays nothing until 00:00 UTC. Raise --budget."

  - interval: 1m
    input_series:
      - series: 'rendezvous_relay_usable{job="rendezvousd",instance="a",relay="eu:3478"}'
        values: 1 0x10
      - series: 'rendezvous_relay_usable{job="rendezvousd",instance="a",relay="us:3478"}'
        values: 1x11
    alert_rule_test:
      - {alertname: PunchthroughRelayUnusable, eval_time: 4m}
      - alertname: PunchthroughRelayUnusable
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, relay: "eu:3478", severity: warning}
            exp_annotations:
              summary: "The relay eu:3478 accepts no players from a."

  - interval: 1m
    input_series:
      - series: 'rendezvous_relay_usable{job="rendezvousd",instance="a",relay="eu:3478"}'
        values: 0x10
      - series: 'rendezvous_relay_usable{job="rendezvousd",instance="a",relay="us:3478"}'
        values: 1x4 0x5
    alert_rule_test:
      - {alertname: PunchthroughNoRelay, eval_time: 4m}
      - alertname: PunchthroughNoRelay
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, severity: critical}
            exp_annotations:
              summary: "a has no usable relay, so players who cannot connect directly cannot play."

  - interval: 1m
    input_series:
      - series: 'rendezvous_joins_total{job="rendezvousd",instance="a",outcome="accepted"}'
        values: 0+100x50
      - series: 'rendezvous_joins_total{job="rendezvousd",instance="a",outcome="wrong_password"}'
        values: 0+100x50
      - series: 'rendezvous_joins_total{job="rendezvousd",instance="a",outcome="full"}'
        values: 0x20 0+50x30
      - series: 'rendezvous_joins_total{job="rendezvousd",instance="a",outcome="rate_limited"}'
        values: 0+1x50
    alert_rule_test:
      - {alertname: PunchthroughJoinsRefused, eval_time: 20m}
      - alertname: PunchthroughJoinsRefused
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, severity: warning}
            exp_annotations:
              summary: "a refuses over a tenth of joins for its limits."

  - interval: 1m
    input_series:
      - series: 'rendezvous_connections_total{job="rendezvousd",instance="a",nat="stable",path="direct"}'
        values: 0x60
      - series: 'rendezvous_connections_total{job="rendezvousd",instance="a",nat="stable",path="relay"}'
        values: 0+1x30 30+20x30
    alert_rule_test:
      - {alertname: PunchthroughFewDirect, eval_time: 30m}
      - alertname: PunchthroughFewDirect
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, severity: warning}
            exp_annotations:
              summary: "Under half of the connections through a are direct. Check that UDP reaches it with players' own addresses."

  - interval: 1m
    input_series:
      - series: 'rendezvous_connect_seconds_bucket{job="rendezvousd",instance="a",le="2.0"}'
        values: 0+10x30 300x30
      - series: 'rendezvous_connect_seconds_bucket{job="rendezvousd",instance="a",le="5.0"}'
        values: 0+10x61
      - series: 'rendezvous_connect_seconds_bucket{job="rendezvousd",instance="a",le="+Inf"}'
        values: 0+10x61
      - series: 'rendezvous_connect_seconds_count{job="rendezvousd",instance="a"}'
        values: 0+10x61
    alert_rule_test:
      - {alertname: PunchthroughSlowConnects, eval_time: 30m}
      - alertname: PunchthroughSlowConnects
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, severity: warning}
            exp_annotations:
              summary: "A tenth of the players of a wait over 2 s to connect."

  - interval: 1m
    input_series:
      - series: 'process_open_fds{job="rendezvousd",instance="a"}'
        values: 10x5 900x10
      - series: 'process_max_fds{job="rendezvousd",instance="a"}'
        values: 1024x16
    alert_rule_test:
      - {alertname: PunchthroughOutOfDescriptors, eval_time: 8m}
      - alertname: PunchthroughOutOfDescriptors
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, severity: warning}
            exp_annotations:
              summary: "rendezvousd at a is near its limit of open files."

  - interval: 1m
    input_series:
      - series: 'daemon_warning{job="rendezvousd",instance="a",kind="redis_down"}'
        values: _x3 1x5
      - series: 'daemon_warning{job="rendezvousd",instance="c",kind="redis_full"}'
        values: _x3 1x5
      - series: 'daemon_warning{job="relayd",instance="b",kind="memory_full"}'
        values: _x3 1 stale
    alert_rule_test:
      - {alertname: PunchthroughRedisDown, eval_time: 3m}
      - {alertname: PunchthroughFull, eval_time: 2m}
      - alertname: PunchthroughRedisRefusesWrites
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: c, kind: redis_full, severity: critical}
            exp_annotations:
              summary: "c cannot publish new sessions (redis_full). Make Redis a writable master, or raise its maxmemory."
      - alertname: PunchthroughRedisDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: rendezvousd, instance: a, kind: redis_down, severity: critical}
            exp_annotations:
              summary: "a cannot reach Redis. Games continue, but the nodes do not learn of each other's new sessions."
      - alertname: PunchthroughFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: relayd, instance: b, kind: memory_full, severity: critical}
            exp_annotations:
              summary: "relayd at b is short of memory, and refuses new clients. Give it more, or add a machine."

  - name: a short burst of arrivals, and then a long one
    interval: 1m
    input_series:
      - series: 'rendezvous_overloaded{job="rendezvousd",instance="a"}'
        values: 0 1 0 0 1x5
    alert_rule_test:
      - {eval_time: 1m, alertname: PunchthroughOverloaded}
      - {eval_time: 5m, alertname: PunchthroughOverloaded}
      - eval_time: 6m
        alertname: PunchthroughOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, job: rendezvousd, instance: a}
            exp_annotations:
              summary: "a is overloaded, so new players wait. Give it more CPU, move relaying to a relayd, or add a node."

  - name: a full disk
    interval: 1m
    input_series:
      - series: 'daemon_warning{job="relayd",instance="b",kind="budget_unsaved"}'
        values: 1x10
    alert_rule_test:
      - {eval_time: 4m, alertname: PunchthroughStateUnsaved}
      - eval_time: 6m
        alertname: PunchthroughStateUnsaved
        exp_alerts:
          - exp_labels: {severity: warning, job: relayd, instance: b, kind: budget_unsaved}
            exp_annotations:
              summary: "b cannot write its state directory (budget_unsaved). Free space there, or make it writable."
