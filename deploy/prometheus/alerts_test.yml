# Run with `promtool test rules alerts_test.yml`. Samples are a minute apart, from time 0.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: BusyhourCellMayFill
    interval: 1m
    input_series:
      - {series: 'busyhour_cell_exceed_chance_ratio{series="tonight"}', values: _x20 0.4x20}
      - {series: 'busyhour_cell_exceed_timestamp_seconds{series="tonight"}', values: _x20 72000x20}
      - {series: 'busyhour_cell_exceed_chance_ratio{series="replayed"}', values: 0.9x40}
      - {series: 'busyhour_cell_exceed_timestamp_seconds{series="replayed"}', values: -90000x40}
    alert_rule_test:
      - {alertname: BusyhourCellMayFill, eval_time: 15m}
      - alertname: BusyhourCellMayFill
        eval_time: 30m
        exp_alerts: &tonight
          - exp_labels: {severity: warning, series: tonight}
            exp_annotations:
              summary: tonight has a 40% chance of exceeding its capacity within a day.
              runbook: docs/runbook.md#busyhourcellmayfill
      - {alertname: BusyhourCellMayFill, eval_time: 6h, exp_alerts: *tonight}
      - {alertname: BusyhourCellMayFill, eval_time: 7h}

  - name: BusyhourCellFillsSoon
    interval: 1m
    input_series:
      - {series: 'busyhour_cell_exceed_chance_ratio{series="likely"}', values: 0.8x90}
      - {series: 'busyhour_cell_exceed_timestamp_seconds{series="likely"}', values: 18000x90}
      - {series: 'busyhour_cell_exceed_chance_ratio{series="unlikely"}', values: 0.3x90}
      - {series: 'busyhour_cell_exceed_timestamp_seconds{series="unlikely"}', values: 3600x90}
      - {series: 'busyhour_cell_exceed_chance_ratio{series="replayed"}', values: 0.9x90}
      - {series: 'busyhour_cell_exceed_timestamp_seconds{series="replayed"}', values: -90000x90}
    alert_rule_test:
      - {alertname: BusyhourCellFillsSoon, eval_time: 50m}
      - alertname: BusyhourCellFillsSoon
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, series: likely}
            exp_annotations:
              summary: likely will probably exceed its capacity within four hours.
              runbook: docs/runbook.md#busyhourcellfillssoon

  - name: BusyhourManyCellsAtRisk
    interval: 1m
    input_series:
      - {series: 'busyhour_cells_at_risk', values: 50x30 51x30}
    alert_rule_test:
      - {alertname: BusyhourManyCellsAtRisk, eval_time: 30m}
      - alertname: BusyhourManyCellsAtRisk
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 51 cells are at risk, and only the first 50 have alerts of their own.
              runbook: docs/runbook.md#busyhourmanycellsatrisk

  - name: An incident is one alert from two viewers, until its severity changes or it ends
    interval: 1m
    input_series:
      - {series: 'busyhour_viewer_loading{instance="a"}', values: 0x40}
      - {series: 'busyhour_incident_severity{instance="a", incident="i", scope="site=A", site="A", severity="major"}', values: _x5 1x14 stale}
      - {series: 'busyhour_incident_severity{instance="b", incident="i", scope="site=A", site="A", severity="major"}', values: _x5 1x20 stale}
      - {series: 'busyhour_incident_severity{instance="a", incident="i", scope="site=A", site="A", severity="critical"}', values: _x20 2x9 stale}
      - {series: 'busyhour_incident_actual{incident="i", kind="drop"}', values: 40x40}
      - {series: 'busyhour_incident_expected{incident="i", kind="drop"}', values: 52000x40}
    alert_rule_test:
      - {alertname: BusyhourIncident, eval_time: 4m}
      - alertname: BusyhourIncident
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: major, incident: i, scope: site=A, site: A}
            exp_annotations:
              summary: 'site=A has a major incident: i.'
              description: It carried 40 where 52k was expected.
              runbook: docs/runbook.md#busyhourincident
      - alertname: BusyhourIncident
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical, incident: i, scope: site=A, site: A}
            exp_annotations:
              summary: 'site=A has a critical incident: i.'
              description: It carried 40 where 52k was expected.
              runbook: docs/runbook.md#busyhourincident
      - {alertname: BusyhourIncident, eval_time: 30m}

  - name: An incident's alert continues while the viewer is down or loading
    interval: 1m
    input_series:
      - {series: 'busyhour_viewer_loading', values: 0x9 stale _x9 1x9 0x10}
      - {series: 'busyhour_incident_severity{incident="ended", scope="a", severity="major"}', values: 1x5 stale}
      - {series: 'busyhour_incident_severity{incident="i", scope="all", severity="major"}', values: 1x9 stale}
    alert_rule_test:
      - alertname: BusyhourIncident
        eval_time: 19m
        exp_alerts: &held
          - exp_labels: {severity: major, incident: i, scope: all}
            exp_annotations:
              summary: 'all has a major incident: i.'
              description: The viewer's page has its figures.
              runbook: docs/runbook.md#busyhourincident
      - {alertname: BusyhourIncident, eval_time: 29m, exp_alerts: *held}
      - {alertname: BusyhourIncident, eval_time: 30m}

  - name: BusyhourCellTrafficDropped
    interval: 1m
    input_series:
      - {series: 'busyhour_alarm_actual{series="da\"rk", kind="drop", incident="a"}', values: _x20 3x20}
      - {series: 'busyhour_alarm_expected{series="da\"rk", kind="drop", incident="a"}', values: _x20 120x20}
      - {series: 'busyhour_alarm_actual{series="surging", kind="rise", incident="b"}', values: 900x40}
      - {series: 'busyhour_alarm_actual{series="one of many", kind="drop", incident="c"}', values: 0x40}
      - {series: 'busyhour_incident_severity{incident="c"}', values: 2x40}
    alert_rule_test:
      - {alertname: BusyhourCellTrafficDropped, eval_time: 15m}
      - alertname: BusyhourCellTrafficDropped
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, series: da"rk, incident: a}
            exp_annotations:
              summary: da"rk carried 3 where 120 was expected.
              runbook: docs/runbook.md#busyhourcelltrafficdropped

  - name: BusyhourWidespreadAnomaly
    interval: 1m
    input_series:
      - {series: 'busyhour_cells', values: 100x40}
      - {series: 'busyhour_cells_anomalous', values: 8x20 30x20}
      - {series: 'busyhour_incident_severity{incident="c"}', values: _x35 2x5}
    alert_rule_test:
      - {alertname: BusyhourWidespreadAnomaly, eval_time: 15m}
      - {alertname: BusyhourWidespreadAnomaly, eval_time: 36m}
      - alertname: BusyhourWidespreadAnomaly
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 30 cells, over a tenth of the network, have unusual traffic.
              runbook: docs/runbook.md#busyhourwidespreadanomaly

  - name: BusyhourCellSilent
    interval: 1m
    input_series:
      - {series: 'busyhour_alarm_start_timestamp_seconds{series="gone", kind="silent", incident="a"}', values: _x20 0x20}
      - {series: 'busyhour_alarm_start_timestamp_seconds{series="one of many", kind="silent", incident="c"}', values: 0x40}
      - {series: 'busyhour_incident_severity{incident="c"}', values: 1x40}
    alert_rule_test:
      - {alertname: BusyhourCellSilent, eval_time: 15m}
      - alertname: BusyhourCellSilent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, series: gone, incident: a}
            exp_annotations:
              summary: gone has stopped reporting.
              runbook: docs/runbook.md#busyhourcellsilent

  - name: BusyhourCellAbnormal
    interval: 1m
    input_series:
      - {series: 'busyhour_alarm_start_timestamp_seconds{series="constant", kind="stuck", incident="a"}', values: _x20 0x20}
      - {series: 'busyhour_alarm_start_timestamp_seconds{series="traffic", kind="drop", incident="b"}', values: 0x40}
      - {series: 'busyhour_alarm_actual{series="traffic", kind="drop", incident="b"}', values: 0x40}
      - {series: 'busyhour_alarm_start_timestamp_seconds{series="one of many", kind="stuck", incident="c"}', values: 0x40}
      - {series: 'busyhour_incident_severity{incident="c"}', values: 1x40}
    alert_rule_test:
      - {alertname: BusyhourCellAbnormal, eval_time: 15m}
      - alertname: BusyhourCellAbnormal
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, series: constant, kind: stuck, incident: a}
            exp_annotations:
              summary: constant has an alarm of the kind stuck.
              runbook: docs/runbook.md#busyhourcellabnormal

  - name: BusyhourWorseThanLastWeek
    interval: 1m
    input_series:
      - {series: 'busyhour_forecast_error_ratio{topic="traffic", partition="0", horizon="1"}', values: 0.1x400 0.3x400}
      - {series: 'busyhour_baseline_error_ratio{topic="traffic", partition="0", horizon="1"}', values: 0.2x800}
    alert_rule_test:
      - {alertname: BusyhourWorseThanLastWeek, eval_time: 390m}
      - alertname: BusyhourWorseThanLastWeek
        eval_time: 790m
        exp_alerts:
          - exp_labels: {severity: warning, topic: traffic, partition: "0"}
            exp_annotations:
              summary: Last week's value beats the forecasts of traffic/0.
              runbook: docs/runbook.md#busyhourworsethanlastweek

  - name: BusyhourForecastsStale
    interval: 1m
    input_series:
      - {series: 'busyhour_viewer_clock_timestamp_seconds', values: 0x200}
    alert_rule_test:
      - {alertname: BusyhourForecastsStale, eval_time: 150m}
      - alertname: BusyhourForecastsStale
        eval_time: 195m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The newest forecasts start from an hour that ended over two hours ago.
              runbook: docs/runbook.md#busyhourforecastsstale

  - name: BusyhourForecastsStale for one measure
    interval: 1m
    input_series:
      - {series: 'busyhour_viewer_clock_timestamp_seconds', values: 0+60x200}
      - {series: 'busyhour_viewer_measure_clock_timestamp_seconds{measure="dl_gb"}', values: 0+60x200}
      - {series: 'busyhour_viewer_measure_clock_timestamp_seconds{measure="calls"}', values: 0x200}
    alert_rule_test:
      - {alertname: BusyhourForecastsStale, eval_time: 150m}
      - alertname: BusyhourForecastsStale
        eval_time: 195m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The newest forecasts start from an hour that ended over two hours ago.
              runbook: docs/runbook.md#busyhourforecastsstale

  - name: BusyhourNoWorker
    interval: 1m
    input_series:
      - {series: 'busyhour_ready{instance="a"}', values: 1x20 stale}
      - {series: 'busyhour_ready{instance="b"}', values: 0x40}
      - {series: 'busyhour_viewer_has_engine', values: 0x40}
    alert_rule_test:
      - {alertname: BusyhourNoWorker, eval_time: 15m}
      - alertname: BusyhourNoWorker
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker is ready.
              runbook: docs/runbook.md#busyhournoworker

  - name: A viewer with its own engine needs no worker
    interval: 1m
    input_series:
      - {series: 'busyhour_viewer_has_engine', values: 1x40}
    alert_rule_test:
      - {alertname: BusyhourNoWorker, eval_time: 35m}

  - name: BusyhourWorkerNotReady
    interval: 1m
    input_series:
      - {series: 'busyhour_ready{instance="a"}', values: 0x10 1x10 0x30}
    alert_rule_test:
      - {alertname: BusyhourWorkerNotReady, eval_time: 20m}
      - alertname: BusyhourWorkerNotReady
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The worker a is not ready.
              runbook: docs/runbook.md#busyhourworkernotready

  - name: BusyhourFallingBehind
    interval: 1m
    input_series:
      - {series: 'busyhour_lag_records{topic="traffic", partition="0"}', values: 90000x40 0x20 90000+100x80}
    alert_rule_test:
      - {alertname: BusyhourFallingBehind, eval_time: 100m}
      - alertname: BusyhourFallingBehind
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: warning, topic: traffic, partition: "0"}
            exp_annotations:
              summary: traffic/0 has not caught up for an hour.
              runbook: docs/runbook.md#busyhourfallingbehind

  - name: BusyhourDeadLetters
    interval: 1m
    input_series:
      - {series: 'busyhour_records_total', values: 0+10000x120}
      - {series: 'busyhour_dead_letters_total{reason="too_late"}', values: 0+1x60 100+100x60}
    alert_rule_test:
      - {alertname: BusyhourDeadLetters, eval_time: 55m}
      - alertname: BusyhourDeadLetters
        eval_time: 110m
        exp_alerts:
          - exp_labels: {severity: warning, reason: too_late}
            exp_annotations:
              summary: Over one record in a thousand is rejected as too_late.
              runbook: docs/runbook.md#busyhourdeadletters

  - name: BusyhourTransactionsAborting
    interval: 1m
    input_series:
      - {series: 'busyhour_transaction_aborts_total{instance="a"}', values: 0x10 2x20 3+1x30}
    alert_rule_test:
      - {alertname: BusyhourTransactionsAborting, eval_time: 20m}
      - alertname: BusyhourTransactionsAborting
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The transactions of a keep failing.
              runbook: docs/runbook.md#busyhourtransactionsaborting

  - name: BusyhourOutputStalled
    interval: 1m
    input_series:
      - {series: 'busyhour_stalled_partitions{instance="a"}', values: 0x10 2x10}
    alert_rule_test:
      - {alertname: BusyhourOutputStalled, eval_time: 8m}
      - alertname: BusyhourOutputStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: An open transaction blocks the readers of an output topic.
              runbook: docs/runbook.md#busyhouroutputstalled

  - name: BusyhourNoViewer
    interval: 1m
    input_series:
      - {series: 'busyhour_viewer_connected', values: 1x20 0x20}
    alert_rule_test:
      - {alertname: BusyhourNoViewer, eval_time: 15m}
      - alertname: BusyhourNoViewer
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No viewer is connected to its source, so cell alerts cannot fire.
              runbook: docs/runbook.md#busyhournoviewer

  - name: BusyhourViewerNearlyFull
    interval: 1m
    input_series:
      - {series: 'busyhour_viewer_series{instance="a"}', values: 500x20 950x20}
      - {series: 'busyhour_viewer_max_cells{instance="a"}', values: 1000x40}
    alert_rule_test:
      - {alertname: BusyhourViewerNearlyFull, eval_time: 15m}
      - alertname: BusyhourViewerNearlyFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The viewer a is near its series limit.
              runbook: docs/runbook.md#busyhourviewernearlyfull
