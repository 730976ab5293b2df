# Each alert has an entry in docs/runbook.md, and a firing and a non-firing case in alerts_test.yml.
groups:
  - name: busyhour-network
    rules:
      # The timestamp condition suppresses these two alerts during a replay of old traffic.
      - alert: BusyhourCellMayFill
        expr: |
          max by (series) (busyhour_cell_exceed_chance_ratio)
          and on (series) busyhour_cell_exceed_timestamp_seconds - time() > -3 * 3600
        for: 5m
        keep_firing_for: 6h # prevents flapping when the probability is near the threshold
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.series }} has a {{ $value | humanizePercentage }} chance of exceeding its capacity within a day.'
          runbook: docs/runbook.md#busyhourcellmayfill
      - alert: BusyhourCellFillsSoon
        expr: |
          max by (series) (busyhour_cell_exceed_chance_ratio) >= 0.5
          and on (series) (busyhour_cell_exceed_timestamp_seconds - time() > -3 * 3600 < 4 * 3600)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.series }} will probably exceed its capacity within four hours.'
          runbook: docs/runbook.md#busyhourcellfillssoon
      - alert: BusyhourManyCellsAtRisk
        expr: max(busyhour_cells_at_risk) > 50
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} cells are at risk, and only the first 50 have alerts of their own.'
          runbook: docs/runbook.md#busyhourmanycellsatrisk
      # One sample for each paging incident, however many viewers report it. While no viewer has
      # loaded, the rule repeats its own last result, so a restart resolves no alert.
      - record: incident:busyhour_severity:max
        expr: |
          max without (instance, job, namespace, pod, container, service, endpoint) (
            topk by (incident) (1, busyhour_incident_severity)
          )
          or on (incident) (incident:busyhour_severity:max unless on () busyhour_viewer_loading == 0)
      # The labels are the metric's: incident, severity, scope, and one for each group level.
      - alert: BusyhourIncident
        expr: incident:busyhour_severity:max
        annotations:
          summary: '{{ $labels.scope }} has a {{ $labels.severity }} incident: {{ $labels.incident }}.'
          description: >-
            {{ range printf "max(busyhour_incident_expected{incident=%q}) > 0" $labels.incident | query }}It carried
            {{ range printf "max(busyhour_incident_actual{incident=%q})" $labels.incident | query }}{{ .Value | humanize }}{{ end }} where
            {{ .Value | humanize }} was expected.{{ else }}The viewer's page has its figures.{{ end }}
          runbook: docs/runbook.md#busyhourincident
      # A paging incident replaces the next four alerts.
      - alert: BusyhourCellTrafficDropped
        expr: |
          max by (series, incident) (busyhour_alarm_actual{kind="drop"}) unless on (incident) incident:busyhour_severity:max
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.series }} carried {{ $value | humanize }} where
            {{ range printf "max(busyhour_alarm_expected{kind='drop',series=%q})" $labels.series | query }}{{ .Value | humanize }}{{ end }} was expected.
          runbook: docs/runbook.md#busyhourcelltrafficdropped
      - alert: BusyhourCellSilent
        expr: |
          max by (series, incident) (busyhour_alarm_start_timestamp_seconds{kind="silent"})
          unless on (incident) incident:busyhour_severity:max
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.series }} has stopped reporting.'
          runbook: docs/runbook.md#busyhourcellsilent
      # The other alarms but rises of traffic: a faulty feed, or a quality or error measure.
      - alert: BusyhourCellAbnormal
        expr: |
          max by (series, kind, incident) (busyhour_alarm_start_timestamp_seconds{kind!="silent"} unless busyhour_alarm_actual)
          unless on (incident) incident:busyhour_severity:max
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.series }} has an alarm of the kind {{ $labels.kind }}.'
          runbook: docs/runbook.md#busyhourcellabnormal
      - alert: BusyhourWidespreadAnomaly
        expr: |
          max(busyhour_cells_anomalous) >= 5 and max(busyhour_cells_anomalous / busyhour_cells) > 0.1
          unless on () incident:busyhour_severity:max
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} cells, over a tenth of the network, have unusual traffic.'
          runbook: docs/runbook.md#busyhourwidespreadanomaly

  - name: busyhour-model
    rules:
      - alert: BusyhourWorseThanLastWeek
        expr: |
          max by (topic, partition) (
            busyhour_forecast_error_ratio{horizon="1"} / busyhour_baseline_error_ratio{horizon="1"}
          ) > 1.1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "Last week's value beats the forecasts of {{ $labels.topic }}/{{ $labels.partition }}."
          runbook: docs/runbook.md#busyhourworsethanlastweek

  - name: busyhour-service
    rules:
      - alert: BusyhourForecastsStale
        expr: |
          time() - min(
            max(busyhour_viewer_clock_timestamp_seconds)
            or max by (measure) (busyhour_viewer_measure_clock_timestamp_seconds)
          ) > 3 * 3600
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The newest forecasts start from an hour that ended over two hours ago.
          runbook: docs/runbook.md#busyhourforecastsstale
      - alert: BusyhourNoWorker
        expr: absent(busyhour_ready == 1) unless on () last_over_time(busyhour_viewer_has_engine[1h]) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready.
          runbook: docs/runbook.md#busyhournoworker
      - alert: BusyhourWorkerNotReady
        expr: busyhour_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The worker {{ $labels.instance }} is not ready.'
          runbook: docs/runbook.md#busyhourworkernotready
      # Counters arrive in a burst each hour, so only lag that persists for an hour matters.
      - alert: BusyhourFallingBehind
        expr: max by (topic, partition) (busyhour_lag_records) > 1000
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.topic }}/{{ $labels.partition }} has not caught up for an hour.'
          runbook: docs/runbook.md#busyhourfallingbehind
      - alert: BusyhourDeadLetters
        expr: |
          sum by (reason) (increase(busyhour_dead_letters_total[1h]))
          > scalar(0.001 * sum(increase(busyhour_records_total[1h])))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Over one record in a thousand is rejected as {{ $labels.reason }}.'
          runbook: docs/runbook.md#busyhourdeadletters
      - alert: BusyhourTransactionsAborting
        expr: increase(busyhour_transaction_aborts_total[15m]) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The transactions of {{ $labels.instance }} keep failing.'
          runbook: docs/runbook.md#busyhourtransactionsaborting
      - alert: BusyhourOutputStalled
        expr: max(busyhour_stalled_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An open transaction blocks the readers of an output topic.
          runbook: docs/runbook.md#busyhouroutputstalled
      - alert: BusyhourNoViewer
        expr: absent(busyhour_viewer_connected == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No viewer is connected to its source, so cell alerts cannot fire.
          runbook: docs/runbook.md#busyhournoviewer
      - alert: BusyhourViewerNearlyFull
        expr: busyhour_viewer_series / busyhour_viewer_max_cells > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The viewer {{ $labels.instance }} is near its series limit.'
          runbook: docs/runbook.md#busyhourviewernearlyfull
