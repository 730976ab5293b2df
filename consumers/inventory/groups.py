"""The reader of group tables, which assign each series to a site, a region or other levels."""

from pathlib import Path

import polars as pl

from busyhour.consumers.schema.ids import normalize_id
from busyhour.consumers.sources.formats.names import ID, NOTES, format_list, normalize_name
from busyhour.consumers.sources.formats.side_tables import find_column, read_side_table
from busyhour.stream.errors import InputError
from busyhour.stream.results.groups import Groups, format_group_name

_NOT_LEVELS = ("capacity", *NOTES)


def read_groups(source: Path | pl.DataFrame) -> Groups:
    """Return the group names of each series in `source`, a file or frame.

    The table has `series_id` and a column for each level. Empty cells are skipped. Notes are not
    a level, and nor is `capacity`, so that the same file can be the capacity table.
    """
    source_name = source if isinstance(source, Path) else "groups"
    table = read_side_table(source) if isinstance(source, Path) else source
    ids = find_column(table, "series_id", *ID)
    levels = [
        name for name in table.columns if name != ids and normalize_name(name) not in _NOT_LEVELS
    ]
    if ids is None or not levels:
        raise InputError(
            f"{source_name} needs the column series_id and one for each level, such as site; its "
            f"columns are {format_list(table.columns)}"
        )
    groups_by_series: dict[str, dict[str, str]] = {}
    for level in levels:
        for series, value in table.select(ids, level).drop_nulls().iter_rows():
            if (name := normalize_id(series)) and (text := normalize_id(value)):
                group = format_group_name(level, text)
                other = groups_by_series.setdefault(name, {}).setdefault(level, group)
                if other != group:
                    raise InputError(
                        f"{source_name} assigns {name} to the groups {other} and {group}: remove "
                        "one row"
                    )
    if not groups_by_series:
        raise InputError(
            f"{source_name} assigns no series to a group: each row needs an id and a value"
        )
    return {
        name: tuple(groups_by_level.values()) for name, groups_by_level in groups_by_series.items()
    }
