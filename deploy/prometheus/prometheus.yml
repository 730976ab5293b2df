global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: busyhour-worker
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
  - job_name: busyhour-viewer
    authorization:
      credentials_file: /run/secrets/viewer_token
    static_configs:
      - targets: ["viewer:8050"]

# Prometheus cannot store future hours, so it reads them from the viewer at query time.
# Each entry forwards only the selectors that it names, so no other query blocks on the viewer.
remote_read:
  - &viewer
    url: http://viewer:8050/api/v1/read
    read_recent: true
    filter_external_labels: false
    remote_timeout: 10s
    authorization:
      credentials_file: /run/secrets/viewer_token
    required_matchers: {job: busyhour}
  - {<<: *viewer, required_matchers: {__name__: busyhour_anomaly_score}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_capacity}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_forecast}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_forecast_day_ahead}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_forecast_lower}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_forecast_upper}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_traffic}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_network_forecast}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_network_forecast_day_ahead}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_network_traffic}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_group_forecast}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_group_forecast_day_ahead}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_group_forecast_lower}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_group_forecast_upper}}
  - {<<: *viewer, required_matchers: {__name__: busyhour_group_traffic}}
