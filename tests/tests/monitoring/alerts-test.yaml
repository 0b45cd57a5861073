# For `promtool test rules`: all is well for ten minutes, then everything goes wrong.
rule_files: [../../../docs/deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'oncebox_relay_healthy{job="j"}', values: 1x10 0x70 }
      - { series: 'oncebox_relay_leader{job="j"}', values: 1x10 0x70 }
      - { series: 'oncebox_fleet_member{job="j"}', values: 1x10 0x70 }
      - { series: 'oncebox_fleet_listed_outboxes{job="fleet"}', values: 2x81 }
      - { series: 'oncebox_relay_leader{job="fleet", outbox="a"}', values: 1x81 }
      - { series: 'oncebox_relay_leader{job="fleet", outbox="b"}', values: 1x10 0x70 }
      - { series: 'oncebox_fleet_list_rejected{job="j"}', values: 0x10 1x70 }
      - { series: 'oncebox_outbox_oldest_pending_seconds{job="j"}', values: 1x10 60+60x70 }
      - { series: 'oncebox_outbox_timer_overdue_seconds{job="j"}', values: 0x10 60+60x70 }
      - { series: 'oncebox_outbox_timers_scheduled_total{job="service"}', values: 1+1x100 }
      - { series: 'oncebox_outbox_held_events{job="j"}', values: 0x81 }
      - { series: 'oncebox_outbox_held_topics{job="j"}', values: 0x10 1x70 }
      - { series: 'oncebox_outbox_paused{job="j"}', values: 0x10 1x70 }
      - { series: 'oncebox_inbox_set_aside{consumer="c", state="waiting"}', values: 3x81 }
      - { series: 'oncebox_inbox_set_aside{consumer="c", state="failed"}', values: 0x10 1x70 }
      - { series: 'oncebox_inbox_gaps{consumer="c", cause="deleted"}', values: 0x10 1x70 }
      - { series: 'oncebox_inbox_gaps{consumer="c", cause="corrupt"}', values: 0x10 1x70 }
      - { series: 'oncebox_inbox_oldest_unfinished_seconds{consumer="c"}', values: 0x10 60+60x70 }
      - { series: 'oncebox_inbox_lag{consumer="c"}', values: 5x81 }
      - { series: 'oncebox_inbox_lag{consumer="cut-off"}', values: 0x81 }
      - { series: 'oncebox_inbox_lag_known{consumer="cut-off"}', values: 1x10 0x70 }
      - { series: 'oncebox_inbox_messages_total{consumer="c"}', values: 0+10x10 100x70 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - { labels: '{alertname="OnceboxNoLeader"}', value: 1 }
          - { labels: '{alertname="OnceboxRelayUnhealthy"}', value: 1 }
          - { labels: '{alertname="OnceboxFleetMemberOutside"}', value: 1 }
          - { labels: '{alertname="OnceboxFleetOutboxNotLed"}', value: 1 }
          - { labels: '{alertname="OnceboxFleetListRejected"}', value: 1 }
          - { labels: '{alertname="OnceboxEventsLate"}', value: 1 }
          - { labels: '{alertname="OnceboxTimersOverdue"}', value: 1 }
          - { labels: '{alertname="OnceboxEventsHeld"}', value: 1 }
          - { labels: '{alertname="OnceboxPaused"}', value: 1 }
          - { labels: '{alertname="OnceboxMessagesSetAside"}', value: 1 }
          - { labels: '{alertname="OnceboxConsumerStalled"}', value: 2 }
          - { labels: '{alertname="OnceboxMessagesLate"}', value: 1 }
          - { labels: '{alertname="OnceboxRecordsMissed"}', value: 1 }
          - { labels: '{alertname="OnceboxPartitionStopped"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 100m
        exp_samples:
          - { labels: '{alertname="OnceboxRelayAbsent"}', value: 1 }
          - { labels: '{alertname="OnceboxTimersNotFired"}', value: 1 }
