"""Inference of the id, time and value columns.

Settings take precedence, then well-known names, then content. Ambiguity raises InputError.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from busyhour.consumers.schema.ids import find_measure
from busyhour.consumers.sources.formats import names
from busyhour.consumers.sources.formats.cells import Kind
from busyhour.consumers.sources.formats.names import format_list, match_columns, normalize_name
from busyhour.consumers.sources.formats.table import Table
from busyhour.consumers.sources.layout.columns.sample import NUMERIC, Sample, require_single_column
from busyhour.consumers.sources.layout.columns.series import find_id_columns, find_value_columns
from busyhour.consumers.sources.layout.columns.tags import find_field_columns, find_id_tags
from busyhour.consumers.sources.layout.columns.time_columns import TimeFinder
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError, Setting

FILE_NAME, SHEET_NAME = "@file", "@sheet"
"""Values of `id_column` that select the file name and the sheet name."""


@dataclass(frozen=True)
class Layout:
    """The role of each column of a table."""

    ids: list[str]
    time: list[str]
    """One column; or year, month and day; or none, if the headers are times."""
    hour: str | None
    values: list[str]
    headers: Literal["series", "hours", "times"]
    """The dimension that the headers of the value columns index."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The alias of each renamed value column."""
    measure: str | None = None
    """A column that names each row's measure, which the row's id ends in."""
    unit: str | None = None
    """A column that names each row's unit."""
    unused: list[str] = field(default_factory=list)
    totals: list[str] = field(default_factory=list)
    """Columns that are not read because they are the sum of the value columns."""
    constant_tags: dict[str, str] = field(default_factory=dict)
    """The value of each tag that is not in the id because it is the same in every row."""

    @property
    def value_names(self) -> list[str]:
        """The names of the value columns, after renaming."""
        return [self.renamed.get(column, column) for column in self.values]

    @property
    def _time_columns(self) -> list[str]:
        return [*self.time, *([self.hour] if self.hour else [])]

    @property
    def in_utc(self) -> bool:
        """Whether the name of a time column declares UTC."""
        return any(map(names.indicates_utc, self._time_columns))

    def describe(self) -> str:
        """Return a one-line description of the columns' roles."""
        parts = [f"series from {format_list(self.ids)}"] if self.ids else []
        zone = ", in UTC" if self.in_utc else ""
        parts += (
            [f"time from {format_list(self._time_columns)}{zone}"] if self._time_columns else []
        )
        dimension = {"series": "series", "hours": "hour", "times": "time"}[self.headers]
        wide = f", a column for each {dimension}" if len(self.values) > 1 else ""
        parts += [f"traffic from {format_list(self.values, 4)}{wide}"]
        if self.totals:
            parts += [f"not read, as the sum of the other columns: {format_list(self.totals)}"]
        return "; ".join(parts + ([f"not read: {format_list(self.unused)}"] if self.unused else []))


def find_layout(table: Table, settings: FileSettings, measures: Sequence[str] = ()) -> Layout:
    """Infer the role of each column.

    Args:
        table: The table, of which only a sample is read.
        settings: Columns that are named here take precedence.
        measures: A feed's measures. Matching columns are the default value columns.
    """
    sample = Sample(table)
    layout = _assign_roles(sample, settings, measures)
    last = layout.ids[-1] if len(layout.ids) > 1 else ""
    measure = unit = None
    if layout.headers == "series" and len(layout.values) == 1:
        measure = last if normalize_name(last) in names.MEASURE else None
        if layout.ids == ["series_id"] and names.MEASURE_COLUMN in table.columns:
            measure = names.MEASURE_COLUMN
        unit = next(iter(match_columns([*sample.unassigned], names.UNIT)), None)
    ignored = {unit, *table.metadata_columns, *sample.totals}
    unused = [
        column
        for column in sample.unassigned
        if column not in ignored and sample.kind[column] != Kind.BLANK
    ]
    return replace(layout, measure=measure, unit=unit, unused=unused, totals=sample.totals)


def _assign_roles(sample: Sample, settings: FileSettings, measures: Sequence[str]) -> Layout:
    time_finder = TimeFinder(sample, settings)
    source_ids = [name for name in (FILE_NAME, SHEET_NAME) if name in settings.id_column]
    ids = source_ids + sample.assign_configured_columns(
        [column for column in settings.id_column if column not in source_ids], "id_column"
    )
    values, renamed = _assign_value_columns(sample, settings, measures)
    hour = sample.assign_configured_columns([settings.hour_column], "hour_column")
    time = sample.assign_configured_columns([settings.time_column], "time_column")

    def resolve_ids(time: list[str]) -> list[str]:
        return ids or sample.assign_columns(find_id_columns(sample, time, settings))

    wide = settings.layout in (None, "hours") and not values
    if (
        wide
        and not time
        and (columns := sample.assign_columns(time_finder.find_timestamp_headers()))
    ):
        return Layout(resolve_ids([]), [], None, columns, "times")
    time = time or sample.assign_columns(time_finder.find_time_columns())
    if not hour and not time_finder.has_times_of_day(time[0]):
        if wide and (columns := sample.assign_columns(time_finder.find_hour_headers())):
            return Layout(resolve_ids(time), time, None, columns, "hours")
        hour = sample.assign_columns(time_finder.find_hour_column())
        if not (hour or settings.time_column or time_finder.has_time_component(time[0])):
            time = sample.assign_columns(time_finder.find_datetime_column()) or time
    time_finder.check_interval_end((hour or time)[0])
    if settings.layout == "hours":
        raise InputError(
            t"{Setting('layout', 'hours')}: the columns {format_list(sample.columns)} are not hours"
        )
    if not ids and settings.layout != "series" and (fields := find_field_columns(sample.table)):
        values = values or sample.assign_columns([_select_field(sample, fields)])
        tags, constant_tags = find_id_tags(sample.table, values)
        ids = sample.assign_columns([tag for tag in tags if tag in sample.unassigned])
        layout = Layout(ids, time, next(iter(hour), None), values, "series", renamed)
        return replace(layout, constant_tags=constant_tags)
    if settings.layout != "series":
        ids = resolve_ids(time + hour)
    values = values or sample.assign_columns(
        find_value_columns(sample, settings, wide=settings.layout != "long" and not ids)
    )
    return Layout(ids, time, next(iter(hour), None), values, "series", renamed)


def _select_field(sample: Sample, fields: list[str]) -> str:
    numeric = [column for column in fields if sample.kind[column] in NUMERIC]
    hint = t"{Setting('value_column')} (repeat it for several)"
    return require_single_column(numeric or fields, "the traffic", hint)


def check_constant_tags(layouts: Sequence[Layout]) -> None:
    """Raise InputError if a tag that is in no id differs between the tables of `layouts`."""
    values_by_tag: dict[str, str] = {}
    for layout in layouts:
        for tag, value in layout.constant_tags.items():
            if values_by_tag.setdefault(tag, value) != value:
                raise InputError(
                    t"{tag!r} is {values_by_tag[tag]!r} in one file and {value!r} in another: set "
                    t"{Setting('id_column')} for each tag that distinguishes the series, "
                    t"such as {format_list([tag, *layout.ids])}"
                )


def _assign_value_columns(
    sample: Sample, settings: FileSettings, measures: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the configured value columns, and the aliases from NAME=COLUMN arguments."""
    if not settings.value_column and len(measures) > 1:
        matches = (find_measure(measure, [*sample.unassigned]) for measure in measures)
        return sample.assign_columns([column for column in matches if column]), {}
    columns: list[str] = []
    renamed: dict[str, str] = {}
    for argument in settings.value_column:
        name, equals, column = argument.partition("=")
        is_column_name = match_columns(sample.columns, [normalize_name(argument)])
        if is_column_name or not (name and equals and column):
            name, column = "", argument
        columns += sample.assign_configured_columns([column], "value_column")
        renamed |= {columns[-1]: name} if name else {}
    return columns, renamed
