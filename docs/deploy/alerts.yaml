# Prometheus alerts. Scrape the relays of one outbox, or of one fleet, as one job. What to do about each: ../operating/troubleshooting.md
groups:
  - name: oncebox
    rules:
      - alert: OnceboxRelayAbsent
        expr: absent(oncebox_relay_healthy)
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "No relay is being scraped" }
      - alert: OnceboxNoLeader
        expr: max by (job) (oncebox_relay_leader) == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "No relay leads: run oncebox status" }
      - alert: OnceboxRelayUnhealthy
        expr: oncebox_relay_healthy == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "A relay makes no progress: run oncebox check" }
      - alert: OnceboxFleetMemberOutside
        expr: oncebox_fleet_member == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "A fleet's process is not in its Kafka group: see its /health" }
      - alert: OnceboxFleetOutboxNotLed
        expr: max by (job) (oncebox_fleet_listed_outboxes) > sum by (job) (oncebox_relay_leader)
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "A fleet leads fewer outboxes than it lists: run oncebox status" }
      - alert: OnceboxFleetListRejected
        expr: oncebox_fleet_list_rejected == 1
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "A fleet keeps its old list, and could not restart with the new one: see its log" }
      - alert: OnceboxEventsLate
        expr: max by (job, outbox) (oncebox_outbox_oldest_pending_seconds) > 300
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "An event has waited five minutes: run oncebox status" }
      - alert: OnceboxTimersOverdue
        expr: max by (job, outbox) (oncebox_outbox_timer_overdue_seconds) > 60
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "A timer has been due for a minute: run oncebox check" }
      - alert: OnceboxTimersNotFired
        expr: sum(oncebox_outbox_timers_scheduled_total) > 0 and absent(oncebox_outbox_timer_overdue_seconds)
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "Services set timers, and no relay that fires them is being scraped: upgrade the relays" }
      - alert: OnceboxEventsHeld
        expr: max by (job, outbox) (oncebox_outbox_held_events + oncebox_outbox_held_topics) > 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "Kafka refuses an event or a topic: run oncebox failed list" }
      - alert: OnceboxPaused
        expr: max by (job, outbox) (oncebox_outbox_paused) == 1
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "Publishing has been paused for an hour: run oncebox resume" }
      - alert: OnceboxMessagesSetAside
        expr: max by (consumer) (oncebox_inbox_set_aside{state!="waiting"}) > 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "A message needs an operator: run oncebox failed list --consumer {{ $labels.consumer }}" }
      - alert: OnceboxConsumerStalled
        expr: |
          (sum by (consumer) (oncebox_inbox_lag) > 0 or min by (consumer) (oncebox_inbox_lag_known) == 0)
          unless sum by (consumer) (rate(oncebox_inbox_messages_total[5m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.consumer }} may have work, and does none: run oncebox consumers {{ $labels.consumer }}" }
      - alert: OnceboxMessagesLate
        expr: max by (consumer) (oncebox_inbox_oldest_unfinished_seconds) > 300
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "A message has waited five minutes: run oncebox consumers {{ $labels.consumer }}" }
      - alert: OnceboxRecordsMissed
        expr: max by (consumer, cause) (oncebox_inbox_gaps{cause!="corrupt"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.consumer }} may have missed records ({{ $labels.cause }}): run oncebox gaps list" }
      - alert: OnceboxPartitionStopped
        expr: max by (consumer) (oncebox_inbox_gaps{cause="corrupt"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.consumer }} has stopped a partition at a corrupt record: run oncebox gaps list" }
