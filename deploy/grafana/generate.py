"""Generates the dashboards. Run `python -m deploy.grafana.generate` after editing this file."""

import json
from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.panels import (
    Panel,
    build_bar_gauge,
    build_cell_table,
    build_dashboard,
    build_graph,
    build_hourly_graph,
    build_incident_table,
    build_overrides,
    build_stat,
    build_variable,
    make_fixed_colour,
)

OUTPUT_DIRECTORY = Path(__file__).with_name("dashboards")
DASHED = {"fill": "dash", "dash": [8, 6]}
DOTTED = {"fill": "dot", "dash": [0, 6]}


def build_network_dashboard() -> Dashboard:
    """Build the dashboard of forecasts, overload risk and alarms."""
    # `key` is the percent-encoded id, so an id cannot inject PromQL.
    cell_selector = '{job="busyhour", key="${series:percentencode}"}'
    network_selector = '{job="busyhour"}'
    curves = {
        "Actual": "busyhour_traffic",
        "Forecast": "busyhour_forecast",
        "Upper": "busyhour_forecast_upper",
        "Lower": "busyhour_forecast_lower",
        "Capacity": "busyhour_capacity",
    }
    totals = {
        "Actual": "busyhour_network_traffic",
        "Forecast": "busyhour_network_forecast",
        "Forecast a day before": "busyhour_network_forecast_day_ahead",
    }
    band_style = {"color": make_fixed_colour("blue"), "custom_lineWidth": 0}
    forecast = (
        build_hourly_graph(
            "Forecast for $series",
            {legend: metric + cell_selector for legend, metric in curves.items()},
            span=24,
            description="Past hours show the forecast that was made an hour earlier.",
        )
        .height(11)
        .override_by_name(
            "Upper",
            build_overrides(**band_style, custom_fillBelowTo="Lower", custom_fillOpacity=20),
        )
        .override_by_name("Lower", build_overrides(**band_style))
        .override_by_name(
            "Capacity", build_overrides(color=make_fixed_colour("orange"), custom_lineStyle=DASHED)
        )
    )
    total = build_hourly_graph(
        "Network traffic", {legend: metric + network_selector for legend, metric in totals.items()}
    ).override_by_name(
        "Forecast a day before",
        build_overrides(color=make_fixed_colour("blue"), custom_lineStyle=DOTTED),
    )
    for panel in (forecast, total):
        panel.override_by_name("Actual", build_overrides(color=make_fixed_colour("text")))
        panel.override_by_name("Forecast", build_overrides(color=make_fixed_colour("blue")))

    def query_by_cell(metric: str) -> str:
        return f"max by (series) (busyhour_cell_{metric})"

    at_risk = {
        "Chance": (query_by_cell("exceed_chance_ratio"), "percentunit"),
        "From": (
            f"1000 * {query_by_cell('exceed_timestamp_seconds')}",
            "dateTimeAsLocalNoDateIfToday",
        ),
    }
    expected, actual = (
        f'max by (series) (busyhour_alarm_{name}{{kind!="silent"}})'
        for name in ("expected", "actual")
    )
    alarms = {"Lost": (f"{expected} - {actual}", "short"), "Expected": (expected, "short")}
    lost = "max by (incident) (busyhour_incident_expected - busyhour_incident_actual)"
    paging = "max by (incident, scope, severity) (busyhour_incident_severity)"
    incidents = {
        "Level": (paging, "none"),
        "Lost": (f"0 * {paging} + on (incident) group_left () {lost}", "short"),
    }
    series_variable = build_variable("series", '{__name__=~"busyhour_cell_.+"}')
    series_variable.allow_custom_value(True)
    latest_hour_query = "1000 * max(busyhour_viewer_clock_timestamp_seconds)"
    return _add_panels(
        build_dashboard("network", "Network forecast")
        .time("now-3d", "now+24h")
        .with_variable(series_variable),
        build_stat("Cells", "max(busyhour_cells)"),
        build_stat("At risk within a day", "max(busyhour_cells_at_risk)", warn=(1, "orange")),
        build_stat(
            "Open incidents", "sum(max by (kind) (busyhour_incidents_open))", warn=(1, "red")
        ),
        build_stat("Silent", "max(busyhour_cells_silent)", warn=(1, "purple")),
        build_stat("Newest hour", latest_hour_query, "dateTimeAsLocal", span=8),
        build_incident_table("Critical and major incidents", incidents),
        forecast,
        build_cell_table("Most at risk", at_risk),
        build_cell_table("Drops and rises", alarms),
        build_cell_table("Silent cells", {"Behind by": (query_by_cell("silent_seconds"), "s")}),
        total,
        build_hourly_graph(
            "Anomaly score of $series",
            {"Score": "busyhour_anomaly_score" + cell_selector},
            description="Negative for a drop. Its magnitude is at least 1 while an alarm is open.",
        ),
    )


def build_model_dashboard() -> Dashboard:
    """Build the dashboard of forecast accuracy and clustering."""
    shard = '{topic="$topic", partition="$partition"}'

    def query_weighted_mean(metric: str) -> str:
        """Return a query for the mean of `metric` over shards, weighted by series count."""
        size = "on (topic, partition, instance) group_left () busyhour_series"
        return (
            f"sum by (horizon) ({metric} * {size}) / sum by (horizon) ((0 * {metric} + 1) * {size})"
        )

    def query_shard(metric: str, label: str = "topic") -> str:
        return f"max by ({label}) (busyhour_{metric}{shard})"

    def query_increase(counter: str) -> str:
        return f"sum(increase(busyhour_{counter}_total[1h]))"

    error, baseline = "busyhour_forecast_error_ratio", "busyhour_baseline_error_ratio"
    coverage, day = "busyhour_band_coverage_ratio", '{horizon="24"}'
    relative_error = {
        "{{horizon}} h": f"{query_weighted_mean(error)} / {query_weighted_mean(baseline)}"
    }
    maintenance = {
        name.capitalize(): query_increase(name) for name in ("refreshes", "reclusterings", "drifts")
    }
    return _add_panels(
        build_dashboard("model", "Model")
        .time("now-24h", "now")
        .with_variable(build_variable("topic", "busyhour_series"))
        .with_variable(build_variable("partition", 'busyhour_series{topic="$topic"}')),
        build_stat(
            "Error an hour ahead", query_weighted_mean(error + '{horizon="1"}'), "percentunit", 6
        ),
        build_stat("Error a day ahead", query_weighted_mean(error + day), "percentunit", 6),
        build_stat(
            "Error of last week's value", query_weighted_mean(baseline + day), "percentunit", 6
        ),
        build_stat("Hours inside the band", query_weighted_mean(coverage + day), "percentunit", 6),
        build_graph(
            "Error by horizon", {"{{horizon}} h": query_weighted_mean(error)}, "percentunit", 8
        ),
        build_graph(
            "Error over that of last week's value",
            relative_error,
            span=8,
            description="Below 1 is better.",
        ),
        build_graph(
            "Band coverage by horizon",
            {"{{horizon}} h": query_weighted_mean(coverage)},
            "percentunit",
            8,
        ),
        build_graph("Model updates in the past hour", maintenance),
        build_graph("Regimes by shard", {"{{topic}}/{{partition}}": "busyhour_regimes"}),
        build_graph(
            "CF-tree leaves, $topic/$partition", {"Leaves": query_shard("tree_leaves")}, span=8
        ),
        build_graph(
            "CF-tree threshold, $topic/$partition",
            {"Radius": query_shard("tree_threshold")},
            span=8,
        ),
        build_graph(
            "Cluster validity, $topic/$partition",
            {
                "{{index}}": query_shard("cluster_validity", "index"),
                "fuzzifier": query_shard("fuzzifier"),
            },
            span=8,
        ).override_by_name("fukuyama_sugeno", build_overrides(custom_axisPlacement="right")),
        build_bar_gauge(
            "Regime shares, $topic/$partition",
            "Regime {{regime}}",
            query_shard("regime_share_ratio", "regime"),
            "percentunit",
        ),
        build_bar_gauge(
            "Feature weights, $topic/$partition",
            "{{feature}}",
            query_shard("feature_weight", "feature") + " > 0",
        ),
    )


def build_service_dashboard() -> Dashboard:
    """Build the dashboard of throughput, lag and resource use."""

    def query_rate(counter: str, by: str = "") -> str:
        return f"sum by ({by}) (rate(busyhour_{counter}[$__rate_interval]))"

    def query_mean_time(timer: str, count: str) -> str:
        """Return a query for `timer` divided by `count` since start-up; the events are rare."""
        return f"sum(busyhour_{timer}) / clamp_min(sum(busyhour_{count}), 1)"

    throughput = {
        "Records in": query_rate("records_total"),
        "Forecasts out": query_rate("forecasts_total"),
        "Alarms raised": query_rate("alarms_total"),
        "Read by the viewer": f"max({query_rate('viewer_messages_total', 'instance')})",
    }
    batches = {
        name: f"histogram_quantile({share}, {query_rate('batch_seconds_bucket', 'le')})"
        for name, share in (("Median", 0.5), ("99th percentile", 0.99))
    }
    durations = {
        "Restore": query_mean_time("restore_seconds_sum", "restore_seconds_count"),
        "Snapshot": query_mean_time("snapshot_seconds_sum", "snapshot_seconds_count"),
        "Refresh": query_mean_time("refresh_seconds_total", "refreshes_total"),
    }
    memory = {
        "{{job}} {{instance}}": "busyhour_process_resident_memory_bytes",
        "All shards' state": "sum(busyhour_state_bytes)",
    }
    processor = {"{{job}} {{instance}}": query_rate("process_cpu_seconds_total", "job, instance")}
    viewer_usage = "max(busyhour_viewer_series / busyhour_viewer_max_cells)"
    dead_letters = "round(sum(increase(busyhour_dead_letters_total[1h])))"
    aborted = "round(sum(increase(busyhour_transaction_aborts_total[1h])))"
    return _add_panels(
        build_dashboard("service", "Service").time("now-6h", "now"),
        build_stat("Workers ready", "sum(busyhour_ready)"),
        build_stat("Series", "sum(busyhour_series)"),
        build_stat("Consumer lag", "sum(busyhour_lag_records)"),
        build_stat("Dead letters, past hour", dead_letters, warn=(1, "orange")),
        build_stat("Aborts, past hour", aborted, warn=(1, "orange")),
        build_stat("Viewer capacity used", viewer_usage, "percentunit", warn=(0.9, "red")),
        build_graph("Throughput", throughput, "ops"),
        build_graph("Lag", {"{{topic}}/{{partition}}": "busyhour_lag_records"}),
        build_graph(
            "Dead letters by reason",
            {"{{reason}}": query_rate("dead_letters_total", "reason")},
            "ops",
        ),
        build_graph("Batch time", batches, "s"),
        build_graph("Mean time of a restore, snapshot and refresh", durations, "s", 8),
        build_graph("Memory", memory, "bytes", 8),
        build_graph("CPU cores", processor, span=8),
    )


def _add_panels(dashboard: Dashboard, *panels: Panel) -> Dashboard:
    for number, panel in enumerate(panels, 1):
        dashboard.with_panel(panel.id(number))
    return dashboard


def render_dashboards() -> dict[Path, str]:
    """Return the JSON text of each dashboard, keyed by its file path."""
    dashboards = {
        "network.json": build_network_dashboard(),
        "model.json": build_model_dashboard(),
        "service.json": build_service_dashboard(),
    }
    return {
        OUTPUT_DIRECTORY / name: json.dumps(dashboard.build(), cls=JSONEncoder, indent=1) + "\n"
        for name, dashboard in dashboards.items()
    }


if __name__ == "__main__":
    for path, text in render_dashboards().items():
        path.write_text(text)
