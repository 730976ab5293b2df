"""The incident table, and the ranking of incidents and alarms for every front end."""

from collections.abc import Sequence

import polars as pl

from busyhour.stream.records import SEVERITIES, Incident
from busyhour.stream.results.alarms import TIME_TYPE, build_record_table

_PUBLIC_TYPES: dict[str, pl.DataType] = {
    **dict.fromkeys(("incident", "scope", "kind", "severity"), pl.String()),
    **dict.fromkeys(("start", "raised", "end"), TIME_TYPE),
    "series_count": pl.Int64(),
    **dict.fromkeys(("expected", "actual"), pl.Float64()),
    "parent": pl.String(),
}
_FURTHER_TYPES: dict[str, pl.DataType] = {
    "groups": pl.List(pl.String),
    **dict.fromkeys(("cell_count", "neighbour_count"), pl.Int64()),
    "measure": pl.String(),
}
PUBLIC_COLUMNS = list(_PUBLIC_TYPES)
"""The columns that `incidents` writes."""

IS_OPEN = pl.col("end").is_null()
IS_PAGING = pl.col("severity") != "minor"
"""Whether an incident pages someone."""
_EXCESS = pl.col("actual") - pl.col("expected")


def build_incident_table(incidents: Sequence[Incident], since: int | None = None) -> pl.DataFrame:
    """Return each field of the `incidents` raised at or after `since`, in the order raised."""
    selected = [incident for incident in incidents if since is None or incident.raised >= since]
    return build_record_table(selected, _PUBLIC_TYPES | _FURTHER_TYPES).sort("raised", "incident")


def rank_incidents(incidents: pl.DataFrame) -> pl.DataFrame:
    """Sort a table of `incidents` into a total order, with the most urgent first.

    Open ones precede closed ones, and those with a parent are last. Then the order is by severity,
    losses before the rest, and within one measure by the gap from the expected traffic.
    """
    return incidents.sort(
        ~IS_OPEN,
        pl.col("parent").is_not_null(),
        pl.col("severity").cast(pl.Enum(SEVERITIES[::-1])),
        _EXCESS >= 0,
        "measure",
        -_EXCESS.abs(),
        "incident",
    )


def rank_alarms(alarms: pl.DataFrame) -> pl.DataFrame:
    """Sort `alarms` into a total order: open first, losses before rises, then by traffic."""
    return alarms.sort(~IS_OPEN, _EXCESS > 0, -_EXCESS.abs(), "series_id", "raised", "kind")
