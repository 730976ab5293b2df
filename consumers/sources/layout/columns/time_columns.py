"""Inference of the columns or headers that hold the time."""

import numpy as np
import polars as pl

from busyhour.consumers.sources.formats import names
from busyhour.consumers.sources.formats.cells import Kind, classify_cells, normalize_text
from busyhour.consumers.sources.formats.names import format_list, match_columns, normalize_name
from busyhour.consumers.sources.layout.columns.sample import NUMERIC, Sample, require_single_column
from busyhour.consumers.sources.layout.parsing.time_of_day import (
    parse_hour_cell,
    parse_times_of_day,
)
from busyhour.consumers.sources.layout.parsing.times import split_times
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.time.hours import SECONDS_PER_DAY, SECONDS_PER_HOUR

_MIN_POLL_GAP_COUNT = 8


def align_poll_times(
    rows: pl.DataFrame, time_column: str, labels: list[str], time_format: str | None
) -> pl.DataFrame:
    """Return `rows` with one time for each polling cycle, if several series are polled in turn.

    That is so if each combination of labels has a steady step, which is longer than that of all
    rows together. Otherwise `rows` are returned unchanged.

    Args:
        rows: A sample of a table.
        time_column: The column of dates with times of day.
        labels: The columns that may identify a series.
        time_format: A `strptime` format, or None to detect it.
    """
    if len(rows) < _MIN_POLL_GAP_COUNT or not labels or rows.n_unique(labels) == 1:
        return rows
    date, clock = split_times(rows[time_column], time_format)
    parsed = parse_times_of_day(clock.drop_nulls().unique().to_list())
    seconds = {text: float(time.seconds) for text, time in parsed.items() if time}
    if not any(value % 300 for value in seconds.values()):
        return rows  # a label may name the part of the hour
    polls = pl.DataFrame(
        {
            "date": date,
            "second": clock.replace_strict(seconds, default=None, return_dtype=pl.Float64),
            "series": rows[labels].hash_rows(),
        }
    )
    gap = pl.col("second").diff()
    all_gaps, series_gaps = (
        polls.sort("second").select(gap.over(keys)).to_series().drop_nulls().to_numpy()
        for keys in (["date"], ["date", "series"])
    )
    if len(series_gaps) < _MIN_POLL_GAP_COUNT:
        return rows
    step = float(np.median(series_gaps))
    is_steady = (np.abs(series_gaps - step) <= 0.25 * step).mean() > 0.8
    if not (is_steady and 1.5 * np.quantile(all_gaps, 0.4) < step < 1.25 * SECONDS_PER_HOUR):
        return rows
    cycle = (polls["second"] / step).round().cast(pl.String)
    return rows.with_columns((date + " " + cycle).alias(time_column))


class TimeFinder:
    """Finds time columns among the unassigned columns of `sample`, using `settings`."""

    def __init__(self, sample: Sample, settings: FileSettings) -> None:
        self._sample, self._settings = sample, settings
        self._times_of_day: dict[str, pl.Series] = {}

    def find_timestamp_headers(self) -> list[str]:
        """Return the numeric columns whose headers are timestamps, or [] if fewer than two."""
        numeric = self._sample.filter_by_kind(*NUMERIC)
        if len(numeric) < 2 or self._sample.filter_by_kind(Kind.DATE):
            return []
        headers = pl.DataFrame([pl.Series(numeric)])
        dated = classify_cells(headers)[:, 0] == Kind.DATE
        return headers.to_series().filter(dated).to_list() if dated.sum() > 1 else []

    def find_hour_headers(self) -> list[str]:
        """Return the numeric columns whose headers are times of day, or [] in other layouts."""
        columns = [
            column for column in self._sample.filter_by_kind(*NUMERIC) if parse_hour_cell(column)
        ]
        min_columns = 1 if self._settings.layout == "hours" else 12
        has_hour_column = match_columns([*self._sample.unassigned], names.HOUR)
        if has_hour_column and self._settings.layout is None:
            return []
        return columns if len(columns) >= min_columns else []

    def find_time_columns(self) -> list[str]:
        """Return the time column, or the year, month and day columns."""
        sample, rows = self._sample, self._sample.rows
        dated = sample.filter_by_kind(Kind.DATE)
        timed = [column for column in dated if self.has_time_component(column)]
        named = [column for column in sample.unassigned if normalize_name(column) in names.TIME]
        parts = [
            column
            for part in ("year", "month", "day")
            for column in match_columns(sample.columns, [part])[:1]
        ]
        if not dated and len(parts) == 3:
            return parts
        # A well-known name takes precedence over other datetime columns, such as the export time.
        parseable = [
            column
            for column in named
            if (column in timed and not self._settings.time_format)
            or split_times(rows[column])["date"].count()
        ]
        varied = [column for column in timed if rows[column].n_unique() > 1]
        candidates = (
            [column for column in parseable if column in timed]
            or parseable
            or varied
            or timed
            or dated
        )
        if set(candidates) <= sample.metadata_columns:  # such as the start of the query
            candidates = varied or self._find_epoch_columns() or candidates
        if not (candidates := match_columns(candidates or named, names.TIME) or candidates):
            raise InputError(
                t"none of the columns {format_list(sample.columns)} contains dates or times: "
                t"specify the column with {Setting('time_column')}, and set "
                t"{Setting('time_format')} if their format is unusual"
            )
        return [require_single_column(candidates, "the time", Setting("time_column"))]

    def find_datetime_column(self) -> list[str]:
        """Return a column of varying datetimes, or []. It replaces a date-only time column."""
        timed = [
            column
            for column in self._sample.filter_by_kind(Kind.DATE)
            if self.has_time_component(column)
        ]
        varied = [column for column in timed if self._sample.rows[column].n_unique() > 1]
        return [require_single_column(varied, "the time", Setting("time_column"))] if varied else []

    def find_hour_column(self) -> list[str]:
        """Return the column that holds the time of day, or []."""
        sample = self._sample
        candidates = sample.filter_by_kind(Kind.TIME_OF_DAY) or match_columns(
            [*sample.unassigned], names.HOUR
        )
        for column in [] if candidates else sample.filter_by_kind(Kind.WHOLE):
            if set(sample.get_integers(column)) in (set(range(24)), set(range(1, 25))):
                candidates.append(column)
        candidates = match_columns(candidates, names.HOUR) or candidates
        if not candidates:
            return []
        return [require_single_column(candidates, "the time of day", Setting("hour_column"))]

    def has_time_component(self, column: str) -> bool:
        """Return whether any cell of `column` has text after its date."""
        return bool(self._extract_times_of_day(column).count())

    def has_times_of_day(self, column: str) -> bool:
        """Return whether any cell of `column` has a time of day other than midnight."""
        times_of_day = parse_times_of_day(
            self._extract_times_of_day(column).drop_nulls().unique().to_list()
        )
        return any(
            time_of_day and round(time_of_day.seconds) for time_of_day in times_of_day.values()
        )

    def check_interval_end(self, column: str) -> None:
        """Raise InputError if `column` is named like an end time and `first_hour` is unknown."""
        if normalize_name(column) not in names.END or self._settings.first_hour is not None:
            return
        hours = map(
            parse_hour_cell, normalize_text(self._sample.rows[column]).drop_nulls().unique()
        )
        if not any(hour and hour.seconds == SECONDS_PER_DAY for hour in hours):
            raise InputError(
                t"the name of column {column!r} suggests the end of each interval: set "
                t"{Setting('first_hour', 1)} for end times, or {Setting('first_hour', 0)} for "
                t"start times"
            )

    def _extract_times_of_day(self, column: str) -> pl.Series:
        if column not in self._times_of_day:
            parts = split_times(self._sample.rows[column], self._settings.time_format)
            self._times_of_day[column] = parts["clock"]
        return self._times_of_day[column]

    def _find_epoch_columns(self) -> list[str]:
        """Return columns of epoch counts on five-minute boundaries, or else in this century."""
        columns_by_pattern: dict[str, list[str]] = {r" \d\d:\d[05]:00Z$": [], r"^20.*Z$": []}
        for column in self._sample.filter_by_kind(Kind.NUMBER, Kind.WORD)[:50]:
            date, time_of_day = split_times(cells := self._sample.rows[column])
            for pattern, columns in columns_by_pattern.items():
                match_count = (date + " " + time_of_day).str.contains(pattern).sum()
                if (
                    match_count > 0.9 * cells.count()
                    and column not in self._sample.metadata_columns
                ):
                    columns.append(column)
        return next(filter(None, columns_by_pattern.values()), [])
