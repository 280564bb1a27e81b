# Cases for `promtool test rules`. Each lists every alert that is firing.
rule_files: [../../docker/alerts.yml]
evaluation_interval: 1m

tests:
  - name: just under every limit
    interval: 1m
    input_series:
      - {series: 'up{job="preceptor", instance="a"}', values: 1+0x60}
      - {series: 'preceptor_database_up', values: 1+0x60}
      - {series: 'preceptor_redis_up', values: 1+0x60}
      - {series: 'preceptor_request_seconds_count{route="/decide"}', values: 0+1000x60}
      - {series: 'preceptor_request_seconds_bucket{route="/decide", le="0.25"}', values: 0+995x60}
      - {series: 'preceptor_request_seconds_bucket{route="/decide", le="0.5"}', values: 0+1000x60}
      - {series: 'preceptor_request_seconds_bucket{route="/decide", le="+Inf"}', values: 0+1000x60}
      - {series: 'preceptor_errors_total{code="unavailable"}', values: 0+5x60}
      - {series: 'preceptor_errors_total{code="invalid"}', values: 0+40x60}
      - {series: 'preceptor_rejected_events_total{code="erased"}', values: 0+1x60}
      - {series: 'preceptor_decisions_total{tutor="its2"}', values: 0+900x60}
      - {series: 'preceptor_fallbacks_total{tutor="its2"}', values: 0+40x60}
      - {series: 'preceptor_cache_rebuilds_total', values: 0+150x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: []

  - name: just over every limit
    interval: 1m
    input_series:
      - {series: 'up{job="preceptor", instance="a"}', values: 1+0x60}
      - {series: 'preceptor_database_up', values: 0+0x60}
      - {series: 'preceptor_redis_up', values: 0+0x60}
      - {series: 'preceptor_request_seconds_count{route="/decide"}', values: 0+1000x60}
      - {series: 'preceptor_request_seconds_bucket{route="/decide", le="0.25"}', values: 0+980x60}
      - {series: 'preceptor_request_seconds_bucket{route="/decide", le="0.5"}', values: 0+1000x60}
      - {series: 'preceptor_request_seconds_bucket{route="/decide", le="+Inf"}', values: 0+1000x60}
      - {series: 'preceptor_errors_total{code="unavailable"}', values: 0+20x60}
      - {series: 'preceptor_errors_total{code="invalid"}', values: 0+60x60}
      - {series: 'preceptor_rejected_events_total{code="invalid"}', values: 0+1x60}
      - {series: 'preceptor_decisions_total{tutor="its2"}', values: 0+900x60}
      - {series: 'preceptor_fallbacks_total{tutor="its2"}', values: 0+50x60}
      - {series: 'preceptor_cache_rebuilds_total', values: 0+200x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="DatabaseDown"}', value: 1}
          - {labels: '{alertname="RedisDown"}', value: 1}
          - {labels: '{alertname="RequestsFailing"}', value: 1}
          - {labels: '{alertname="RequestsRefused"}', value: 1}
          - {labels: '{alertname="EventsRejected"}', value: 1}
          - {labels: '{alertname="SlowDecisions"}', value: 1}
          - {labels: '{alertname="FrontendFallingBack"}', value: 1}
          - {labels: '{alertname="CacheMissing"}', value: 1}

  - name: one burst of rejected events, the first since the start
    interval: 1m
    input_series:
      - {series: 'up{job="preceptor", instance="a"}', values: 1+0x30}
      - {series: 'preceptor_rejected_events_total{code="invalid"}', values: 0+0x20 50+0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="EventsRejected"}', value: 1}

  - name: a replica leaves the name server
    interval: 1m
    input_series:
      - {series: 'up{job="preceptor", instance="a"}', values: 1+0x60}
      - {series: 'up{job="preceptor", instance="b"}', values: 1+0x45 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="ReplicaLost"}', value: 1}

  - name: the scrape is refused
    interval: 1m
    input_series:
      - {series: 'up{job="preceptor", instance="a"}', values: 0+0x3}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="NoReplica"}', value: 1}

  - name: only one tutor's drift lasts a day
    interval: 1m
    input_series:
      - {series: 'up{job="preceptor", instance="a"}', values: 1+0x1500}
      - {series: 'preceptor_feature_drift{tutor="its1", feature="hints"}', values: 0.1+0x700 0.9+0x800}
      - {series: 'preceptor_feature_drift{tutor="its2", feature="hints"}', values: 0.9+0x1500}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="FeatureDrift"}', value: 1}
