# Add this file to `rule_files`. The rules group by `job`, so give each deployment a job of its own.
groups:
  - name: eventfan
    rules:
      - alert: EventfanAbsent
        expr: group by (job) (max_over_time(eventfan_ready[1d])) unless group by (job) (eventfan_ready)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No worker of {{ $labels.job }} answers. Events wait in Kafka."

      - alert: EventfanNotReady
        expr: eventfan_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Kafka or its topics. /readyz says why."

      # A worker finds the gap as it starts, so a new series counts whole.
      - alert: EventfanRecordsMissed
        expr: sum by (job, sink) ((eventfan_records_missed_total unless eventfan_records_missed_total offset 1h) or increase(eventfan_records_missed_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Kafka removed records before {{ $labels.sink }} had read them. Lengthen the topic's retention."

      - alert: EventfanSinkFailing
        expr: max by (job, sink) (eventfan_sink_state{state="failing"}) == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.sink }} delivers nothing. `eventfan status` shows the cause."

      - alert: EventfanSinkNeedsStart
        expr: max by (job, sink) (eventfan_sink_state{state="waiting"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.sink }} must be told where to start. `eventfan status` says why."

      - alert: EventfanSinkBehind
        expr: max by (job, sink) (eventfan_lag_seconds) > 900 unless max by (job, sink) (eventfan_sink_state{state="paused"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.sink }} is {{ $value | humanizeDuration }} behind."

      # A parked delivery is no part of the lag, so no other alert tells of it.
      - alert: EventfanParked
        expr: sum by (job, sink) (eventfan_parked) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.sink }} has {{ $value }} parked deliveries. See `eventfan parked list`."

      - alert: EventfanDeadLetters
        expr: max by (job, sink) (eventfan_dead_letters_standing) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.sink }} has {{ $value }} dead letters. See `eventfan dead list`."

      - alert: EventfanTopicLost
        expr: increase(eventfan_topics_lost_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "One of eventfan's own topics was deleted or cut short. The log says which."

      - alert: EventfanApprovalsFailed
        expr: max by (job) (eventfan_approvals_failed) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} decisions could not be applied. See `eventfan approvals list`."

      - alert: EventfanQueueUnread
        expr: max by (job, input, queue) (eventfan_input_reading) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No worker reads the queue {{ $labels.queue }}. The log says why."
