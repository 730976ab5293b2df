"""A simulated mobile network, for the demo, tests and benchmarks.

Traffic is a function of the seed, the cell count and the hour, so any span can be generated in any
order. The time zone is UTC. Hours are counted from `start`.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array
from busyhour.stream.events import Event
from busyhour.stream.records import Records

DEFAULT_START = 1_743_984_000  # Monday 7 April 2025
HOLIDAY_OFFSET_DAYS = 17  # days after the start
OUTAGE_HOURS = 5
OUTAGE_CELLS = 3
FAULT_PERIOD_HOURS = 43
SILENT_HOURS = 30
DEAD_CELL, DEAD_CELL_NEIGHBOURS = 20, [15, 25]  # one site
DEAD_CELL_HOURS = 8
DAILY_GROWTH_FACTOR = 1.03


class CellKind(IntEnum):
    """The traffic profile of a simulated cell. ODD cells are outliers."""

    BUSINESS = 0
    RESIDENTIAL = 1
    VENUE = 2
    ODD = 3


# A day profile is a baseline plus Gaussian peaks of (hour, width, height).
_DAY_PROFILES = {
    CellKind.BUSINESS: (
        (0.06, [(10.3, 1.9, 0.82), (15.0, 2.3, 0.86)]),
        (0.06, [(13.5, 3.6, 0.16)]),
    ),
    CellKind.RESIDENTIAL: (
        (0.10, [(7.6, 1.2, 0.26), (13.5, 3.0, 0.27), (20.8, 2.3, 0.88)]),
        (0.11, [(11.5, 2.3, 0.42), (16.0, 2.5, 0.42), (21.2, 2.3, 0.80)]),
    ),
    CellKind.VENUE: (
        (0.04, [(12.5, 1.3, 0.14), (18.5, 1.8, 0.33)]),
        (0.05, [(15.5, 2.4, 0.88), (20.0, 1.6, 0.42)]),
    ),
}
_PREFIXES = ("office", "home", "venue", "odd")
_REGIONS = ("North", "East", "South", "West")
_EARLIER_OUTAGE_CYCLE = -3  # in periods of FAULT_PERIOD_HOURS
_SHIFTS = np.linspace(-0.5, 0.5, 9)  # cells of a kind peak at slightly different times
_SLOW_NOISE = ((5, 0.7), (60, 0.6))  # (hours between knots, scale relative to the hourly noise)


class Network:
    """Business, residential and venue cells, with weekends and one holiday.

    Args:
        cells: Number of cells.
        seed: Random seed.
        start: Unix time of hour 0.
        outlier_count: Number of cells with a unique weekly profile.
        incidents: Whether `outage_cells` lose their traffic at `outage_hour`, and `growing_cell`
            exceeds its capacity a day or two later.
        incident_day: Day of the outage, counted from `start`.
        recurring_faults: Whether outages recur at other sites, each preceded by one cell that stops
            reporting. Also adds an outage in the week before `incident_day`, a holiday three days
            after it, and a dead cell whose neighbours take its traffic, an hour after the outage.
    """

    def __init__(
        self,
        cells: int,
        *,
        seed: int = 0,
        start: int = DEFAULT_START,
        outlier_count: int = 0,
        incidents: bool = True,
        incident_day: int = 28,
        recurring_faults: bool = False,
    ) -> None:
        self.seed, self.start, self.incident_day = seed, start, incident_day
        self._recurring_faults = recurring_faults
        rng = np.random.default_rng(seed)
        mix = [
            CellKind.RESIDENTIAL,
            CellKind.BUSINESS,
            CellKind.VENUE,
            CellKind.RESIDENTIAL,
            CellKind.BUSINESS,
        ]
        self.kind = np.array(mix, dtype=np.int8)[np.arange(cells) % len(mix)]
        self.kind[cells - outlier_count :] = CellKind.ODD
        digits = max(4, len(str(cells - 1)))
        self.names = [f"{_PREFIXES[k]}-{i:0{digits}}" for i, k in enumerate(self.kind.tolist())]

        standard_shapes = [
            _build_day_shapes(*_DAY_PROFILES[kind], shift)
            for kind in _DAY_PROFILES
            for shift in _SHIFTS
        ]
        self._shapes = np.stack(
            standard_shapes + [_generate_outlier_shapes(rng) for _ in range(outlier_count)], axis=-1
        )
        shift_indices = rng.integers(len(_SHIFTS), size=cells)
        self._shape_index = self.kind * np.int64(len(_SHIFTS)) + shift_indices
        self._shape_index[cells - outlier_count :] = len(standard_shapes) + np.arange(outlier_count)
        self._size = rng.lognormal(np.log(60), 0.6, cells).astype(np.float32)
        self._noise = rng.uniform(0.035, 0.08, cells).astype(np.float32)
        self.capacity: Float64Array = np.ceil(self._size * (0.95 + rng.gamma(4, 0.24, cells)))

        self.outage_hour = incident_day * 24 + 17
        self.outage_cells = np.arange(3, cells, 5)[: OUTAGE_CELLS if incidents else 0]
        self.growing_cell = 0 if incidents else None
        if incidents:
            self._noise[0] = 0.02
            peak = float(self._size[0] * self._shapes[0, :, self._shape_index[0]].max())
            self.capacity[0] = round(peak * self._compute_growth_factor(24 * incident_day + 36), 1)
        start_date = datetime.fromtimestamp(start, UTC).date()
        self.holiday = start_date + timedelta(days=HOLIDAY_OFFSET_DAYS)
        extra_holidays = [start_date + timedelta(days=incident_day + 3)] if recurring_faults else []
        self._holidays = sorted({self.holiday, *extra_holidays})
        self._get_cached_knot = lru_cache(maxsize=4 * len(_SLOW_NOISE))(self._generate_knot)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def events(self) -> tuple[Event, ...]:
        """The network's calendar, for `ModelSettings.events`."""
        return tuple(
            Event(name="Simulated holiday", start=day, kind="holiday") for day in self._holidays
        )

    @property
    def groups(self) -> dict[str, tuple[str, ...]]:
        """Each cell's site and region. A site has three cells of a kind, which fail together."""
        sites = (cell // 15 * 5 + cell % 5 for cell in range(len(self)))
        return {
            name: (f"site=S{site:03}", f"region={_REGIONS[site // 5 % len(_REGIONS)]}")
            for name, site in zip(self.names, sites, strict=True)
        }

    def to_timestamp(self, hour: int) -> int:
        """Return the Unix time at which `hour` starts."""
        return self.start + hour * 3600

    def to_hour(self, time: float) -> int:
        """Return the hour that contains the Unix time `time`."""
        return int(time - self.start) // 3600

    def generate_traffic(self, first: int, hours: int = 1) -> Float64Array:
        """Return the traffic (hours, cells) of `hours` hours from `first`, to three decimals."""
        values = np.empty((hours, len(self)))
        for row in range(hours):
            values[row] = self._generate_hour(first + row)
        return values.round(3, out=values)

    def generate_records(self, first: int, hours: int = 1) -> Records:
        """Return the reporting cells' records for `hours` hours from `first`, in time order."""
        series: NDArray[np.int32] = np.tile(np.arange(len(self), dtype=np.int32), hours)
        times = np.repeat(
            self.to_timestamp(first) + 3600 * np.arange(hours, dtype=np.int64), len(self)
        )
        values = self.generate_traffic(first, hours)
        if not self._recurring_faults:
            return Records(self.names, series, times, values.ravel())
        sent = np.ones(values.shape, np.bool_)
        for row in range(hours):
            sent[row, self.get_silent_cells(first + row)] = False
        return Records(self.names, series[sent.ravel()], times[sent.ravel()], values[sent])

    def get_silent_cells(self, hour: int) -> list[int]:
        """Return the indices of the cells that send no record in `hour`."""
        cycle, elapsed_hours = divmod(hour - self.outage_hour + 12, FAULT_PERIOD_HOURS)
        cells = range(6, len(self), 5)
        silent = self._recurring_faults and cells and cycle >= 0 and elapsed_hours < SILENT_HOURS
        return [cells[cycle % len(cells)]] if silent else []

    def _get_outage_cells(self, hour: int) -> NDArray[np.int64]:
        cycle, elapsed_hours = divmod(hour - self.outage_hour, FAULT_PERIOD_HOURS)
        if (
            elapsed_hours >= OUTAGE_HOURS
            or (cycle < 0 and cycle != _EARLIER_OUTAGE_CYCLE)
            or (cycle and not self._recurring_faults)
        ):
            return self.outage_cells[:0]
        stride = 5 * OUTAGE_CELLS  # from a site to the next of its kind
        full_site_cells = len(self) // stride * stride or len(self)
        return (self.outage_cells + stride * cycle) % full_site_cells

    def iter_batches(self, first: int, hours: int, size: int = 65_536) -> Iterator[Records]:
        """Yield the records of `hours` hours from `first`, in batches of complete hours.

        A batch has at most `size` records, unless a single hour has more.
        """
        step = max(1, size // len(self))
        for hour in range(first, first + hours, step):
            yield self.generate_records(hour, min(step, first + hours - hour))

    def _generate_hour(self, hour: int) -> Float32Array:
        timestamp = datetime.fromtimestamp(self.to_timestamp(hour), UTC)
        day_off = timestamp.weekday() >= 5 or timestamp.date() in self._holidays
        rng = np.random.default_rng([self.seed, 1, hour])
        noise = rng.standard_normal(len(self), dtype=np.float32)
        bursts = rng.integers(len(self), size=rng.binomial(len(self), 0.01))
        noise[bursts] += rng.exponential(1.5, len(bursts)).astype(np.float32)
        for spacing, size in _SLOW_NOISE:
            knot, offset = divmod(hour, spacing)
            angle = offset / spacing * np.pi / 2
            noise += float(size * np.cos(angle)) * self._get_cached_knot(spacing, knot)
            noise += float(size * np.sin(angle)) * self._get_cached_knot(spacing, knot + 1)
        shape = self._shapes[int(day_off), timestamp.hour]
        # A low-traffic hour has few users, so its relative noise is higher.
        noise *= self._noise * (shape**-0.25)[self._shape_index]
        values: Float32Array = shape[self._shape_index] * self._size * np.exp(noise)
        values[self._get_outage_cells(hour)] = 0
        has_dead_cell = self._recurring_faults and len(self) > max(DEAD_CELL_NEIGHBOURS)
        if has_dead_cell and 0 < hour - self.outage_hour <= DEAD_CELL_HOURS:
            values[DEAD_CELL_NEIGHBOURS] += values[DEAD_CELL] / len(DEAD_CELL_NEIGHBOURS)
            values[DEAD_CELL] = 0
        if self.growing_cell is not None:
            values[self.growing_cell] *= self._compute_growth_factor(hour)
        return values

    def _compute_growth_factor(self, hour: int) -> float:
        """Return the growth at `hour`: exponential from 12 days before the incident to 7 after."""
        return float(DAILY_GROWTH_FACTOR ** min(max(hour / 24 - self.incident_day + 12, 0), 19))

    def _generate_knot(self, spacing: int, knot: int) -> Float32Array:
        rng = np.random.default_rng([self.seed, spacing, knot])
        shared_noise = 0.3 * rng.standard_normal()
        return rng.standard_normal(len(self), dtype=np.float32) + np.float32(shared_noise)


_DayProfile = tuple[float, list[tuple[float, float, float]]]


def _build_day_shapes(workday: _DayProfile, day_off: _DayProfile, shift: float) -> Float32Array:
    """Return the profiles (2, 24) of a working day and a day off, normalised to a peak of 1."""
    days = np.empty((2, 24))
    for row, (floor, peaks) in enumerate((workday, day_off)):
        days[row] = floor
        for peak, width, height in peaks:
            distance = (np.arange(24) - peak - shift + 12) % 24 - 12
            days[row] += height * np.exp(-0.5 * (distance / width) ** 2)
    return np.asarray(days / days.max(), dtype=np.float32)


def _generate_outlier_shapes(rng: np.random.Generator) -> Float32Array:
    """Return random profiles with one peak between 00:00 and 06:00 and one at any time."""

    def generate_profile() -> _DayProfile:
        night = (rng.uniform(0, 6), rng.uniform(0.7, 2), rng.uniform(0.5, 1))
        return 0.05, [night, (rng.uniform(0, 24), rng.uniform(0.7, 2), rng.uniform(0.2, 1))]

    return _build_day_shapes(generate_profile(), generate_profile(), 0)
