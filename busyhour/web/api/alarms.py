"""The API's responses about alarms and incidents."""

from typing import Literal

import polars as pl

from busyhour.stream.measures import append_measure, split_id
from busyhour.stream.results.groups import NETWORK_GROUP
from busyhour.stream.results.incidents.ranking import IS_OPEN
from busyhour.stream.results.network_status import NetworkStatus
from busyhour.web.api.values import JsonResponse, Paging

AlarmOrder = Literal["impact", "raised"]


def list_alarms(
    status: NetworkStatus,
    page: Paging,
    only_open: bool = False,
    order: AlarmOrder = "impact",
    **filters: str | None,
) -> JsonResponse:
    """Return one page of alarms.

    Args:
        status: Holds the alarms.
        page: The rows to return.
        only_open: Whether to omit closed alarms.
        order: `impact` for the ranking, or `raised` for the order of the alarm table.
        filters: The required value of each named column; None accepts any.
    """
    alarms = status.alarms.filter(_build_conditions(only_open, filters))
    if order == "raised":
        alarms = alarms.sort("raised", "series_id", "kind")
    rows = alarms[page.rows].drop("slot", "cell")
    return {"total": len(alarms), "alarms": _serialize_rows(rows)}


def list_incidents(
    status: NetworkStatus,
    page: Paging,
    only_open: bool = False,
    search: str = "",
    **filters: str | None,
) -> JsonResponse:
    """Return one page of the ranked incidents.

    Args:
        status: Holds the incidents.
        page: The rows to return.
        only_open: Whether to omit ended incidents.
        search: Part of the scope, of a group that contains it, or of an alarm's series id.
        filters: The required value of each named column; None accepts any.
    """
    conditions = _build_conditions(only_open, filters)
    if search:
        alarms = status.alarms.filter(_contains_text(pl.col("series_id"), search))
        conditions.append(
            (pl.col("incident") == search)
            | _contains_text(pl.col("scope"), search)
            | pl.col("groups").list.eval(_contains_text(pl.element(), search)).list.any()
            | pl.col("incident").is_in(alarms["incident"].implode())
        )
    incidents = status.incidents.filter(conditions)
    return {
        "total": len(incidents),
        "incidents": _serialize_incidents(status, incidents[page.rows]),
    }


def list_series_incidents(status: NetworkStatus, slot: int) -> list[JsonResponse]:
    """Return the open incidents of `status` with an alarm or a group of the series in `slot`."""
    group_index = status.group_index
    groups = [split_id(name, group_index.measures)[0] for name in group_index.get_group_names(slot)]
    own_ids = status.alarms.filter(IS_OPEN, slot=slot)["incident"].implode()
    is_member = pl.col("incident").is_in(own_ids) | pl.col("scope").is_in([NETWORK_GROUP, *groups])
    return _serialize_incidents(status, status.incidents.filter(IS_OPEN, is_member))


def _build_conditions(only_open: bool, filters: dict[str, str | None]) -> list[pl.Expr]:
    conditions = [pl.col(name) == value for name, value in filters.items() if value is not None]
    return [IS_OPEN if only_open else pl.lit(True), *conditions]


def _contains_text(names: pl.Expr, search: str) -> pl.Expr:
    """Match `search` in any letter case, and also with a space for `=`, as the page shows it."""
    text = search.lower().replace("=", " ")
    return names.str.to_lowercase().str.replace_all("=", " ").str.contains(text, literal=True)


def _serialize_incidents(status: NetworkStatus, incidents: pl.DataFrame) -> list[JsonResponse]:
    rows = _serialize_rows(incidents.rename({"cell_count": "cells"}))
    for row in rows:
        scope, measure = row["scope"], row["measure"]
        name = append_measure(scope, measure) if measure else scope
        is_group = scope == NETWORK_GROUP or scope in row["groups"]
        row["group"], row["cells_in_group"] = (name, row["cells"]) if is_group else (None, 0)
        row["worst"] = row["worst"] or (is_group and _find_busiest_member(status, name)) or name
    return rows


def _find_busiest_member(status: NetworkStatus, group: str) -> str | None:
    if not len(status) or (row := status.group_index.get_row(group)) is None:
        return None
    members = status.group_index.get_members(row)
    slot = int(members[status.latest_fields["busy_load"][members].argmax()])
    return status.group_index.names[slot]


def _serialize_rows(table: pl.DataFrame) -> list[JsonResponse]:
    times = pl.col(pl.Datetime("us", "UTC")).dt.to_string("%Y-%m-%dT%H:%M:%SZ")
    return table.with_columns(times).to_dicts()
