"""Collects pages of Prometheus's samples into the validated, sorted records of a `Traffic`."""

from array import array
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.consumers.sources.layout.rows import iter_chunk_slices
from busyhour.consumers.sources.read_report import ReadReport, SkipReason
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.records import MAX_VALUE
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import SECONDS_PER_HOUR

_MAX_REPEATED_FRACTION = 0.25
_MIN_DAY_SECONDS = 23 * SECONDS_PER_HOUR  # when daylight saving time starts


class Page(NamedTuple):
    """One query's samples in a range of time, ordered by label set."""

    names: list[str]
    """The series id of each label set. Label sets may share one."""
    counts: Int64Array
    """The number of samples of each label set."""
    times: Int64Array
    values: Float64Array


class RecordBuffer:
    """Holds 20 bytes for each record, and counts rejections and records in `report`."""

    def __init__(self, report: ReadReport) -> None:
        self.report = report
        self._codes: dict[str, int] = {}
        # These grow in place, whereas a final concatenation would double the peak memory.
        self._series, self._times, self._values = array("i"), array("q"), array("d")

    def __len__(self) -> int:
        return len(self._times)

    @property
    def series_count(self) -> int:
        """The number of series that have a record."""
        return len(self._codes)

    def add_pages(self, pages: list[Page]) -> None:
        """Append the valid records of `pages`, whose one range of time follows all earlier ones."""
        names = sorted({name for page in pages for name in page.names})
        ranks = {name: rank for rank, name in enumerate(names)}
        series = np.concatenate(
            [np.array([ranks[name] for name in p.names], np.int32).repeat(p.counts) for p in pages]
        )
        times = np.concatenate([page.times for page in pages])
        values = np.concatenate([page.values for page in pages])
        is_valid = (values >= 0) & (values <= MAX_VALUE)
        self._report_skipped(SkipReason.BAD_VALUE, series[~is_valid & ~np.isnan(values)], names)
        rows = np.lexsort((series, times))
        rows = rows[is_valid[rows]]
        is_replaced = np.zeros(len(rows), bool)
        is_replaced[:-1] = (np.diff(series[rows]) == 0) & (np.diff(times[rows]) == 0)
        self._report_skipped(SkipReason.REPLACED, series[rows[is_replaced]], names)
        rows = rows[~is_replaced]
        codes = np.zeros(len(names), np.int32)
        for rank in np.flatnonzero(np.bincount(series[rows])).tolist():
            codes[rank] = self._codes.setdefault(names[rank], len(self._codes))
        self._series.frombytes(codes[series[rows]].tobytes())
        self._times.frombytes(times[rows].tobytes())
        self._values.frombytes(values[rows].tobytes())

    def _report_skipped(
        self, reason: SkipReason, series: NDArray[np.int32], names: list[str]
    ) -> None:
        if len(series):
            self.report.add_skipped(reason, len(series), names[series[0]])

    def has_daily_times(self) -> bool:
        """Return whether the records have several times, each about a day or more apart."""
        times = np.frombuffer(self._times, np.int64)
        gaps = (np.diff(times[chunk]) for chunk in iter_chunk_slices(len(times)))
        return bool(times[-1] > times[0]) and not any(
            ((gap > 0) & (gap < _MIN_DAY_SECONDS)).any() for gap in gaps
        )

    def build_traffic(self, model: ModelSettings) -> Traffic:
        """Return the records, with the settings `model`. The buffer is consumed."""
        report, names = self.report, sorted(self._codes)
        # After a label outside the id changes, both label sets have values for a short time.
        replaced_count = report.skipped_counts[SkipReason.REPLACED]
        if replaced_count > _MAX_REPEATED_FRACTION * (len(self) + replaced_count):
            name = report.examples[SkipReason.REPLACED]
            raise InputError(t"several series have the id {name!r}: add {Setting('id_column')}")
        series, times = np.frombuffer(self._series, np.int32), np.frombuffer(self._times, np.int64)
        ranks = np.argsort([self._codes[name] for name in names]).astype(np.int32)
        starts, ends = np.full(len(names), times[-1]), np.full(len(names), times[0])
        for chunk in iter_chunk_slices(len(times)):
            series[chunk] = ranks[series[chunk]]
            np.minimum.at(starts, series[chunk], times[chunk])
            np.maximum.at(ends, series[chunk], times[chunk])
        report.record_count, report.series_count = len(times), len(names)
        report.first_time, report.last_time = int(times[0]), int(times[-1])
        spans = (ends - starts) // round(60 * report.interval_minutes) + 1
        report.missing_count = int(spans.sum()) - len(times)
        return Traffic(names, series, times, np.frombuffer(self._values), None, report, model)
