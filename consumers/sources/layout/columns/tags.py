"""Points with tags and fields, as InfluxDB, Telegraf and gnmic write them."""

import polars as pl

from busyhour.consumers.sources.formats import names
from busyhour.consumers.sources.formats.table import Table

_TAG_PREFIX = "tags."
_FIELD_PREFIXES = ("fields.", "values.")
_DEVICE_TAGS = ("tags.source", "tags.agent_host", "tags.host")


def find_field_columns(table: Table) -> list[str]:
    """Return the field columns of `table`, or [] if its rows are not points with tags."""
    has_tags = any(column.startswith(_TAG_PREFIX) for column in table.columns)
    is_tagged = has_tags and "timestamp" in table.columns
    return [column for column in table.columns if is_tagged and column.startswith(_FIELD_PREFIXES)]


def find_id_tags(table: Table, value_columns: list[str]) -> tuple[list[str], dict[str, str]]:
    """Return the id columns, and the value of each other tag that is the same in every point.

    Each distinct set of tags is a series. The id has only the tags that are needed to distinguish
    the sets, or all tags if there is one set.

    Args:
        table: The points, all of which are read.
        value_columns: The selected fields. Points that have none of them are ignored.
    """
    tags = [column for column in table.columns if column.startswith(_TAG_PREFIX)]
    tags.sort(key=lambda tag: (tag not in _DEVICE_TAGS, tag))
    columns = tags + [column for column in table.columns if column == "name"]
    has_value = pl.any_horizontal(
        pl.nth(table.columns.index(c)).is_not_null() for c in value_columns
    )
    tag_sets = pl.concat(
        batch.filter(has_value)[columns].unique() for _, batch in table.iter_batches()
    ).unique()
    ids = [column for column in columns if tag_sets[column].count()]
    if len(tag_sets) < 2:
        return [column for column in ids if column != "name"] or ids, {}

    def get_priority(column: str) -> tuple[bool, ...]:
        name = names.normalize_name(column.removeprefix(_TAG_PREFIX))
        return (
            not tag_sets[column].has_nulls(),
            column != "name",
            name in names.ID or column in _DEVICE_TAGS,
            name.endswith("name"),
        )

    # Drop the least id-like tags first, and the later of two equals.
    for column in sorted(ids, key=lambda name: (get_priority(name), -columns.index(name))):
        remaining = [other for other in ids if other != column]
        if remaining and tag_sets.n_unique(remaining) == len(tag_sets):
            ids = remaining
    constant_tags = (tag for tag in tags if tag_sets[tag].n_unique() == 1)
    return ids, {tag: str(tag_sets[tag][0]) for tag in constant_tags if tag_sets[tag].count()}
