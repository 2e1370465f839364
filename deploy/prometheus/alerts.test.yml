# promtool test rules alerts.test.yml. Each series has a value a minute.
rule_files: [alerts.yml]

tests:
  - name: One failed scrape is no alarm, and a minute of them is
    interval: 1m
    input_series:
      - {series: 'up{job="postline"}', values: 1 0 1 0 0 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: PostlineDown, exp_alerts: []}
      - {eval_time: 3m, alertname: PostlineDown, exp_alerts: []}
      - eval_time: 4m
        alertname: PostlineDown
        exp_alerts:
          - exp_labels: {severity: critical, job: postline}
            exp_annotations:
              summary: Postline does not answer.
              runbook: docs/runbook.md#postlinedown

  - name: A target that is no longer discovered is down
    interval: 1m
    input_series:
      - {series: 'up{job="postline"}', values: 1 1 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: PostlineDown, exp_alerts: []}
      - eval_time: 4m
        alertname: PostlineDown
        exp_alerts:
          - exp_labels: {severity: critical, job: postline}
            exp_annotations:
              summary: Postline does not answer.
              runbook: docs/runbook.md#postlinedown

  - name: A short recovery is no alarm
    interval: 1m
    input_series:
      - {series: 'postline_ready', values: 0 0 0 1 0x6}
    alert_rule_test:
      - {eval_time: 2m, alertname: PostlineNotReady, exp_alerts: []}
      - {eval_time: 8m, alertname: PostlineNotReady, exp_alerts: []}
      - eval_time: 9m
        alertname: PostlineNotReady
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Postline is not ready. /readyz says why.
              runbook: docs/runbook.md#postlinenotready

  - name: One slow scrape is no alarm, and a commit that never ends is
    interval: 1m
    input_series:
      - {series: 'postline_stalled', values: 0 1 0 1 1 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: PostlineStalled, exp_alerts: []}
      - {eval_time: 4m, alertname: PostlineStalled, exp_alerts: []}
      - eval_time: 5m
        alertname: PostlineStalled
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Work is waiting, and nothing is being posted.
              runbook: docs/runbook.md#postlinestalled

  - name: An idle input and a busy one are not stalled, and one shard that takes nothing is
    interval: 1m
    input_series:
      - {series: 'postline_source_lag_records{source="bus",input="rates",shard="0"}', values: 0x10}
      - {series: 'postline_events_total{input="rates",outcome="posted",shard="0"}', values: 5x10}
      - {series: 'postline_source_lag_records{source="bus",input="payments",shard="0"}', values: 40x10}
      - {series: 'postline_events_total{input="payments",outcome="posted",shard="0"}', values: 0+100x10}
      - {series: 'postline_events_total{input="payments",outcome="rejected",shard="0"}', values: 0x10}
      - {series: 'postline_source_lag_records{source="bus",input="payments",shard="1"}', values: 40x10}
      - {series: 'postline_events_total{input="payments",outcome="posted",shard="1"}', values: 0 100 200x8}
    alert_rule_test:
      - {eval_time: 6m, alertname: PostlineStalled, exp_alerts: []}
      - eval_time: 10m
        alertname: PostlineStalled
        exp_alerts:
          - exp_labels: {severity: critical, input: payments, shard: "1"}
            exp_annotations:
              summary: Work is waiting, and nothing is being posted.
              runbook: docs/runbook.md#postlinestalled

  - name: A halted sink or source is reported at once, by name
    interval: 1m
    input_series:
      - {series: 'postline_source_halted{source="bus"}', values: 0 0 0 1}
      - {series: 'postline_sink_halted{sink="live"}', values: 0 0 1 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: PostlineHalted, exp_alerts: []}
      - eval_time: 2m
        alertname: PostlineHalted
        exp_alerts:
          - exp_labels: {severity: critical, sink: live}
            exp_annotations:
              summary: live needs an operator. Run postline status.
              runbook: docs/runbook.md#postlinehalted
      - eval_time: 3m
        alertname: PostlineHalted
        exp_alerts:
          - exp_labels: {severity: critical, source: bus}
            exp_annotations:
              summary: bus needs an operator. Run postline status.
              runbook: docs/runbook.md#postlinehalted

  - name: A source that reconnects is no alarm, and a halted one has its own
    interval: 1m
    input_series:
      - {series: 'postline_source_up{source="bus"}', values: 1 0 1 0 0 0}
      - {series: 'postline_source_halted{source="bus"}', values: 0x5}
      - {series: 'postline_source_up{source="files"}', values: 0x5}
      - {series: 'postline_source_halted{source="files"}', values: 1x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: PostlineSourceDown, exp_alerts: []}
      - eval_time: 5m
        alertname: PostlineSourceDown
        exp_alerts:
          - exp_labels: {severity: critical, source: bus}
            exp_annotations:
              summary: The source bus is not being read.
              runbook: docs/runbook.md#postlinesourcedown

  - name: A sink that reconnects is no alarm, and a halted one has its own
    interval: 1m
    input_series:
      - {series: 'postline_sink_up{sink="live"}', values: 1 0 1 0 0 0}
      - {series: 'postline_sink_halted{sink="live"}', values: 0x5}
      - {series: 'postline_sink_up{sink="bus"}', values: 0x5}
      - {series: 'postline_sink_halted{sink="bus"}', values: 1x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: PostlineSinkDown, exp_alerts: []}
      - eval_time: 5m
        alertname: PostlineSinkDown
        exp_alerts:
          - exp_labels: {severity: warning, sink: live}
            exp_annotations:
              summary: The sink live is down. Posting goes on, and it will catch up.
              runbook: docs/runbook.md#postlinesinkdown

  - name: A backlog that drains or is small is no alarm, and a large one that grows is
    interval: 1m
    input_series:
      - {series: 'postline_source_lag_records{source="bus",input="rates"}', values: 9000000-100000x10}
      - {series: 'postline_source_lag_records{source="bus",input="accounts"}', values: 0+100x10}
      - {series: 'postline_source_lag_records{source="bus",input="payments"}', values: 200000+100000x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: PostlineSourceLagging, exp_alerts: []}
      - eval_time: 10m
        alertname: PostlineSourceLagging
        exp_alerts:
          - exp_labels: {severity: warning, source: bus, input: payments}
            exp_annotations:
              summary: The backlog of payments at bus is not shrinking.
              runbook: docs/runbook.md#postlinesourcelagging

  - name: A sink that is up and behind lags, and one that is down has its own alert
    interval: 1m
    input_series:
      - {series: 'postline_sink_lag_seconds{sink="live"}', values: 1 45 1 45 45 45}
      - {series: 'postline_sink_up{sink="live"}', values: 1x5}
      - {series: 'postline_sink_lag_seconds{sink="bus"}', values: 60+60x5}
      - {series: 'postline_sink_up{sink="bus"}', values: 0x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: PostlineSinkLagging, exp_alerts: []}
      - eval_time: 5m
        alertname: PostlineSinkLagging
        exp_alerts:
          - exp_labels: {severity: warning, sink: live}
            exp_annotations:
              summary: What live shows is over 30 seconds old.
              runbook: docs/runbook.md#postlinesinklagging

  - name: A parked event that is later rejected counts as a reject
    interval: 1m
    input_series:
      - {series: 'postline_events_total{input="payments",outcome="rejected"}', values: 7 7 7x12}
      - {series: 'postline_retries_total{input="payments",outcome="rejected"}', values: 0 0 1x12}
    alert_rule_test:
      - {eval_time: 1m, alertname: PostlineRejects, exp_alerts: []}
      - eval_time: 2m
        alertname: PostlineRejects
        exp_alerts:
          - exp_labels: {severity: info, input: payments}
            exp_annotations:
              summary: Events of payments were rejected. Run postline rejects.
              runbook: docs/runbook.md#postlinerejects
      - {eval_time: 14m, alertname: PostlineRejects, exp_alerts: []}

  - name: Ten times the traffic at the usual share is no alarm, and ten times the share is
    interval: 1m
    input_series:
      - {series: 'postline_events_total{input="cards",outcome="posted"}', values: 0+1000x60 70000+10000x14}
      - {series: 'postline_events_total{input="cards",outcome="rejected"}', values: 0+10x60 700+100x14}
      - {series: 'postline_events_total{input="payments",outcome="posted"}', values: 0+1000x75}
      - {series: 'postline_events_total{input="payments",outcome="rejected"}', values: 0+10x60 700+100x14}
    alert_rule_test:
      - {eval_time: 60m, alertname: PostlineRejectsRising, exp_alerts: []}
      - eval_time: 68m
        alertname: PostlineRejectsRising
        exp_alerts:
          - exp_labels: {severity: warning, input: payments}
            exp_annotations:
              summary: Far more of payments is rejected than usual.
              runbook: docs/runbook.md#postlinerejectsrising

  - name: With no past to compare with, a few rejects are no alarm, and many are
    interval: 1m
    input_series:
      - {series: 'postline_events_total{input="payments",outcome="rejected"}', values: 0 1 1 2 2 50 90 130}
    alert_rule_test:
      - {eval_time: 4m, alertname: PostlineRejectsRising, exp_alerts: []}
      - eval_time: 7m
        alertname: PostlineRejectsRising
        exp_alerts:
          - exp_labels: {severity: warning, input: payments}
            exp_annotations:
              summary: Far more of payments is rejected than usual.
              runbook: docs/runbook.md#postlinerejectsrising

  - name: An event may wait for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'postline_parked_oldest_age_seconds{input="payments"}', values: 0+60x16 0}
    alert_rule_test:
      - {eval_time: 15m, alertname: PostlineParkedTooLong, exp_alerts: []}
      - eval_time: 16m
        alertname: PostlineParkedTooLong
        exp_alerts:
          - exp_labels: {severity: warning, input: payments}
            exp_annotations:
              summary: Events of payments wait for reference data. Run postline parked.
              runbook: docs/runbook.md#postlineparkedtoolong
      - {eval_time: 17m, alertname: PostlineParkedTooLong, exp_alerts: []}

  - name: Two shards on one disk are one alarm
    interval: 1m
    input_series:
      - {series: 'postline_disk_free_bytes{shard="0"}', values: 110 110 110 90 90 90}
      - {series: 'postline_disk_size_bytes{shard="0"}', values: 1000x5}
      - {series: 'postline_disk_free_bytes{shard="1"}', values: 110 110 110 90 90 90}
      - {series: 'postline_disk_size_bytes{shard="1"}', values: 1000x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: PostlineDiskLow, exp_alerts: []}
      - eval_time: 5m
        alertname: PostlineDiskLow
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Under a tenth of the data folder's disk is free.
              runbook: docs/runbook.md#postlinedisklow

  - name: A disk with days left is no alarm, and one with hours left is
    interval: 1m
    input_series:
      - {series: 'postline_disk_free_bytes{instance="slow"}', values: 10000-1x40}
      - {series: 'postline_disk_free_bytes{instance="fast"}', values: 10000-40x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: PostlineDiskFilling, exp_alerts: []}
      - eval_time: 40m
        alertname: PostlineDiskFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: fast}
            exp_annotations:
              summary: At this pace the data folder's disk is full within 6 hours.
              runbook: docs/runbook.md#postlinediskfilling

  - name: A large read is no alarm, and memory that stays high is
    interval: 1m
    input_series:
      - {series: 'postline_memory_bytes', values: 80 95 80 95x5}
      - {series: 'postline_memory_limit_bytes', values: 100x8}
    alert_rule_test:
      - {eval_time: 1m, alertname: PostlineMemoryLow, exp_alerts: []}
      - {eval_time: 7m, alertname: PostlineMemoryLow, exp_alerts: []}
      - eval_time: 8m
        alertname: PostlineMemoryLow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Memory is within a tenth of the limit at which intake stops.
              runbook: docs/runbook.md#postlinememorylow

  - name: Stopped intake is reported at once, and once for all shards
    interval: 1m
    input_series:
      - {series: 'postline_intake_stopped{shard="0"}', values: 0 1 0}
      - {series: 'postline_intake_stopped{shard="1"}', values: 0 1 0}
    alert_rule_test:
      - {eval_time: 0m, alertname: PostlineIntakeStopped, exp_alerts: []}
      - eval_time: 1m
        alertname: PostlineIntakeStopped
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The memory limit has stopped intake. postline status names the largest window.
              runbook: docs/runbook.md#postlineintakestopped
      - {eval_time: 2m, alertname: PostlineIntakeStopped, exp_alerts: []}

  - name: A failed snapshot is reported for half an hour
    interval: 1m
    input_series:
      - {series: 'postline_snapshot_failures_total', values: 0 0 1x40}
    alert_rule_test:
      - {eval_time: 1m, alertname: PostlineSnapshotsFail, exp_alerts: []}
      - eval_time: 2m
        alertname: PostlineSnapshotsFail
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A snapshot could not be written. Check the free space in the data folder.
              runbook: docs/runbook.md#postlinesnapshotsfail
      - {eval_time: 40m, alertname: PostlineSnapshotsFail, exp_alerts: []}

  - name: A run that fails or times out is reported until a later one ends otherwise
    interval: 1m
    input_series:
      - {series: 'postline_job_last_status{job_name="day_end",status="completed"}', values: 1 0 0 1}
      - {series: 'postline_job_last_status{job_name="day_end",status="failed"}', values: 0 1 0 0}
      - {series: 'postline_job_last_status{job_name="day_end",status="timed_out"}', values: 0 0 1 0}
    alert_rule_test:
      - {eval_time: 0m, alertname: PostlineJobFailed, exp_alerts: []}
      - eval_time: 1m
        alertname: PostlineJobFailed
        exp_alerts:
          - exp_labels: {severity: critical, job_name: day_end, status: failed}
            exp_annotations:
              summary: The last run of day_end ended as failed.
              runbook: docs/runbook.md#postlinejobfailed
      - eval_time: 2m
        alertname: PostlineJobFailed
        exp_alerts:
          - exp_labels: {severity: critical, job_name: day_end, status: timed_out}
            exp_annotations:
              summary: The last run of day_end ended as timed_out.
              runbook: docs/runbook.md#postlinejobfailed
      - {eval_time: 3m, alertname: PostlineJobFailed, exp_alerts: []}

  - name: Errors in a log and a missed start are reported, and a cancelled run is not
    interval: 1m
    input_series:
      - {series: 'postline_job_last_status{job_name="day_end",status="cancelled"}', values: 1 0 0}
      - {series: 'postline_job_last_status{job_name="day_end",status="completed_with_errors"}', values: 0 1 0}
      - {series: 'postline_job_last_status{job_name="day_end",status="missed"}', values: 0 0 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: PostlineJobNeedsReview, exp_alerts: []}
      - eval_time: 1m
        alertname: PostlineJobNeedsReview
        exp_alerts:
          - exp_labels: {severity: warning, job_name: day_end, status: completed_with_errors}
            exp_annotations:
              summary: The last run of day_end ended as completed_with_errors.
              runbook: docs/runbook.md#postlinejobneedsreview
      - eval_time: 2m
        alertname: PostlineJobNeedsReview
        exp_alerts:
          - exp_labels: {severity: warning, job_name: day_end, status: missed}
            exp_annotations:
              summary: The last run of day_end ended as missed.
              runbook: docs/runbook.md#postlinejobneedsreview
