"""How a plan treats each type of measure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, get_args

import numpy as np

from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.stream.measures import MeasureType
from busyhour.stream.planning.robust import FloatArray, compute_median
from busyhour.stream.settings import ModelSettings

TRAFFIC_TYPES: tuple[MeasureType, ...] = ("volume", "rate", "utilisation")
_RATIO_MAXIMA = (1.0, 100.0)
_MIN_DIVISOR = 1e-12


@dataclass(frozen=True)
class PlannedMeasure:
    """One measure of a plan. `maximum` is infinite for an unbounded one."""

    name: str
    measure_type: MeasureType
    maximum: float

    @classmethod
    def from_loads(cls, name: str, model: ModelSettings, loads: FloatArray) -> Self:
        """Resolve the measure `name` of `model`.

        A `quality` measure without a maximum is a success ratio if its `loads` (series, weeks)
        lie just below 1 or 100.
        """
        measure = model.resolve_measure(name)
        maximum = measure.maximum or np.inf
        if measure.measure_type == "quality" and not measure.maximum and loads.size:
            median, highest = compute_median(loads.ravel()), np.fmax.reduce(loads, None)
            matches = (top for top in _RATIO_MAXIMA if 0.9 * top <= median <= highest <= 1.01 * top)
            maximum = next(matches, np.inf)
        return cls(name, measure.measure_type or "volume", maximum)

    @property
    def is_traffic(self) -> bool:
        """Whether the measure is traffic, whose limit is a capacity."""
        return self.measure_type in TRAFFIC_TYPES

    @property
    def is_additive(self) -> bool:
        """Whether a group's load is the sum of its members' loads, rather than their mean."""
        return self.measure_type in ("volume", "rate")

    @property
    def has_floor(self) -> bool:
        """Whether low values are the bad ones."""
        return self.measure_type == "quality"

    def to_demand(self, loads: FloatArray) -> FloatArray:
        """Convert `loads` to the scale of projections, on which higher is worse.

        A success ratio becomes its failures, and a throughput its reciprocal.
        """
        if not self.has_floor:
            return loads
        if self.maximum < np.inf:
            return np.asarray((self.maximum - loads).clip(0))
        return np.asarray(1 / loads.clip(_MIN_DIVISOR))

    def from_demand(self, demand: FloatArray) -> FloatArray:
        """Convert `demand` back to loads, which are at most the maximum."""
        return np.asarray(np.minimum(self.to_demand(demand), self.maximum))


def find_measure_rows(names: Sequence[str], model: ModelSettings) -> dict[str, Int64Array]:
    """Return the indices of the series `names` for each measure of `model` that has any.

    The measures are sorted by type, with traffic first, and then by name.
    """
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        rows.setdefault(model.split_id(name)[1], []).append(row)
    types = get_args(MeasureType)
    order = sorted((types.index(model.resolve_measure(name).measure_type), name) for name in rows)
    return {measure: np.array(rows[measure]) for _, measure in order}


def find_busy_hour_sources(names: Sequence[str], model: ModelSettings) -> dict[int, int]:
    """Map the index of each `quality` series in `names` to that of its cell's traffic series.

    A series whose cell has no traffic measure in `model` maps to its own index.
    """
    types = {name: model.resolve_measure(name).measure_type for name in ("", *model.measures)}
    if "quality" not in types.values():
        return {}
    sources, traffic_rows = {}, dict[str, int]()
    for measure, rows in find_measure_rows(names, model).items():
        for row in rows.tolist():
            cell = model.split_id(names[row])[0]
            if types[measure] in TRAFFIC_TYPES:
                traffic_rows.setdefault(cell, row)
            elif types[measure] == "quality":
                sources[row] = traffic_rows.get(cell, row)
    return sources
