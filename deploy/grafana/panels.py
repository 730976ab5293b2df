"""Builders for the dashboards' panels and variables."""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus
from grafana_foundation_sdk.builders import stat as stats
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.builders import timeseries as series
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = model.DataSourceRef("prometheus", "${datasource}")
Panel = series.Panel | stats.Panel | bargauge.Panel | tables.Panel
type AnyPanel = series.Panel | stats.Panel | bargauge.Panel | tables.Panel

# The time of Prometheus's last scrape before the end of the range. That end may be in the future,
# and Grafana has no variable for the current time.
# A panel's time override fails on an absolute range.
_SCRAPE_TIME_QUERY = (
    'timestamp(up{job=~"(?i).*busyhour.*"}) or timestamp(busyhour_process_start_time_seconds)'
)
_CURRENT_TIME_QUERY = (
    f"scalar(ceil(max({_SCRAPE_TIME_QUERY})"
    f" or max(max_over_time(({_SCRAPE_TIME_QUERY})[30d:4m])) or vector(time())))"
)


def build_dashboard(uid: str, title: str) -> dashboard.Dashboard:
    """Build an empty dashboard with the shared links and variables, named by `uid` and `title`."""
    dashboard_links = dashboard.DashboardLink("Busyhour").type(model.DashboardLinkType.DASHBOARDS)
    return (
        dashboard.Dashboard(f"Busyhour / {title}")
        .uid(f"busyhour-{uid}")
        .tags(["busyhour"])
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(dashboard_links.tags(["busyhour"]))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Source").type("prometheus")
        )
        .with_variable(
            dashboard.QueryVariable("present")
            .datasource(SOURCE)
            .query(f"query_result({_CURRENT_TIME_QUERY})")
            .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .hide(model.VariableHide.HIDE_VARIABLE)
        )
    )


def build_variable(name: str, selector: str) -> dashboard.QueryVariable:
    """Build a variable over the values of the label `name` in the series matching `selector`."""
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({selector}, {name})")
        .refresh(model.VariableRefresh.ON_DASHBOARD_LOAD)  # other modes drop a custom value
        .sort(model.VariableSort.NATURAL_ASC)
    )


def build_overrides(**settings: object) -> list[model.DynamicConfigValue]:
    """Convert `settings` to override properties. `custom_x` becomes Grafana's `custom.x`."""
    return [model.DynamicConfigValue(key.replace("_", "."), v) for key, v in settings.items()]


def make_fixed_colour(colour: str) -> dict[str, str]:
    """Return the field configuration for the constant colour `colour`."""
    return {"mode": "fixed", "fixedColor": colour}


def build_graph(
    title: str, queries: dict[str, str], unit: str = "short", span: int = 12, description: str = ""
) -> series.Panel:
    """Build a time series panel.

    Args:
        title: The panel's title.
        queries: PromQL expressions, keyed by legend.
        unit: The Grafana unit of the values.
        span: The width in grid columns, out of 24.
        description: The panel's help text.
    """
    range_queries = [query.range() for query in _build_queries(queries)]
    return (
        _configure_panel(series.Panel(), title, range_queries, description)
        .unit(unit)
        .span(span)
        .height(8)
        .axis_soft_min(0)
        .show_points(options.VisibilityMode.NEVER)
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    )


def build_hourly_graph(
    title: str, queries: dict[str, str], span: int = 12, description: str = ""
) -> series.Panel:
    """Build a panel of the viewer's remote-read series, which have one sample per hour.

    `title`, `queries`, `span` and `description` are as in `build_graph`.
    """
    # With [1h], Prometheus 2 would repeat the last sample an hour later.
    last_value_queries = {
        legend: f"last_over_time({selector}[59m])" for legend, selector in queries.items()
    }
    return (
        build_graph(title, last_value_queries, span=span, description=description)
        .interval("1h")
        .line_width(2)
    )


def build_stat(
    title: str,
    expression: str,
    unit: str = "short",
    span: int = 4,
    warn: tuple[float, str] | None = None,
) -> stats.Panel:
    """Build a single-value panel.

    Args:
        title: The panel's title.
        expression: The PromQL expression.
        unit: The Grafana unit of the value.
        span: The width in grid columns, out of 24.
        warn: A threshold, and the colour of values at or above it.
    """
    steps = [model.Threshold(None, "text"), *([model.Threshold(*warn)] if warn else [])]
    return (
        _configure_instant_panel(stats.Panel(), title, _build_queries({title: expression}))
        .unit(unit)
        .span(span)
        .height(4)
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def build_bar_gauge(
    title: str, legend: str, expression: str, unit: str = "short"
) -> bargauge.Panel:
    """Build a panel named `title` with a bar per series of `expression`.

    Bars are labelled by the template `legend`, and their values are in `unit`.
    """
    return (
        _configure_instant_panel(bargauge.Panel(), title, _build_queries({legend: expression}))
        .unit(unit)
        .span(12)
        .height(12)
        .min(0)
        .orientation(options.VizOrientation.HORIZONTAL)
        .display_mode(options.BarGaugeDisplayMode.BASIC)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("blue"))
    )


def build_cell_table(title: str, columns: dict[str, tuple[str, str]]) -> tables.Panel:
    """Build a table named `title` with a row per series that links to its forecast.

    `columns` maps each heading to a PromQL expression and a unit.
    """
    url = "/d/busyhour-network?var-series=${__value.raw:percentencode}&${datasource:queryparam}"
    return (
        _build_table(title, columns, {"series": "Cell"}, sort_column_count=1)
        .span(8)
        .override_by_name(
            "Cell", build_overrides(links=[{"title": "Show its forecast", "url": url}])
        )
    )


def build_incident_table(title: str, columns: dict[str, tuple[str, str]]) -> tables.Panel:
    """Build a table named `title` with a row per incident, sorted by all `columns` in turn.

    `columns` are as in `build_cell_table`.
    """
    headings = {label: label.capitalize() for label in ("incident", "scope", "severity")}
    return _build_table(title, columns, headings, len(columns)).span(24)


def _build_table(
    title: str,
    columns: dict[str, tuple[str, str]],
    label_headings: dict[str, str],
    sort_column_count: int,
) -> tables.Panel:
    queries = _build_queries({heading: expression for heading, (expression, _) in columns.items()})
    values = ["Value"] if len(columns) == 1 else [f"Value #{c}" for c in ascii_uppercase]
    renames = label_headings | dict(zip(values, columns, strict=False))
    organize_options = {"excludeByName": {"Time": True}, "renameByName": renames}
    table_queries = [query.format(PromQueryFormat.TABLE) for query in queries]
    sort_fields = [common.TableSortByFieldState().display_name(name).desc(True) for name in columns]
    panel = (
        _configure_instant_panel(tables.Panel(), title, table_queries)
        .height(9)
        .no_value("None")
        .with_transformation(model.DataTransformerConfig("merge", options={}))
        .with_transformation(model.DataTransformerConfig("organize", options=organize_options))
        .sort_by([*sort_fields[:sort_column_count]])
    )
    for heading, (_, unit) in columns.items():
        panel.override_by_name(heading, build_overrides(unit=unit))
    return panel


def _build_queries(queries: dict[str, str]) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().ref_id(letter).legend_format(legend).expr(expression)
        for letter, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False)
    ]


def _configure_panel[P: AnyPanel](
    panel: P, title: str, queries: list[prometheus.Dataquery], description: str = ""
) -> P:
    return panel.title(title).description(description).datasource(SOURCE).targets([*queries])


def _configure_instant_panel[P: AnyPanel](
    panel: P, title: str, queries: list[prometheus.Dataquery]
) -> P:
    for query in queries:
        query.instant().expr(f"last_over_time(({query.build().expr})[1s:1s] @ $present)")
    return _configure_panel(panel, title, queries)
