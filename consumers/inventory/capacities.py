"""The reader of capacity tables."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.consumers.schema.id_matching import match_ids
from busyhour.consumers.schema.ids import build_series_id, find_measure
from busyhour.consumers.schema.values import Unit, read_unit
from busyhour.consumers.sources.formats.names import ID, UNIT, format_list, get_bracketed_suffix
from busyhour.consumers.sources.formats.side_tables import find_column, read_side_table
from busyhour.consumers.sources.formats.table import Table, add_error_context
from busyhour.consumers.sources.layout.columns import find_layout
from busyhour.consumers.sources.layout.extraction import KEY_SEPARATOR, UTC_SUFFIX
from busyhour.consumers.sources.layout.keys import decode_time_keys
from busyhour.consumers.sources.layout.parsing.numbers import NumberReader
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.lineage import get_lineage
from busyhour.stream.measures import UNNAMED_MEASURE
from busyhour.stream.settings import ModelSettings

_CAPACITY_HEADER = re.compile(r"(?i)capacity[\W_]+(?:in )?(.+)")
_DIMENSIONLESS = Unit(1.0, "")
_MEGA = 1e6


def read_capacities(
    source: Path | pl.DataFrame,
    files: FileSettings,
    model: ModelSettings = ModelSettings(),  # noqa: B008 (it is frozen)
) -> dict[str, float]:
    """Return the capacity of each series id. Rows with an empty capacity are skipped.

    A capacity is converted to its measure's unit. Its own unit may be in the cell (`10 Gb/s`), in a
    unit column, in a row of units, or in the header. If a series has several capacities and the
    table has times, the latest applies.

    Args:
        source: A file or frame with the columns series_id and capacity.
        files: Supplies the decimal mark, and the id and time columns if the table has them.
        model: Supplies each measure's unit, and the renamed cells.
    """
    path = source if isinstance(source, Path) else "capacity"
    table = read_side_table(source, files.decimal) if isinstance(source, Path) else source
    with add_error_context(str(path)):
        id_columns = _find_id_columns(table, files)
        column, header_unit = _find_capacity_column(table)
        if not id_columns or column is None:
            raise InputError("the table needs the columns series_id and capacity")
        table = table.filter(table[column].cast(pl.String).str.strip_chars() != "")
        if len(table) and (row_unit := _extract_unit(str(table[column][0]))):
            table, header_unit = table.slice(1), row_unit
        for name in column, *id_columns:
            if not table[name].count():
                raise InputError(f"the column {name!r} is empty in every row")
        rows = _convert_capacities(table, id_columns, column, header_unit, files, model)
        if rows.n_unique("id") < rows.n_unique(["id", "capacity"]):
            rows = rows.with_columns(time=_read_times(table, id_columns, column, files, model))
            latest_time = pl.col("time").max().over("id")
            rows = rows.filter((pl.col("time") == latest_time).fill_null(True))
    rows = rows.select("id", "capacity").drop_nulls("id").unique(maintain_order=True)
    if len(conflicts := rows["id"].filter(rows["id"].is_duplicated())):
        raise InputError(
            f"{path} assigns {conflicts[0]} two capacities: remove one row, or use different dates"
        )
    return get_lineage(model).rename_keys(dict(rows.iter_rows()))


def _find_id_columns(table: pl.DataFrame, files: FileSettings) -> list[str]:
    """Return the traffic's id columns if `table` has all of them, or else its one id column."""
    configured = [column for name in files.id_column if (column := find_column(table, name))]
    if configured and len(configured) == len(files.id_column) and "series_id" not in table:
        return configured
    return [*filter(None, [find_column(table, "series_id", *ID)])]


def _find_capacity_column(table: pl.DataFrame) -> tuple[str | None, str]:
    """Return the capacity column, and the unit in its name, as in `capacity_gbps`."""
    if column := find_column(table, "capacity"):
        return column, get_bracketed_suffix(column)
    units_by_column = {
        column: unit
        for column in table.columns
        if (match := _CAPACITY_HEADER.fullmatch(column)) and (unit := _extract_unit(match[1]))
    }
    if len(units_by_column) > 1:
        raise InputError(
            f"{format_list([*units_by_column])} could each be the column capacity: remove all but "
            "one"
        )
    return next(iter(units_by_column.items()), (None, ""))


def _extract_unit(text: str) -> str:
    """Return `text` without its brackets if it is a unit, or else ""."""
    text = get_bracketed_suffix(text) or text.strip()
    return text if read_unit(text) else ""


def _convert_capacities(
    table: pl.DataFrame,
    id_columns: list[str],
    column: str,
    header_unit: str,
    files: FileSettings,
    model: ModelSettings,
) -> pl.DataFrame:
    """Return the `id` of each row of `table`, and its `capacity` in the traffic's unit."""
    numbers, cell_units = NumberReader(files.decimal, lambda: [table[column]]).read(table[column])
    unit_column = find_column(table, *UNIT)
    declared_units = table[unit_column].cast(pl.String) if unit_column else pl.lit(None, pl.String)
    rows = table.select(
        key=pl.struct(id_columns),
        text=table[column],
        number=numbers,
        cell_unit=pl.lit("") if cell_units is None else cell_units,
        declared_unit=declared_units,
    ).with_columns(pl.col("declared_unit").fill_null(header_unit))
    has_single_unit = len(set(rows["declared_unit"].unique()) - {""}) == 1
    distinct = rows.with_row_index().group_by(rows.columns, maintain_order=True).agg("index")
    names, capacities = [], []
    for key, text, number, cell_unit, declared_unit in distinct.drop("index").iter_rows():
        name = None if None in key.values() else build_series_id([*key.values()])
        if name and (number is None or not 0 <= number < math.inf):
            raise InputError(f"the capacity of {name} is {text!r}; expected a number >= 0")
        if name and (cell_unit or declared_unit):
            number *= _compute_factor(name, cell_unit, declared_unit, has_single_unit, model)
        names.append(name)
        capacities.append(number)
    converted = distinct.select(
        "index",
        id=pl.Series(names, dtype=pl.String),
        capacity=pl.Series(capacities, dtype=pl.Float64),
    )
    return converted.explode("index").sort("index").drop("index")


def _read_times(
    table: pl.DataFrame,
    id_columns: list[str],
    column: str,
    files: FileSettings,
    model: ModelSettings,
) -> pl.Series:
    """Return each row's time in Unix seconds, or null where it has none."""
    has_traffic_times = files.time_column is None or files.time_column in table
    settings = files if has_traffic_times else FileSettings(date_order=files.date_order)
    settings = settings.model_copy(
        update={"id_column": tuple(id_columns), "value_column": (column,), "layout": "long"}
    )
    try:
        layout = find_layout(Table.from_frame(table), settings)
    except InputError:
        return pl.repeat(None, len(table), dtype=pl.Int64, eager=True)
    key = pl.concat_str(layout.time, separator="-")
    key = pl.concat_str(key, layout.hour, separator=KEY_SEPARATOR) if layout.hour else key
    keys = table.select((key + UTC_SUFFIX * layout.in_utc).fill_null("")).to_series()
    distinct = keys.unique(maintain_order=True)
    times = decode_time_keys(distinct.to_list(), settings, model)
    seconds = pl.Series(times.time).set(pl.Series(~times.is_valid), None)
    return keys.replace_strict(distinct, seconds)


def load_matched_capacities(
    source: Path | pl.DataFrame | None,
    files: FileSettings,
    model: ModelSettings,
    names: Collection[str],
) -> tuple[dict[str, float], str]:
    """Return the capacities keyed by the traffic's ids, and a warning on unknown ids.

    Args:
        source: A capacity file or frame; None for no capacities.
        files: Supplies the decimal mark.
        model: Supplies the measures and their units.
        names: The traffic's series ids.
    """
    capacities = {} if source is None else read_capacities(source, files, model)
    label = str(source) if isinstance(source, Path) else "capacities"
    return match_ids(capacities, names, model.measures, label)


def _compute_factor(
    name: str, cell_text: str, declared_text: str, has_single_unit: bool, model: ModelSettings
) -> float:
    """Return the multiplier that converts a capacity to the unit of the series `name`.

    Args:
        name: The series id.
        cell_text: The unit or bare prefix in the capacity's cell, or "".
        declared_text: The unit in the header or the unit column, or "".
        has_single_unit: Whether the table declares one unit. Traffic with no unit is then assumed
            to be in it.
        model: Supplies the traffic's unit.
    """
    cell, declared = (read_unit(text) or _DIMENSIONLESS for text in (cell_text, declared_text))
    measure = _find_series_measure(name, model)
    resolved = model.resolve_measure(measure)
    target = read_unit(resolved.unit) if resolved.unit else None
    if not target and has_single_unit and declared.standard:
        target, is_rate = declared, declared.standard.endswith(("/s", "Erl"))
        is_summed = model.interval_minutes < 60 and resolved.rollup == "sum"
        if is_rate and is_summed and not model.get_declared_measure(measure).rollup:
            raise InputError(
                t"the capacity of {name} is in {declared_text}, and its records are summed to "
                t"hours: if they are in {declared_text} too, set {Setting('unit', declared_text)}"
            )
    if cell.standard:
        unit, text, prefix = cell, cell_text, 1.0
    elif declared.standard:
        unit, text, prefix = declared, declared_text, cell.factor
    else:
        text = cell_text or declared_text
        prefix = cell.factor if cell_text else declared.factor
        if prefix < _MEGA or (target and not target.is_data):
            return prefix
        # 1G is a gigabit a second on a link, but traffic with no unit may be in Mb/s or in bit/s.
        if target is None or target.standard == "MB/s":
            raise InputError(
                t"the capacity of {name} has the prefix {text} and no unit: write its unit, such "
                t"as Gb/s, or write it in full in the traffic's unit, which {Setting('unit')} sets"
            )
        unit = target
    if unit.is_data and not (target and target.kind == unit.kind):
        raise InputError(
            t"the capacity of {name} is in {text}: specify the traffic's unit, which must be of "
            t"the same kind, with {Setting('unit')}"
        )
    if unit.is_data and not cell.standard and prefix >= _MEGA:
        # The prefix replaces that of the unit: 1G beside Mb/s is 1 Gb/s.
        unit, prefix = Unit(prefix / _MEGA, unit.standard), 1.0
    return prefix * unit.get_conversion_factor(target)


def _find_series_measure(name: str, model: ModelSettings) -> str:
    measures = [*model.measures]
    measure = model.split_id(name)[1] or find_measure(name.rpartition("/")[2], measures)
    # The ids of a feed with one measure do not name it.
    return measure or (measures[0] if len(measures) == 1 else UNNAMED_MEASURE)


def to_capacity_array(names: Iterable[str], capacities: Mapping[str, float]) -> NDArray[np.float64]:
    """Return the value in `capacities` of each of `names`, or NaN where there is none."""
    return np.array([capacities.get(name, math.nan) for name in names], np.float64)
