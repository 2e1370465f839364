# Each rule has a paragraph in the runbook, and cases in alerts.test.yml. All keep or merge the label `shard`.
groups:
  - name: postline
    rules:
      - alert: PostlineDown
        expr: up{job="postline"} == 0 or absent(up{job="postline"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Postline does not answer."
          runbook: docs/runbook.md#postlinedown

      - alert: PostlineNotReady
        expr: postline_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Postline is not ready. /readyz says why."
          runbook: docs/runbook.md#postlinenotready

      - alert: PostlineStalled
        expr: >-
          postline_stalled == 1 or (
          sum without (source) (postline_source_lag_records) > 0
          and sum without (outcome) (increase(postline_events_total[5m])) == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Work is waiting, and nothing is being posted."
          runbook: docs/runbook.md#postlinestalled

      - alert: PostlineHalted
        expr: postline_source_halted == 1 or postline_sink_halted == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.source }}{{ $labels.sink }} needs an operator. Run postline status."
          runbook: docs/runbook.md#postlinehalted

      - alert: PostlineSourceDown
        expr: postline_source_up == 0 unless postline_source_halted == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The source {{ $labels.source }} is not being read."
          runbook: docs/runbook.md#postlinesourcedown

      - alert: PostlineSinkDown
        expr: postline_sink_up == 0 unless postline_sink_halted == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} is down. Posting goes on, and it will catch up."
          runbook: docs/runbook.md#postlinesinkdown

      - alert: PostlineSourceLagging
        expr: postline_source_lag_records > 100000 and deriv(postline_source_lag_records[5m]) >= 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of {{ $labels.input }} at {{ $labels.source }} is not shrinking."
          runbook: docs/runbook.md#postlinesourcelagging

      - alert: PostlineSinkLagging
        expr: postline_sink_lag_seconds > 30 and postline_sink_up == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "What {{ $labels.sink }} shows is over 30 seconds old."
          runbook: docs/runbook.md#postlinesinklagging

      - alert: PostlineRejects
        expr: >-
          sum without (outcome) (increase(postline_events_total{outcome="rejected"}[10m]))
          + sum without (outcome) (increase(postline_retries_total{outcome="rejected"}[10m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Events of {{ $labels.input }} were rejected. Run postline rejects."
          runbook: docs/runbook.md#postlinerejects

      - alert: PostlineRejectsRising
        expr: >-
          sum without (outcome) (increase(postline_events_total{outcome="rejected"}[10m])) >= 10
          unless sum without (outcome) (rate(postline_events_total{outcome="rejected"}[10m]))
          / sum without (outcome) (rate(postline_events_total[10m]))
          <= 3 * sum without (outcome) (rate(postline_events_total{outcome="rejected"}[1d] offset 10m))
          / sum without (outcome) (rate(postline_events_total[1d] offset 10m))
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Far more of {{ $labels.input }} is rejected than usual."
          runbook: docs/runbook.md#postlinerejectsrising

      - alert: PostlineParkedTooLong
        expr: postline_parked_oldest_age_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: "Events of {{ $labels.input }} wait for reference data. Run postline parked."
          runbook: docs/runbook.md#postlineparkedtoolong

      - alert: PostlineDiskLow
        expr: min without (shard) (postline_disk_free_bytes / postline_disk_size_bytes) < 0.1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Under a tenth of the data folder's disk is free."
          runbook: docs/runbook.md#postlinedisklow

      - alert: PostlineDiskFilling
        expr: min without (shard) (predict_linear(postline_disk_free_bytes[1h], 6 * 3600)) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this pace the data folder's disk is full within 6 hours."
          runbook: docs/runbook.md#postlinediskfilling

      - alert: PostlineMemoryLow
        expr: max without (shard) (postline_memory_bytes / postline_memory_limit_bytes) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Memory is within a tenth of the limit at which intake stops."
          runbook: docs/runbook.md#postlinememorylow

      - alert: PostlineIntakeStopped
        expr: max without (shard) (postline_intake_stopped) == 1
        labels: {severity: critical}
        annotations:
          summary: "The memory limit has stopped intake. postline status names the largest window."
          runbook: docs/runbook.md#postlineintakestopped

      - alert: PostlineSnapshotsFail
        expr: increase(postline_snapshot_failures_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A snapshot could not be written. Check the free space in the data folder."
          runbook: docs/runbook.md#postlinesnapshotsfail

      - alert: PostlineJobFailed
        expr: postline_job_last_status{status=~"failed|timed_out"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The last run of {{ $labels.job_name }} ended as {{ $labels.status }}."
          runbook: docs/runbook.md#postlinejobfailed

      - alert: PostlineJobNeedsReview
        expr: postline_job_last_status{status=~"completed_with_errors|missed"} == 1
        labels: {severity: warning}
        annotations:
          summary: "The last run of {{ $labels.job_name }} ended as {{ $labels.status }}."
          runbook: docs/runbook.md#postlinejobneedsreview
