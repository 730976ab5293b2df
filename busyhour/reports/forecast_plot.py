"""One series' recent traffic and its forecast, as a Plotly figure."""

import numpy as np
from plotly.graph_objects import Figure

from busyhour.consumers.sources.traffic import to_local_times
from busyhour.reports.charts import (
    TEXT_COLOUR,
    TRAFFIC_AXIS,
    build_band,
    build_figure,
    build_line,
    escape_labels,
    get_colour,
)
from busyhour.stream.records import Forecasts
from busyhour.stream.sharding.shard_set import ShardSet
from busyhour.stream.time.hours import HISTORY_HOURS, SECONDS_PER_HOUR


def plot_forecast(shard: ShardSet, forecasts: Forecasts, level: float, hours: int) -> Figure:
    """Return a figure of one series' recent traffic and its forecast.

    Args:
        shard: Holds the series' history.
        forecasts: Exactly one forecast.
        level: Coverage of the band in percent, for the legend.
        hours: Maximum number of past hours to show.
    """
    name, zone = forecasts.names[forecasts.series[0]], shard.settings.timezone
    past = forecasts.origin[0] + SECONDS_PER_HOUR * np.arange(1 - min(hours, HISTORY_HOURS), 1)
    future = forecasts.origin[0] + SECONDS_PER_HOUR * np.arange(1, forecasts.forecast.shape[1] + 1)
    traffic = shard.get_traffic(past)[:, shard.names.index(name)]
    known = np.logical_or.accumulate(~np.isnan(traffic))
    past_labels, future_labels = (
        to_local_times(times, zone).dt.strftime("%F %R").to_list()
        for times in (past[known], future)
    )
    traces = [
        build_line(
            past_labels,
            traffic[known],
            "traffic",
            TEXT_COLOUR,
            markers=len(past_labels) < 3,
            width=1.2,
        ),
        build_line(
            future_labels,
            forecasts.forecast[0],
            "forecast",
            get_colour(0),
            markers=len(future_labels) < 3,
        ),
        *build_band(
            future_labels, forecasts.lower[0], forecasts.upper[0], f"{level:g}% band", get_colour(0)
        ),
    ]
    x = {"type": "date", "title": zone, "hoverformat": "%a %d %b %H:%M"}
    title = {"text": escape_labels([name])[0], "x": 0, "xref": "paper"}
    margin = {"l": 40, "r": 15, "t": 80, "b": 30}
    return Figure(
        build_figure(
            traces, x, TRAFFIC_AXIS, height=380, title=title, margin=margin, template="none"
        )
    )
