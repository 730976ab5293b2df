"""Plotly charts in the reports' style, from plain dictionaries."""

from collections.abc import Iterable
from html import escape
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from plotly.colors import hex_to_rgb
from plotly.io.json import to_json_plotly

from busyhour.reports.text import Html

Trace = dict[str, Any]
Figure = dict[str, Any]
TRAFFIC_AXIS = {"rangemode": "tozero", "hoverformat": ".4~g", "exponentformat": "SI"}

TEXT_COLOUR, GREY, GRID_COLOUR = "#1c2430", "#8a94a3", "#dfe3ea"
_COLOURS = (
    *("#2563c9", "#e07b1a", "#1a9a6c", "#c9406a", "#7d56c2", "#9a6a35"),
    *("#1aa3bd", "#8f9a12", "#d95fb8", "#47566e", "#e0b01a", "#a82828"),
)


def get_colour(index: int) -> str:
    """Return the palette colour at `index`, wrapping around."""
    return _COLOURS[index % len(_COLOURS)]


def escape_labels(texts: Iterable[str]) -> list[str]:
    """Escape `texts`, so that Plotly does not interpret tags in them as markup."""
    return [escape(text, quote=False) for text in texts]


def build_line(
    x: Any, y: ArrayLike, name: str, colour: str, *, markers: bool = False, **style: Any
) -> Trace:
    """Return a line trace.

    Args:
        x: Horizontal coordinates.
        y: Vertical coordinates.
        name: Legend label.
        colour: Line colour.
        markers: Whether to mark each point.
        **style: Additional Plotly line properties.
    """
    return {
        "x": x,
        "y": np.asarray(y, np.float32),
        "name": name,
        "mode": "lines+markers" if markers else "lines",
        "line": {"color": colour, "width": 1.8, **style},
    }


def build_band(x: Any, lower: ArrayLike, upper: ArrayLike, name: str, colour: str) -> list[Trace]:
    """Return filled traces between two curves, one per run of non-NaN values.

    Args:
        x: Horizontal coordinates.
        lower: Lower curve.
        upper: Upper curve.
        name: Legend label.
        colour: Fill colour, in hexadecimal notation.
    """
    x, lower, upper = np.asarray(x), np.asarray(lower, np.float32), np.asarray(upper, np.float32)
    (known,) = np.nonzero(~np.isnan(lower))
    runs = np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)
    return [
        {
            "x": np.r_[x[run], x[run[::-1]]].tolist(),
            "y": np.r_[lower[run], upper[run[::-1]]],
            "name": name,
            "mode": "none",
            "fill": "toself",
            "fillcolor": "rgba({}, {}, {}, 0.17)".format(*hex_to_rgb(colour)),
            "hoverinfo": "skip",
            "legendgroup": name,
            "showlegend": run is runs[0],
        }
        for run in runs
    ]


def build_reference_line(
    axis: Literal["x", "y"], value: Any, colour: str = GREY, dash: str = "dot"
) -> Trace:
    """Return a shape that spans the plot at `value` on `axis`, with `colour` and `dash` style."""
    other = "y" if axis == "x" else "x"
    extent = {f"{other}ref": "paper", f"{other}0": 0, f"{other}1": 1}
    style = {"color": colour, "dash": dash, "width": 1.5}
    return {"type": "line", "line": style, f"{axis}0": value, f"{axis}1": value, **extent}


def build_figure(
    traces: list[Trace], x: dict[str, Any], y: dict[str, Any], *, height: int = 280, **layout: Any
) -> Figure:
    """Return a Plotly figure as a dictionary.

    Args:
        traces: The figure's data.
        x: Plotly properties of the horizontal axis, with `title` as a string.
        y: The same for the vertical axis.
        height: Height in pixels.
        **layout: Overrides of the default layout.
    """
    axes = {
        name: {"gridcolor": GRID_COLOUR, "zerolinecolor": GRID_COLOUR, "automargin": True, **axis}
        | {"title": {"text": axis.get("title", ""), "standoff": 8}}
        for name, axis in (("xaxis", x), ("yaxis", y))
    }
    style = {
        "height": height,
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": TEXT_COLOUR},
        "margin": {"l": 40, "r": 15, "t": 28, "b": 30},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "x unified",
        "hoverlabel": {"namelength": -1, "bgcolor": "white"},
    }
    return {"data": traces, "layout": style | axes | layout}


def render_chart(
    caption: str, traces: list[Trace], x: dict[str, Any], y: dict[str, Any], **layout: Any
) -> Html:
    """Return a figure element with `caption`, for page.js to draw.

    `traces`, `x`, `y` and `layout` are passed to `build_figure`. Plotly's JSON encoder escapes any
    text that could close the script element.
    """
    transparent: dict[str, Any] = dict.fromkeys(
        ("paper_bgcolor", "plot_bgcolor"), "rgba(0, 0, 0, 0)"
    )
    figure_json = to_json_plotly(build_figure(traces, x, y, **transparent | layout))
    return Html(
        f"<figure><figcaption>{escape(caption)}</figcaption><div class=plot></div>"
        f"<script type=application/json>{figure_json}</script></figure>"
    )
