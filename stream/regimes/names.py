"""Human-readable regime names, such as "daytime peak, quiet weekends"."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.stream.series.descriptor import SHAPE_FEATURES

_PERIODS = ["night"] * 6 + ["morning"] * 4 + ["daytime"] * 7 + ["evening"] * 7
_MAX_FLAT_PEAK_RATIO = 1.2  # a day with a lower peak-to-mean ratio is labelled flat
_COMPARATIVE_LABELS = {
    "noise": ("steadier", "noisier"),
    "night against noon": ("less at night", "more at night"),
    "morning against evening": ("later", "earlier"),
    "weekend load": ("less at weekends", "more at weekends"),
}


def build_regime_names(
    weeks: Float64Array, centres: Float64Array, sizes: Float64Array
) -> list[str]:
    """Return a unique name for each regime.

    The largest regime of each shape is named after it. The others append how they differ from it.

    Args:
        weeks: Typical traffic, of shape (regimes, 7, 24).
        centres: Standardised `SHAPE_FEATURES`, of shape (regimes, features).
        sizes: The number of series in each regime.
    """
    names: dict[int, str] = {}
    largest_by_shape: dict[str, int] = {}
    for regime in np.argsort(-sizes, kind="stable").tolist():
        shape = _describe_shape(weeks[regime])
        differences = centres[regime] - centres[largest_by_shape.setdefault(shape, regime)]
        names[regime] = next(
            name for name in _iter_name_candidates(shape, differences) if name not in names.values()
        )
    return [names[regime] for regime in range(len(names))]


def _describe_shape(week: Float64Array) -> str:
    day = week[:5].mean(axis=0)
    is_flat = day.max() < _MAX_FLAT_PEAK_RATIO * day.mean()
    peak = "flat" if is_flat else f"{_PERIODS[day.argmax()]} peak"
    weekend_ratio = week[5:].mean() / day.mean()
    if weekend_ratio < 0.8:
        return f"{peak}, quiet weekends"
    if weekend_ratio > 1.2:
        return f"{peak}, busy weekends"
    return peak


def _iter_name_candidates(shape: str, differences: Float64Array) -> Iterator[str]:
    yield shape
    first, second = (
        _COMPARATIVE_LABELS[SHAPE_FEATURES[index]][int(differences[index] > 0)]
        for index in np.argsort(-abs(differences))[:2].tolist()
    )
    yield f"{shape}, {first}"
    yield f"{shape}, {first} and {second}"
    yield from (f"{shape}, {first} ({number})" for number in count(2))
