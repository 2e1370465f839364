rule_files: [alerts.yml]

tests:
  - name: A halted sink is reported at once, by name
    interval: 1m
    input_series:
      - {series: 'postline_source_halted{source="bus"}', values: 0 0 0}
      - {series: 'postline_sink_halted{sink="live"}', values: 0 0 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: PostlineHalted, exp_alerts: []}
      - eval_time: 2m
        alertname: PostlineHalted
        exp_alerts:
          - exp_labels: {severity: critical, sink: live}
            exp_annotations: {summary: live needs an operator. Run postline status.}

  - name: A backlog that drains is no alarm, and one that grows is
    interval: 1m
    input_series:
      - {series: 'postline_source_lag_records{source="bus",input="rates"}', values: 9000000-100000x10}
      - {series: 'postline_source_lag_records{source="bus",input="payments"}', values: 200000+100000x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: PostlineSourceFallingBehind
        exp_alerts:
          - exp_labels: {severity: warning, source: bus, input: payments}
            exp_annotations: {summary: The backlog of payments at bus is growing.}

  - name: A parked event that is later rejected counts as a reject
    interval: 1m
    input_series:
      - {series: 'postline_events_total{input="payments",outcome="rejected"}', values: 7 7 7}
      - {series: 'postline_retries_total{input="payments",outcome="rejected"}', values: 0 0 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: PostlineRejects, exp_alerts: []}
      - eval_time: 2m
        alertname: PostlineRejects
        exp_alerts:
          - exp_labels: {severity: warning, input: payments}
            exp_annotations: {summary: Events of payments were rejected. Run postline rejects.}
