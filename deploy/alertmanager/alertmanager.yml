# Routes the alerts of ../prometheus/alerts.yml. Add your integrations to the two receivers,
# then run `amtool check-config alertmanager.yml`. See docs/monitoring.md.
route:
  receiver: warnings
  # One notification for each incident. A change of severity updates it.
  group_by: [alertname, incident]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 24h
  routes:
    - receiver: pager
      matchers: ['severity =~ "critical|major"']
      group_wait: 5s
      group_interval: 1m

inhibit_rules:
  # With no worker, stale forecasts are the same fault.
  - source_matchers: ['alertname = "BusyhourNoWorker"']
    target_matchers: ['alertname = "BusyhourForecastsStale"']

receivers:
  - name: pager
    # webhook_configs:
    #   - {url: "https://pager.example.com/alerts", send_resolved: true}
  - name: warnings
    # slack_configs:
    #   - {api_url_file: /run/secrets/slack_url, channel: "#network", send_resolved: true}
