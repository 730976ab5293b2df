"""The API's responses about totals: the list of groups, and one total in full."""

import numpy as np

from busyhour.consumers.schema.forecast_message import to_datetime
from busyhour.consumers.viewer.view import View
from busyhour.stream.measures import split_id
from busyhour.stream.results.network_status import NetworkStatus
from busyhour.web.api.alarms import list_incidents
from busyhour.web.api.values import (
    JsonResponse,
    Paging,
    build_hourly_rows,
    filter_by_name,
)

_HOUR_FIELDS = ("actual", "mean", "lower", "upper", "day_ahead")
_INCIDENT_PAGING = Paging(0, 100)


def list_groups(status: NetworkStatus, search: str, page: Paging) -> JsonResponse:
    """Return one `page` of the groups in `status` whose names contain `search`."""
    if not len(status):
        return {"total": 0, "groups": []}
    totals = status.group_index.totals
    ranking, means = status.group_ranking
    rows = filter_by_name(
        ranking, totals["group"].str.replace("=", " "), search.replace("=", " ", 1)
    )
    page_rows = rows[page.rows]
    curves = means[page_rows].astype(np.float32)
    return {
        "total": len(rows),
        "groups": [
            row | {"mean": curve}
            for row, curve in zip(totals[page_rows].iter_rows(named=True), curves, strict=True)
        ],
    }


def get_total(
    view: View, status: NetworkStatus, group: str | None, past_hours: int
) -> JsonResponse | None:
    """Return one total's past and forecast, or None if there is no such group.

    Args:
        view: The locked view.
        status: Its status.
        group: The total's name; None for the network's first.
        past_hours: The number of past hours.
    """
    group_index, store = status.group_index, view.store
    if not len(status) or (row := 0 if group is None else group_index.get_row(group)) is None:
        return None
    hour_count = min(past_hours, store.history_hours)
    hours = range(status.hour - hour_count + 1, status.hour + store.horizon + 1)
    members = group_index.get_members(row)
    timelines = view.get_group_timelines((row,)).get_timelines(_HOUR_FIELDS, hours, status.origin)
    columns = {field: values[:, 0] for field, values in timelines.items()}
    scope, _ = split_id(group_index.grouping.names[row], group_index.measures)
    return group_index.totals.row(row, named=True) | {
        "origin": to_datetime(status.origin),
        "level": status.latest_fields["level"][members[0]],
        "silent": int(status.silent[members].sum()),
        "incidents": list_incidents(status, _INCIDENT_PAGING, scope=scope)["incidents"],
        "hours": build_hourly_rows(hours, status.phase, columns),
    }
