"""Traffic from a Prometheus query."""
