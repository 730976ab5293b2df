"""The source that reads a Prometheus query: its history once, or its new steps repeatedly."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from busyhour.consumers.schema.times import parse_time_setting
from busyhour.consumers.sources.changes import apply_changes
from busyhour.consumers.sources.interface import SourceUnavailable
from busyhour.consumers.sources.layout.steps import copy_with_step
from busyhour.consumers.sources.prometheus import labels as label_tables
from busyhour.consumers.sources.prometheus.client import Labels, PrometheusClient, QueryTooLarge
from busyhour.consumers.sources.prometheus.queries import (
    DEFAULT_STEP_SECONDS,
    TrafficQuery,
    count_series,
    enclose_expression,
    infer_step,
)
from busyhour.consumers.sources.prometheus.records import Page, RecordBuffer
from busyhour.consumers.sources.prometheus.settings import PrometheusSettings, parse_queries
from busyhour.consumers.sources.read_report import ReadReport
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.alarms.tuning import MIN_EARLY_AGE
from busyhour.stream.errors import InputError, Message, Setting
from busyhour.stream.measures import UNNAMED_MEASURE, append_measure
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import HOURS_PER_DAY, SECONDS_PER_DAY, SECONDS_PER_HOUR

_MAX_POINTS = 10_000  # Prometheus allows 11,000 for each series
_SAMPLES_PER_PAGE = 2_000_000  # evaluated by the server, whose default limit is 50 million
_RECORDS_PER_PAGE = 500_000
# Each page repeats every label set, so pages grow with more series, or time would be quadratic.
_SERIES_PER_PAGE = 10_000
_HISTORY_RECORDS = 7_000_000  # a default history has at most this many, or the minimum of days
_MIN_HISTORY_DAYS, _MAX_HISTORY_DAYS, _PLAN_HISTORY_DAYS = 28, 366, 735
_MAX_STEP_RECORDS = 20_000_000  # a longer history may be fetched as hours
# Early alarms are calibrated on steps, not on hours. The margin covers the decay of their age.
_STEP_HISTORY_SECONDS = round(1.2 * MIN_EARLY_AGE) * SECONDS_PER_HOUR
# Prometheus 2 looks back five minutes inclusive, which would repeat a sample in the gap after it.
_LOOKBACK_MARGIN_SECONDS = 0.001


class _Checkpoint(BaseModel):
    queries: dict[str, TrafficQuery] = {}
    next_time: int | None = None
    """The start of the first record that has not been read."""
    history_end: int = 0
    """Earlier records are read as hours."""
    group_levels: list[str] = []
    """They only accumulate, so that an absent router does not remove a level."""


class PrometheusSource:
    """The traffic that Prometheus queries return.

    Args:
        settings: The server and the queries.
        id_labels: The labels that make a series' id; by default, all.
        since: The first origin that the caller needs, in Unix seconds. History precedes it.
        hourly_history: Whether the server may roll a large history up into hours. Those have no
            early alarms, and differ from a shard's own roll-up by rounding.
    """

    has_independent_traffic = False

    def __init__(
        self,
        settings: PrometheusSettings,
        id_labels: Sequence[str] = (),
        since: int | None = None,
        hourly_history: bool = True,
    ) -> None:
        if not settings.query:
            raise InputError(t"{Setting('prometheus')} needs {Setting('query')}")
        self._settings, self._client = settings, PrometheusClient(settings)
        self._id_labels, self._since, self._hourly_history = id_labels, since, hourly_history
        self._expressions = parse_queries(settings.query)
        if len(self._expressions) == 1:  # a lone measure is no part of the ids
            self._expressions = {UNNAMED_MEASURE: next(iter(self._expressions.values()))}
        self._state = _Checkpoint()
        self._series_count = self._step = 0
        self._labels_by_cell: dict[str, Labels] = {}
        self._capacities: dict[str, float] | None = None
        self._notes: list[Message] = []
        self.poll_seconds = min((settings.step_seconds or DEFAULT_STEP_SECONDS) / 4, 15)

    @property
    def checkpoint(self) -> dict[str, Any]:
        """The position after the traffic that `poll` has yielded, as JSON values."""
        return self._state.model_dump()

    @checkpoint.setter
    def checkpoint(self, value: dict[str, Any]) -> None:
        self._state = _Checkpoint.model_validate(value)

    def read(self, model: ModelSettings, *, daily: bool = False) -> Traffic:
        """Return the history: two years if `daily`. `model` has the settings so far."""
        now, is_hourly = self._get_end_time(model), _get_declared_step(model) == SECONDS_PER_HOUR
        model = self._prepare_queries(model, now)
        start, seconds = self._compute_history_start(now, daily), self._step
        if is_hourly or self._should_roll_up(start, now):
            seconds = SECONDS_PER_HOUR
        else:
            model = copy_with_step(model, seconds)
        records = self._create_buffer(seconds)
        for pages, _ in self._iter_pages(model, start, now // seconds * seconds, seconds):
            self._add_pages(records, pages)
        if not len(records):
            raise InputError(t"{Setting('query')} has no values from 0 up")
        if daily and records.has_daily_times():
            records.report.interval_minutes = SECONDS_PER_DAY / 60
        return self._build_traffic(records, model, seconds, now)

    def poll(self, model: ModelSettings) -> Iterator[Traffic]:
        """Yield the records after `checkpoint`, a page at a time. `model` is as in `read`."""
        state, now = self._state, self._get_end_time(model)
        model = self._prepare_queries(model, now)
        model, end = copy_with_step(model, self._step), self._get_readable_end(now)
        if state.next_time is None:
            start = self._compute_history_start(now, daily=False)
            if self._should_roll_up(start, now):
                state.history_end = now - now % SECONDS_PER_HOUR - _STEP_HISTORY_SECONDS
            state.next_time = start
        for stop, seconds in (state.history_end, SECONDS_PER_HOUR), (end, self._step):
            for pages, page_end in self._iter_pages(model, state.next_time, stop, seconds):
                self._add_pages(records := self._create_buffer(seconds), pages)
                traffic = self._build_traffic(records, model, seconds, now) if records else None
                self._labels_by_cell, state.next_time = {}, page_end
                if traffic is not None:
                    yield traffic

    def _get_end_time(self, model: ModelSettings) -> int:
        if self._settings.until is None:
            return int(time.time() - self._settings.delay_seconds)
        return parse_time_setting(str(self._settings.until), model.timezone, "until")

    def _get_readable_end(self, now: int) -> int:
        """Return the end of the last record that every query can evaluate at `now`."""
        offset = max(query.offset for query in self._state.queries.values())
        return (now - offset) // self._step * self._step + self._step

    def _prepare_queries(self, model: ModelSettings, now: int) -> ModelSettings:
        """Check the queries once, and return `model` with their measures."""
        queries = self._state.queries
        if not self._series_count:
            counts = [count_series(self._client, text, now) for text in self._expressions.values()]
            self._check_series_count(sum(counts))
            step = self._step = self._select_step(model, now)
            for (name, text), count in zip(self._expressions.items(), counts, strict=True):
                query = queries.get(name)
                if not query or (query.expression, query.step) != (text, step):
                    if not count:
                        raise InputError(f"the query {text!r:.200} has no series in the last day")
                    queries[name] = TrafficQuery.from_server(self._client, text, step, now)
            self._state.queries = {name: queries[name] for name in self._expressions}
            self._series_count = max(sum(counts), 1)
        model = model.copy_with_measures(filter(None, self._expressions))
        if model.counter or any(measure.counter for measure in model.measures.values()):
            raise InputError(t"omit {Setting('counter')}, and query a counter or its rate()")
        return model.model_copy(update={"measure_type": model.measure_type or "rate"})

    def _select_step(self, model: ModelSettings, now: int) -> int:
        """Return the configured step, or else the checkpoint's, the model's or the samples'."""
        steps = [query.step for query in self._state.queries.values()]
        return (
            self._settings.step_seconds
            or math.gcd(*steps)
            or _get_declared_step(model) % SECONDS_PER_HOUR  # an hour is the mean of shorter steps
            or math.gcd(*(infer_step(self._client, e, now) for e in self._expressions.values()))
        )

    def _check_series_count(self, count: int) -> None:
        if count > self._settings.max_series:
            raise InputError(
                f"the query has {count:,} series, over the limit of {self._settings.max_series:,}: "
                "narrow it, or raise prometheus.max_series"
            )

    def _compute_history_start(self, now: int, daily: bool) -> int:
        end = now // SECONDS_PER_HOUR * SECONDS_PER_HOUR
        if days := self._settings.history_days:
            return end - days * SECONDS_PER_DAY
        days = _HISTORY_RECORDS // (HOURS_PER_DAY * self._series_count)
        days = _PLAN_HISTORY_DAYS if daily else min(max(days, _MIN_HISTORY_DAYS), _MAX_HISTORY_DAYS)
        start = end - days * SECONDS_PER_DAY
        if self._since is not None:
            start = min(start, self._since - _MIN_HISTORY_DAYS * SECONDS_PER_DAY)
        return max(start // SECONDS_PER_HOUR * SECONDS_PER_HOUR, 0)

    def _should_roll_up(self, start: int, end: int) -> bool:
        """Return whether the history from `start` to `end` has too many steps to fetch them."""
        if not self._hourly_history or self._step == SECONDS_PER_HOUR:
            return False
        max_series_seconds = _MAX_STEP_RECORDS * self._step
        if self._series_count * (end - start) <= max_series_seconds:
            return False
        # The server often retains less than the range, so count the series once a day.
        series_days = 0.0
        for query in self._state.queries.values():
            text = f"count{enclose_expression(query.build_step_query())}"
            try:
                series_days += self._client.query_range(
                    text, start, end, SECONDS_PER_DAY
                ).values.sum()
            except QueryTooLarge:
                return True
        return series_days * SECONDS_PER_DAY > max_series_seconds

    def _iter_pages(
        self, model: ModelSettings, start: int, end: int, seconds: int
    ) -> Iterator[tuple[list[Page], int]]:
        """Yield each query's records of `seconds` from `start` to `end`, and each page's end."""
        record_limit = min(_RECORDS_PER_PAGE, _SAMPLES_PER_PAGE * self._step // seconds)
        point_count = record_limit // min(self._series_count, _SERIES_PER_PAGE)
        point_count = min(max(point_count, 1), _MAX_POINTS)
        while start < end:
            stop = min(start + point_count * seconds, end)
            try:
                pages = [
                    self._fetch_page(name, model, start, stop, seconds)
                    for name in self._expressions
                ]
            except QueryTooLarge as error:
                if stop - start <= seconds:
                    raise SourceUnavailable(t"{error}: narrow the query") from None
                point_count = (stop - start) // seconds // 2
                continue
            yield pages, stop
            start = stop

    def _fetch_page(
        self, measure: str, model: ModelSettings, start: int, stop: int, seconds: int
    ) -> Page:
        query = self._state.queries[measure]
        text, offset = query.build_step_query(), query.offset or _LOOKBACK_MARGIN_SECONDS
        if seconds > query.step:
            text = query.build_hour_query(model.resolve_measure(measure).rollup or "mean")
            offset = query.offset + seconds - 1
        result = self._client.query_range(text, start + offset, stop - seconds + offset, seconds)
        cells, has_id = self._identify_cells(result.labels)
        names = [append_measure(cell, measure) for cell in cells] if measure else cells
        mask = has_id.repeat(result.counts)
        times = (result.times[mask] - offset).round().astype(np.int64)
        return Page(names, result.counts[has_id], times, result.values[mask])

    def _identify_cells(self, label_sets: list[Labels]) -> tuple[list[str], NDArray[np.bool_]]:
        """Return the ids of `label_sets`, and a mask of those that have one. Raise if none has."""
        cells, has_id, last_error = [], np.ones(len(label_sets), bool), None
        for index, labels in enumerate(label_sets):
            try:
                cell = label_tables.build_cell_id(labels, self._id_labels)
            except InputError as error:
                has_id[index], last_error = False, error
                continue
            cells.append(cell)
            self._labels_by_cell[cell] = labels
        if last_error and not cells:
            raise last_error
        if last_error and not self._notes:
            self._notes.append(t"Omitted {len(label_sets) - len(cells):,} series: {last_error}")
        return cells, has_id

    def _create_buffer(self, seconds: int) -> RecordBuffer:
        source = f"Prometheus at {self._settings.url}"
        return RecordBuffer(ReadReport([source], interval_minutes=seconds / 60))

    def _add_pages(self, records: RecordBuffer, pages: list[Page]) -> None:
        records.add_pages(pages)
        self._check_series_count(records.series_count)

    def _build_traffic(
        self, records: RecordBuffer, model: ModelSettings, seconds: int, now: int
    ) -> Traffic:
        """Return `records` of `seconds` each, with their groups, capacities and notes."""
        traffic, report = records.build_traffic(model), records.report
        report.notes += [
            f"{query.expression} is a counter, and is read as its increase per second"
            for query in self._state.queries.values()
            if query.is_counter
        ]
        levels = label_tables.find_group_levels(self._labels_by_cell)
        self._state.group_levels = sorted(levels.union(self._state.group_levels))
        traffic = replace(
            traffic,
            source_end=now,
            hourly=seconds > model.interval_seconds,
            groups=label_tables.build_groups(self._labels_by_cell, self._state.group_levels),
            capacities=self._refresh_capacities(now),
        )
        report.notes += [f"Prometheus warns: {warning}" for warning in self._client.warnings]
        report.notes += self._notes
        self._client.warnings, self._notes = [], []
        return apply_changes(traffic)

    def _refresh_capacities(self, now: int) -> dict[str, float]:
        """Return the capacities. After the first success, a failure keeps the previous ones."""
        try:
            self._capacities = self._fetch_capacities(now)
        except InputError as error:
            if self._capacities is None:
                raise
            self._notes.append(t"Keeping the previous capacities: {error}")
        return self._capacities

    def _fetch_capacities(self, now: int) -> dict[str, float]:
        """Return the capacities by series id. An unnamed query applies to every measure."""
        capacities: dict[str, float] = {}
        for name, text in parse_queries(self._settings.capacity_query).items():
            measures = [name] if name in self._expressions else list(self._expressions)
            if name and name not in parse_queries(self._settings.query):
                raise InputError(t"{Setting('capacity_query')} names {name!r}, but no query does")
            results = self._client.query_instant(text, now) or self._client.query_instant(
                f"last_over_time({enclose_expression(text)}[1d:5m])", now
            )
            for cell, value in label_tables.match_capacities(self._labels_by_cell, results).items():
                capacities |= {append_measure(cell, m) if m else cell: value for m in measures}
        return capacities


def _get_declared_step(model: ModelSettings) -> int:
    """Return the step in seconds that is configured or stored in `model`; 0 if there is none."""
    return model.interval_seconds if "interval_minutes" in model.model_fields_set else 0
