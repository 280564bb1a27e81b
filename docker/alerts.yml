groups:
  - name: preceptor
    rules:
      - alert: NoReplica
        expr: absent(up{job="preceptor"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, or Prometheus's key has ended.

      # A stopped container leaves Docker's name server, so its `up` vanishes and is never 0.
      - alert: ReplicaLost
        expr: sum(up{job="preceptor"}) < quantile_over_time(0.5, count(up{job="preceptor"})[1d:5m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Fewer replicas answer than have run for most of the last day.

      - alert: DatabaseDown
        expr: min(preceptor_database_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The database takes no writes, so frontends are showing their defaults.

      - alert: RedisDown
        expr: min(preceptor_redis_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis takes no writes. Decisions are right, but slower.

      - alert: RequestsFailing
        expr: >
          sum(rate(preceptor_errors_total{code=~"unavailable|internal"}[5m]))
          / sum(rate(preceptor_request_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests get a 500 or a 503.

      - alert: RequestsRefused
        expr: >
          sum by (code) (rate(preceptor_errors_total{code!~"unavailable|internal|not_found"}[15m])) > 0.05
          and sum by (code) (rate(preceptor_errors_total[15m]))
          > 0.05 * scalar(sum(rate(preceptor_request_seconds_count[15m])))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests are refused as {{ $labels.code }}.

      - alert: EventsRejected
        expr: sum(increase(preceptor_rejected_events_total{code!="erased"}[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: A frontend is sending events that are rejected, and so not logged.

      - alert: SlowDecisions
        expr: >
          histogram_quantile(0.99, sum by (le) (rate(preceptor_request_seconds_bucket{route="/decide"}[5m])))
          > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of decisions take more than 250 ms.

      - alert: FrontendFallingBack
        expr: >
          sum by (tutor) (rate(preceptor_fallbacks_total[15m]))
          / sum by (tutor) (rate(preceptor_decisions_total[15m]) > 0) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The frontend of {{ $labels.tutor }} often shows its own choice.

      - alert: CacheMissing
        expr: >
          sum(rate(preceptor_cache_rebuilds_total[15m])) > 1
          and sum(rate(preceptor_cache_rebuilds_total[15m])) > 0.2 * sum(rate(preceptor_decisions_total[15m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Many states are rebuilt from the log. Redis may be full.

      # Counts climb as a class moves through a course, so only a wide gap that lasts is worth a look.
      - alert: FeatureDrift
        expr: count by (tutor) (max by (tutor, feature) (preceptor_feature_drift) > 0.6)
        for: 1d
        labels: {severity: info}
        annotations:
          summary: Features of {{ $labels.tutor }} are far from its policy's training data.
