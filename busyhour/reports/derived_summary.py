"""Tables of a backtest's scores for means, peaks, totals and overload probabilities."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.analysis.backtest import Backtest
from busyhour.analysis.derived_scores import (
    ABOVE,
    CASES,
    ERROR,
    INSIDE,
    PROBABILITY_BINS,
    SIGNED_ERROR,
    SUM_COLUMNS,
    TRAFFIC,
)
from busyhour.reports.text import Table, format_number
from busyhour.stream.results.groups import NETWORK_GROUP

_DERIVED_NOTE = (
    "Means and totals should have no bias. The peak is the median of the highest of the next 24 "
    "hours, so the real one should be higher on half of the days."
)
_CALIBRATION_NOTE = (
    "In each row, the share of days that were overloaded should be near the mean chance."
)


def iter_derived_tables(backtest: Backtest) -> Iterator[tuple[str, str, Table]]:
    """Yield the title, note and table of each score of `backtest`, with rows per measure."""
    scores, model = backtest.derived_scores, backtest.model
    sums: dict[tuple[str, str], Float64Array] = defaultdict(lambda: np.zeros(len(SUM_COLUMNS)))
    measures = np.array([model.split_id(name)[1] for name in backtest.names])
    for measure in np.unique(measures).tolist():
        mask = (measures == measure) & (backtest.cases.weight > 0)
        sums[measure, "hourly mean"] = scores.means[mask].sum(axis=0)
        sums[measure, "next day's peak"] = scores.peaks[mask].sum(axis=0)
    for name, error_sums in zip(scores.grouping.names, scores.totals, strict=True):
        group, measure = model.split_id(name)
        level = group.partition("=")[0]
        quantity = "network total" if group == NETWORK_GROUP else f"totals by {level}"
        sums[measure, quantity] += error_sums
    rows = [
        [f"{quantity} of {measure}" if measure else quantity, *_format_metrics(error_sums)]
        for (measure, quantity), error_sums in sorted(sums.items(), key=lambda item: item[0][0])
        if error_sums[CASES]
    ]
    header = ["answer", "cases", "WAPE", "bias", "real is higher", f"in {model.level:g}% band"]
    yield "Means, peaks and totals", _DERIVED_NOTE, Table(header, rows)

    rows = [
        [
            f"{n / PROBABILITY_BINS:.0%} to {(n + 1) / PROBABILITY_BINS:.0%}",
            f"{cases:,.0f}",
            f"{probability_sum / cases:.1%}",
            f"{overload_count / cases:.1%}",
        ]
        for n, (cases, probability_sum, overload_count) in enumerate(scores.calibration.T)
        if cases
    ]
    if rows:
        header = ["chance", "cases", "mean chance", "overloaded"]
        yield "The chance of overload", _CALIBRATION_NOTE, Table(header, rows)


def _format_metrics(sums: Float64Array) -> list[str]:
    cases, traffic = sums[CASES], sums[TRAFFIC] or np.nan
    return [
        f"{cases:,.0f}",
        format_number(sums[ERROR] / traffic, ".1%"),
        format_number(sums[SIGNED_ERROR] / traffic, "+z.1%"),
        f"{sums[ABOVE] / cases:.1%}",
        f"{sums[INSIDE] / cases:.1%}",
    ]
