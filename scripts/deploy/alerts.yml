# Example Prometheus rules. They expect one job, named wardwire, that scrapes
# /metrics on every process of one site. docs/operations.md says what to do.
groups:
  - name: wardwire-live
    rules:
      - alert: WardwireNoActiveMonitor
        expr: absent(wardwire_monitor_active == 1)
        for: 30s
        labels: {severity: page}
        annotations: {summary: "No monitor is active, so the wards get no values or alerts."}
      - alert: WardwireMonitorBehind
        expr: wardwire_monitor_lag_seconds > 5 and wardwire_monitor_active == 1
        for: 30s
        labels: {severity: page}
        annotations: {summary: "The wards' screens are behind the devices."}
      - alert: WardwireNoReadings
        expr: absent(sum(rate(wardwire_bridge_readings_total[2m])) > 0)
        for: 1m
        labels: {severity: page}
        annotations: {summary: "No hub has taken a reading for three minutes."}
      - alert: WardwireSlowAcknowledgements
        expr: histogram_quantile(0.99, sum by (le) (rate(wardwire_hub_ack_seconds_bucket[5m]))) > 1
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Devices wait over a second to be acknowledged."}
      - alert: WardwireEscalationFailing
        expr: increase(wardwire_monitor_failed_escalations_total[5m]) > 0
        labels: {severity: page}
        annotations: {summary: "An unanswered alert could not be sent to the escalation webhook."}
      - alert: WardwirePagingFailing
        expr: max(wardwire_monitor_paging_failing) > 0
        labels: {severity: page}
        annotations: {summary: "A notification channel is failing, or no notifier is active."}
      - alert: WardwireAlertsUnattended
        expr: max(wardwire_notifier_unattended_alerts) > 0
        labels: {severity: page}
        annotations: {summary: "A ward's alerts are reaching no board, phone or channel."}
      - alert: WardwireProcessDown
        expr: up{job="wardwire"} == 0
        for: 2m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} does not answer."}

  - name: wardwire-history
    rules:
      - alert: WardwireHistoryDelayed
        expr: max(wardwire_monitor_oldest_unstored_seconds) > 60 or max(wardwire_writer_oldest_unstored_seconds) > 60
        for: 1m
        labels: {severity: page}
        annotations: {summary: "Acknowledged readings are waiting in the queue, and are not in the history."}
      - alert: WardwireReadingsLost
        # The second half covers a loss that was found before a new writer's first scrape.
        expr: increase(wardwire_writer_readings_lost_total[1h]) > 0 or (wardwire_writer_readings_lost_total > 0 unless wardwire_writer_readings_lost_total offset 1h)
        labels: {severity: page}
        annotations: {summary: "The store queue has lost acknowledged readings. Check RabbitMQ's policies for drop-head or a TTL."}
      - alert: WardwireHistoryDamaged
        expr: wardwire_history_damaged_hours_total > 0
        labels: {severity: page}
        annotations: {summary: "Stored readings are damaged. The log of {{ $labels.instance }} names the device and hour. Keep the older backups."}
      - alert: WardwireClockJumped
        expr: wardwire_retention_clock_lag_seconds > 86400
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The clock of {{ $labels.instance }} jumped forward, or the site was stopped for over a day. Check the clock."}
      - alert: WardwireQueueGrowing
        expr: max(wardwire_queue_depth{queue="store"}) > 10000
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "The writers are not keeping up."}
      - alert: WardwireMessagesParked
        expr: max(wardwire_queue_depth{queue="parked"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "A writer could not store a message. Mend the cause in its log, then run wardwire unpark."}
      - alert: WardwireMessagesRefused
        expr: sum(rate(wardwire_bridge_refusals_total[10m])) > 0.01 * sum(rate(wardwire_bridge_readings_total[10m]))
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "More than one message is refused for each hundred readings."}

  - name: wardwire-trust
    rules:
      - alert: WardwireAuditLogAltered
        expr: increase(wardwire_audit_breaches_total[1h]) > 0
        labels: {severity: page}
        annotations: {summary: "The audit log was altered, or the store lost data. Run wardwire audit verify."}
      - alert: WardwireDeviceCertificatesExpiring
        expr: max(wardwire_certificates_expiring) > 0
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "Some devices' certificates expire within 30 days, or have expired."}
      - alert: WardwireServerCertificateExpiring
        expr: wardwire_server_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} cannot renew its certificate. Is a process with the CA's key running?"}
      - alert: WardwireCAExpiring
        expr: min(wardwire_ca_expiry_timestamp_seconds) - time() < 2 * 365 * 86400
        labels: {severity: ticket}
        annotations: {summary: "The CA expires within two years. Replace it."}
