"""The forecaster, for notebooks and programs."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from busyhour.analysis.history import check_for_counters
from busyhour.api.frames import FrameStyle, infer_frame_style
from busyhour.api.keywords import (
    emit_warning,
    list_read_warnings,
    read_inventory_settings,
    read_optional_groups,
    to_optional_table_source,
    to_traffic_source,
    validate_settings,
)
from busyhour.consumers.engine import Engine
from busyhour.consumers.inventory.capacities import load_matched_capacities
from busyhour.consumers.latest_results import (
    build_aggregator,
    compute_latest_totals,
    forecast_latest,
)
from busyhour.consumers.schema import ids
from busyhour.consumers.schema.id_matching import match_groups
from busyhour.consumers.schema.times import get_current_hour_end, parse_time, parse_time_setting
from busyhour.consumers.schema.values import parse_value
from busyhour.consumers.sinks.tables import replace_atomically
from busyhour.consumers.sources.interface import FrameSource
from busyhour.consumers.sources.layout.steps import copy_with_step
from busyhour.consumers.sources.read_report import ReadReport
from busyhour.consumers.sources.settings import FileSettings
from busyhour.consumers.state_directory import load_engine, write_snapshot
from busyhour.stream.errors import InputError, format_message
from busyhour.stream.lineage import advance_renames, get_lineage
from busyhour.stream.records import MAX_VALUE, Forecasts, Reason, Records
from busyhour.stream.results.aggregation import build_total_table
from busyhour.stream.results.forecasts import build_forecast_table
from busyhour.stream.results.incidents.ranking import PUBLIC_COLUMNS
from busyhour.stream.results.levels import validate_levels
from busyhour.stream.results.peaks import build_peak_table, check_grade_of_service
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import SECONDS_PER_HOUR
from busyhour.stream.zones import load_zone

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_RECORD_KEYS = (("series_id", "timestamp", "value"), ("unique_id", "ds", "y"))
Levels = float | Sequence[float] | None
Ids = str | int | Iterable[str | int] | None


class Forecaster:
    """Learns hourly traffic incrementally, and forecasts each series from its last hour.

    Results are frames in the style of the last frame that `update` was given, or polars frames.
    An instance is not thread-safe.

    Args:
        groups: A file or frame of `series_id` and a column for each level, such as `site`.
            Incidents are named for these groups, and `events` may name them.
        **settings: The model's settings, such as `timezone`, `holidays`, `events`, `horizon`
            and `level`.

    Attributes:
        reading: What the last frame or file held; `reading.describe()` returns it as text.

    >>> forecaster = Forecaster(horizon=2)
    >>> forecaster.update_one("cell-1", "2025-03-03T09:00Z", 42.0)
    >>> forecaster.forecast()["forecast"].round(1).to_list()
    [42.0, 42.0]
    """

    reading: ReadReport | None
    _style: FrameStyle

    def __init__(self, *, groups: Any = None, **settings: Any) -> None:
        settings = read_inventory_settings(settings, groups=groups)
        self._attach_engine(Engine(validate_settings(ModelSettings, settings)))
        self._engine.track_incidents(read_optional_groups(groups))

    @property
    def settings(self) -> ModelSettings:
        """The model's settings, with the step and measures that the traffic has shown."""
        return self._engine.settings

    def __repr__(self) -> str:
        changed = self.settings.model_dump(
            exclude_defaults=True, exclude={"events", "changes", "renames_until"}
        )
        keywords = "".join(f", {name}={value!r}" for name, value in changed.items())
        return f"<Forecaster of {len(self._engine.shard):,} series{keywords}>"

    def update(self, traffic: Any, **reading: Any) -> Self:
        """Learn from traffic, and return the forecaster. Rejected rows give a warning.

        If it raises InputError, the forecaster is unchanged.

        Args:
            traffic: A frame or a file, with its rows in any order, or one record as a mapping.
            **reading: The reader's settings, such as `value_column`.
        """
        if isinstance(traffic, Mapping):
            keys = next((keys for keys in _RECORD_KEYS if traffic.keys() >= set(keys)), None)
            if keys is None or reading or np.ndim(traffic[keys[-1]]):
                raise InputError(
                    "a dict must be one record, with the keys series_id, timestamp and value, or "
                    "unique_id, ds and y"
                )
            self.update_one(*(traffic[key] for key in keys))
            return self
        source = to_traffic_source(traffic, validate_settings(FileSettings, reading))
        if isinstance(source, FrameSource) and source.frame.is_empty():
            return self
        model = self.settings
        if len(self._engine.shard):  # the step can no longer change
            model = copy_with_step(model, model.interval_seconds)
        parsed = source.read(model)
        # Every check precedes the learning, so that an update that raises changes nothing.
        if parsed.time[-1] - parsed.time[0] > SECONDS_PER_HOUR:
            check_for_counters(parsed)
        self._engine.process_traffic(parsed, reject_counters=False)
        self.reading = parsed.report
        self._style = infer_frame_style(traffic, source) or self._style
        rejections = self._engine.pop_rejections().describe()
        emit_warning(*list_read_warnings(source, parsed, model), rejections)
        return self

    def update_one(
        self, series_id: str | int, timestamp: datetime | str | float, value: float | str
    ) -> None:
        """Learn from one record. Raise InputError if it is rejected.

        Args:
            series_id: The series' id.
            timestamp: A datetime, ISO 8601 text or a count since 1970. With no zone, it is local.
            value: A number from 0 up, or text with a unit.
        """
        if series_id is None or (name := ids.build_series_id([series_id])) is None:
            raise InputError(ids.BAD_ID)
        try:
            raw_time = timestamp if isinstance(timestamp, int | float) else str(timestamp)
            time, shift = parse_time(raw_time, load_zone(self.settings.timezone))
            number = self._parse_value(name, value)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} at {timestamp}: {error}") from None
        if self.settings.changes:
            self._engine.apply_settings(advance_renames(self.settings, time))
            name = get_lineage(self.settings).get_current_id(name, time)
        columns = np.zeros(1, np.int32), np.array([time]), np.array([number])
        shifts, sent = np.array([shift], np.int32), np.array([get_current_hour_end()])
        result = self._engine.process_records(Records([name], *columns, shifts, sent=sent))
        rejections = self._engine.pop_rejections()
        for rejection in result.rejections:
            if (rejection.series_id, rejection.time) == (name, time):
                raise InputError(t"{name} at {timestamp}: {rejection.reason.explanation}")
        emit_warning(rejections.describe())

    def forecast(
        self, series: Ids = None, *, level: Levels = None, horizon: int | None = None
    ) -> Any:
        """Return a row for each series and hour ahead. Change no state.

        Args:
            series: One id or several; by default, every series that still reports.
            level: The band's level in percent, or several levels.
            horizon: Hours ahead, up to the forecaster's own horizon.
        """
        levels = validate_levels(level, self.settings.level)
        forecasts = _forecast_series(self._resolve_quarantine(), series, levels)
        return self._to_native_frame(build_forecast_table(forecasts, levels), horizon)

    def peaks(
        self,
        capacities: Any = None,
        *,
        series: Ids = None,
        level: Levels = None,
        grade_of_service: float | None = None,
    ) -> Any:
        """Return a row for each series: the highest of its next 24 hours, and its overload risk.

        Args:
            capacities: A file or frame of `series_id` and `capacity`, or a mapping of the two.
            series: One id or several; by default, every series that still reports.
            level: The band's level in percent, or several levels.
            grade_of_service: For traffic in erlangs, the share of calls that may be blocked.
        """
        check_grade_of_service(grade_of_service)
        levels = validate_levels(level, self.settings.level)
        engine = self._resolve_quarantine()
        capacity_by_id, warning = load_matched_capacities(
            to_optional_table_source(capacities),
            FileSettings(),
            self.settings,
            {*engine.shard.names},
        )
        emit_warning(warning)
        forecasts = _forecast_series(engine, series, levels)
        table = build_peak_table(forecasts, levels, capacity_by_id, grade_of_service)
        return self._to_native_frame(table)

    def totals(
        self, groups: Any = None, *, level: Levels = None, horizon: int | None = None
    ) -> Any:
        """Return a row for the network and each group, and each hour ahead: the mean and its band.

        Args:
            groups: A file or frame of `series_id` and a column for each level, such as `site`.
            level: The band's level in percent, or several levels.
            horizon: Hours ahead, up to the forecaster's own horizon.
        """
        levels = validate_levels(level, self.settings.level)
        engine, memberships = self._resolve_quarantine(), read_optional_groups(groups) or {}
        aggregator, warning = build_aggregator(engine.shard, memberships, "groups", len(levels))
        emit_warning(warning)
        totals = compute_latest_totals(engine.shard, aggregator, levels)
        table = build_total_table(aggregator.grouping.names, [totals], levels)
        return self._to_native_frame(table, horizon)

    def alarms(self, since: datetime | str | None = None) -> Any:
        """Return the open alarms and the last 100,000 closed ones, or those raised from `since`."""
        first_time = self._parse_since(since)
        return self._to_native_frame(self._engine.preview_finished().build_alarm_table(first_time))

    def incidents(self, since: datetime | str | None = None, *, groups: Any = None) -> Any:
        """Return the open incidents and the last 100,000 closed ones: a row for each fault.

        Args:
            since: Omit those that were raised before this time.
            groups: If given, they must be the forecaster's own. Each group is calibrated on its
                past, so groups are set before the traffic is learned.
        """
        first_time, engine = self._parse_since(since), self._engine.preview_finished()
        names, measures = {*engine.shard.names}, self.settings.measures
        requested = read_optional_groups(groups) or engine.groups
        matched, warning = match_groups(requested, names, measures, "groups")
        if groups is not None and not matched.items() <= engine.groups.items():
            raise InputError(
                "incidents are assigned to groups during learning, so groups must be set before "
                "update(): Forecaster(groups=...) or Forecaster.load(path, groups=...)"
            )
        emit_warning(warning)
        return self._to_native_frame(engine.build_incident_table(first_time).select(PUBLIC_COLUMNS))

    def plan(self, weeks: int = 52, *, level: float | None = None, **keywords: Any) -> Any:
        """Return a capacity plan from the last two years of weekly loads.

        Args:
            weeks: Weeks ahead, up to 104.
            level: The band's level, in percent.
            **keywords: The plan's options, as in `busyhour.plan`.
        """
        from busyhour.api.batch import build_plan  # the reports are slow to import

        model = self.settings.model_copy(update={"level": self._validate_single_level(level)})
        history = self._engine.preview_finished().shard.get_weekly_loads()
        return build_plan(history, model, self._style, weeks, **keywords)

    def plot(self, series: str | int, *, level: float | None = None, hours: int = 168) -> "Figure":  # noqa: UP037 (quoted, so that `inspect.signature` needs no Plotly)
        """Return a Plotly figure of one series' recent traffic and its forecast.

        Args:
            series: The series' id.
            level: The band's level, in percent.
            hours: How many past hours to show, up to four weeks.
        """
        from busyhour.reports.forecast_plot import plot_forecast

        if hours < 0:
            raise InputError(f"hours must be 0 or more, such as 168, not {hours}")
        level, engine = self._validate_single_level(level), self._resolve_quarantine()
        forecasts = _forecast_series(engine, [series], [level])
        return plot_forecast(engine.shard, forecasts, level, hours)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a snapshot to the file `path`. Every later release can open it."""
        self._engine.notes["frames"] = self._style.model_dump()
        with replace_atomically(Path(path)) as temporary:
            write_snapshot(self._engine, temporary)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, groups: Any = None, changes: Any = None) -> Self:
        """Return the forecaster in `path`: a file from `save`, or a command's state directory.

        `groups`, if given, replace the saved ones for later incidents. So do `changes`.
        """
        forecaster = cls.__new__(cls)
        forecaster._attach_engine(load_engine(Path(path)))
        if changes is not None:
            model = validate_settings(ModelSettings, read_inventory_settings({"changes": changes}))
            forecaster._engine.replace_changes(model.changes)
        forecaster._engine.track_incidents(read_optional_groups(groups))
        return forecaster

    def __getstate__(self) -> list[bytes]:
        """Return a snapshot, so that pickles also open in later releases."""
        self._engine.notes["frames"] = self._style.model_dump()
        return list(self._engine.dump_snapshot())

    def __setstate__(self, chunks: list[bytes]) -> None:
        self._attach_engine(Engine.load_snapshot(chunks))

    def _attach_engine(self, engine: Engine) -> None:
        self._engine = engine
        self._style = FrameStyle.model_validate(engine.notes.get("frames", {}))
        self.reading = None

    def _parse_since(self, since: datetime | str | None) -> int | None:
        timezone = self.settings.timezone
        return None if since is None else parse_time_setting(str(since), timezone, "since")

    def _parse_value(self, name: str, value: float | str) -> float:
        if isinstance(value, str):
            unit = self.settings.resolve_measure(self.settings.split_id(name)[1]).unit
            value = math.nan if (number := parse_value(value, unit)) is None else number
        if isinstance(value, bool | None) or not 0 <= float(value) <= MAX_VALUE:
            raise ValueError(format_message(Reason.BAD_VALUE.explanation))
        return float(value)

    def _validate_single_level(self, level: float | None) -> float:
        first_level, *other_levels = validate_levels(level, self.settings.level)
        if other_levels:
            raise InputError(f"level must be a single number, not {level}")
        return first_level

    def _resolve_quarantine(self) -> Engine:
        engine = self._engine.preview_finished(close_hours=False)
        emit_warning(engine.pop_rejections().describe())
        return engine

    def _to_native_frame(self, table: pl.DataFrame, horizon: int | None = None) -> Any:
        if horizon is not None:
            if horizon not in range(1, self.settings.horizon + 1):
                raise InputError(
                    f"horizon must be from 1 to {self.settings.horizon}, not {horizon}: to raise "
                    "the limit, use Forecaster(horizon=...)"
                )
            table = table.filter(pl.col("horizon") <= horizon)
        return self._style.to_native_frame(table, self.settings.timezone)


def _forecast_series(engine: Engine, series: Ids, levels: Sequence[float]) -> Forecasts:
    if series is None:
        names = engine.find_reporting_series()
        emit_warning(engine.pop_rejections().describe())
        return forecast_latest(engine.shard, names, levels)
    if isinstance(series, str) or not isinstance(series, Iterable):
        series = [series]
    names = list(dict.fromkeys(map(ids.normalize_id, series)))
    forecasts = forecast_latest(engine.shard, names, levels)
    if len(forecasts) < len(names):
        known_names = {forecasts.names[code] for code in forecasts.series.tolist()}
        unknown_name = next(name for name in names if name not in known_names)
        raise InputError(f"unknown series {unknown_name!r}: the forecaster has no history for it")
    return forecasts
