"""Conversion of the results in 3GPP measurement files to tables of records."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from busyhour.consumers.schema.ids import build_series_id
from busyhour.consumers.sources.formats.measurements import MeasurementParser, Result
from busyhour.consumers.sources.formats.names import MEASURE_COLUMN, format_list, normalize_name
from busyhour.consumers.sources.formats.table import Table
from busyhour.consumers.sources.layout.columns import Layout
from busyhour.consumers.sources.layout.extraction import Extraction
from busyhour.consumers.sources.layout.steps import copy_with_step, to_interval_minutes
from busyhour.consumers.sources.read_report import ReadReport, SkipReason, format_interval
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.measures import append_measure
from busyhour.stream.settings import ModelSettings

_RESULTS_PER_BATCH = 50_000


class CounterFiles:
    """Buffers the results of many measurement files, and extracts them in batches.

    Args:
        extraction: Receives the records.
        report: Receives the rejections and the source description.
        files: `value_column` names counters; `id_column` names object classes, such as NRCellDU.
    """

    def __init__(self, extraction: Extraction, report: ReadReport, files: FileSettings) -> None:
        self._extraction, self._report = extraction, report
        self._classes, self._times_are_ends = files.id_column, files.first_hour == 1
        arguments = files.value_column or extraction.measures.feed_measures
        parts = (argument.rpartition("=") for argument in arguments)
        self._names = {counter: name for name, _, counter in parts}
        self._parser = MeasurementParser([*self._names])
        self._results: list[Result] = []
        self._periods: set[int] = set()
        self._measures: dict[str, str] = {}
        self._get_cached_id = cache(self._build_id)
        self.file_count = 0

    def add_file(self, path: Path) -> None:
        """Parse the measurement file at `path`, flushing the buffer whenever it is full."""
        self.file_count += 1
        for results in self._parser.iter_results(path):
            self._results += results
            if len(self._results) >= _RESULTS_PER_BATCH:
                self.flush()

    def flush(self) -> None:
        """Add the buffered results to the extraction."""
        results, self._results = self._results, []
        if not (rows := list(self._iter_rows(results))):
            return
        has_multiple_measures = len(self._names) > 1
        value = "value" if has_multiple_measures else rows[0][2]
        frame = pl.DataFrame(
            rows, dict.fromkeys(("start", "id", MEASURE_COLUMN, "result"), pl.String), orient="row"
        )
        layout = Layout(["id"], ["start"], None, ["result"], "series", {"result": value})
        layout = replace(layout, measure=MEASURE_COLUMN) if has_multiple_measures else layout
        self._extraction.add_table(Table(frame.lazy(), frame.columns), layout, "", "point")

    def _iter_rows(self, results: Sequence[Result]) -> Iterator[tuple[str, str | None, str, str]]:
        for name, start, seconds, counter, text, suspect in results:
            if suspect:
                self._report.add_skipped(SkipReason.SUSPECT, 1, f"{name[-100:]} at {start}")
                continue
            self._periods.add(seconds)
            yield start, *self._get_cached_id(name, counter), text

    def _build_id(self, name: str, counter: str) -> tuple[str | None, str]:
        """Return the series id and the measure of `counter` on the object `name`."""
        requested = self._parser.counters[counter] or counter
        measure = self._measures.setdefault(requested, self._names.get(requested) or counter)
        parts = {
            normalize_name(kind): identifier
            for kind, _, identifier in (part.partition("=") for part in name.split(","))
        }
        identifier = build_series_id(
            [parts.get(normalize_name(class_name), "") for class_name in self._classes] or [name]
        )
        if not identifier and self._classes:
            raise InputError(
                t"{name!r:.300} has no {format_list(self._classes)}: "
                t"set {Setting('id_column')} to classes that every object's name has"
            )
        if identifier and len(self._names) > 1:
            identifier = append_measure(identifier, measure)
        return identifier, measure

    def finalize_settings(self, model: ModelSettings) -> ModelSettings:
        """Flush, and return `model` with the files' granularity period as its interval."""
        if self._times_are_ends:
            raise InputError(
                t"a measurement file states each period: omit {Setting('first_hour', 1)}"
            )
        self._parser.check_requested_counters()
        self.flush()
        self._report.sources.append(
            f"{self.file_count:,} measurement file{'s' * (self.file_count > 1)}: series from "
            f"{format_list(self._classes) or 'the names of the objects'}; "
            f"traffic from {format_list([*self._measures.values()])}"
        )
        is_set = "interval_minutes" in model.model_fields_set
        periods = " and ".join(map(format_interval, sorted(self._periods)[:3]))
        if len(self._periods) > 1:
            raise InputError(f"the counters are sampled {periods}: use one run for each period")
        seconds = next(iter(self._periods), 0)
        if not 0 < seconds <= 3600 or seconds == model.interval_seconds:
            return model
        if (
            is_set or self._extraction.measures.is_history
        ) and not seconds % model.interval_seconds:
            return model
        if is_set:
            raise InputError(
                t"the counters are sampled {periods}: set "
                t"{Setting('interval_minutes', to_interval_minutes(seconds))}"
            )
        return copy_with_step(model, seconds)
