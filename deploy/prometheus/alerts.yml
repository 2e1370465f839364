groups:
  - name: postline
    rules:
      - alert: PostlineDown
        expr: up{job="postline"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Postline does not answer."}

      - alert: PostlineNotReady
        expr: postline_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Postline is not ready. /readyz says why."}

      - alert: PostlineHalted
        expr: postline_source_halted == 1 or postline_sink_halted == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.source }}{{ $labels.sink }} needs an operator. Run postline status."}

      - alert: PostlineSourceDown
        expr: postline_source_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The source {{ $labels.source }} is not being read."}

      - alert: PostlineSinkDown
        expr: postline_sink_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The sink {{ $labels.sink }} is down. Posting goes on, and it will catch up."}

      - alert: PostlineSourceFallingBehind
        expr: postline_source_lag_records > 100000 and deriv(postline_source_lag_records[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The backlog of {{ $labels.input }} at {{ $labels.source }} is growing."}

      - alert: PostlineSinkBehind
        expr: postline_sink_lag_seconds > 30
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "What {{ $labels.sink }} shows is over 30 seconds old."}

      - alert: PostlineRejects
        expr: >-
          sum without (outcome) (increase(postline_events_total{outcome="rejected"}[10m]))
          + sum without (outcome) (increase(postline_retries_total{outcome="rejected"}[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Events of {{ $labels.input }} were rejected. Run postline rejects."}

      - alert: PostlineParkedTooLong
        expr: postline_parked_oldest_age_seconds > 900
        labels: {severity: warning}
        annotations: {summary: "Events of {{ $labels.input }} wait for reference data. Run postline parked."}

      - alert: PostlineSnapshotsFail
        expr: increase(postline_snapshot_failures_total[30m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A snapshot could not be written. Check the free space in the data folder."}

      - alert: PostlineIntakeStopped
        expr: postline_intake_stopped == 1
        labels: {severity: critical}
        annotations: {summary: "The memory limit has stopped intake. The log names the largest window."}
