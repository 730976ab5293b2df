"""The API's responses about series: ranked lists, and one series in full."""

from dataclasses import dataclass

import numpy as np

from busyhour.consumers.schema.forecast_message import API_FIELDS, to_datetime
from busyhour.consumers.viewer.view import View
from busyhour.stream.results.network_status import NetworkStatus, Order
from busyhour.stream.results.store import Slots
from busyhour.stream.results.totals import FORECAST
from busyhour.web.api.alarms import list_alarms, list_series_incidents
from busyhour.web.api.values import (
    JsonResponse,
    Paging,
    build_hourly_rows,
    filter_by_name,
)

_HOUR_FIELDS = ("actual", "anomaly", "expected", "forecast", "lower", "upper", "day_ahead")
_BUSY_PARTS = ("usual_shape", "recent_level", "calendar", "regime")
_ALARM_PAGING = Paging(0, 100)


@dataclass(frozen=True)
class Selection:
    """The filters of a series list, named as its query parameters."""

    search: str
    group: str | None
    shard: str | None
    regime: int | None
    per_cell: bool


def list_series(
    view: View, status: NetworkStatus, order: Order, selection: Selection, page: Paging
) -> JsonResponse:
    """Return one page of series.

    Args:
        view: The locked view.
        status: Its status.
        order: The ranking.
        selection: The filters.
        page: The rows to return.
    """
    selected, group_index = np.ones(len(status), np.bool_), status.group_index
    if selection.group is not None:
        selected[:] = False
        if (row := group_index.get_row(selection.group)) is not None:
            selected[group_index.get_members(row)] = True
    if selection.shard is not None:
        selected &= status.shard == view.store.shards.get(selection.shard, -1)
    if selection.regime is not None:
        selected &= status.latest_fields["regime"] == selection.regime
        if selection.per_cell:
            selected &= group_index.is_first_measure
    ranking = status.get_ranking(order)
    slots = filter_by_name(
        ranking[selected[ranking]], group_index.series["series_id"], selection.search
    )
    if selection.per_cell:
        slots = group_index.select_one_per_cell(slots)
    return {
        "total": len(slots),
        "regime_name": _get_regime_name(view, selection.shard, selection.regime),
        "series": _serialize_rows(view, status, slots[page.rows]),
    }


def get_timeline(
    view: View, status: NetworkStatus, name: str, past_hours: int
) -> JsonResponse | None:
    """Return one series' past, forecast and alarms, or None if it is unknown.

    Args:
        view: The locked view.
        status: Its status.
        name: The series id.
        past_hours: The number of past hours.
    """
    if (slot := view.get_slot(name)) is None:
        return None
    store, slots = view.store, np.array([slot])
    (row,) = _serialize_rows(view, status, slots)
    latest_fields = store.latest_fields[slot]
    origin, phase = divmod(int(latest_fields["origin"]), 3600)
    horizon = int(np.isfinite(store.curves[FORECAST, :, slot]).sum())
    hours = range(origin - min(past_hours, store.history_hours) + 1, origin + horizon + 1)
    parts = [
        *latest_fields["busy_parts"],
        latest_fields["busy_load"] - latest_fields["busy_parts"].sum(),
    ]
    busy_parts = dict(zip(_BUSY_PARTS, parts, strict=True))
    columns = {field: store.get_timeline(field, hours, slots)[:, 0] for field in _HOUR_FIELDS}
    return row | {
        "regime_name": _get_regime_name(view, row["shard"], row["regime"]),
        "groups": status.group_index.get_group_names(slot),
        "other_measures": status.group_index.get_other_measures(slot),
        "busy_parts": busy_parts if np.isfinite(parts).all() else None,
        "alarms": list_alarms(status, _ALARM_PAGING, series_id=name)["alarms"],
        "incidents": list_series_incidents(status, slot),
        "hours": build_hourly_rows(hours, phase, columns),
    }


def _get_regime_name(view: View, shard: str | None, regime: int | None) -> str | None:
    regimes = view.reports[shard].regimes if shard in view.reports else []
    return next((summary.name for summary in regimes if summary.regime == regime), None)


def _serialize_rows(view: View, status: NetworkStatus, slots: Slots) -> list[JsonResponse]:
    store, shards = view.store, list(view.store.shards)
    latest_fields = store.latest_fields[slots]
    worst_scores, worst_hours = status.worst_anomaly
    worst_times = worst_hours[slots] * 3600 + latest_fields["origin"] % 3600
    columns = {field.name: field.type.encode(latest_fields[field.name]) for field in API_FIELDS}
    columns |= {
        "series_id": [store.names[slot] for slot in slots.tolist()],
        "shard": [shards[index] for index in store.shard[slots].tolist()],
        "forecast": np.ascontiguousarray(store.curves[FORECAST][:24, slots].T),
        "at_risk": status.at_risk[slots],
        "anomaly": status.anomaly[slots],
        "worst_anomaly": worst_scores[slots],
        "worst_anomaly_hour": map(to_datetime, worst_times),
        "silent_hours": status.lag_hours[slots].clip(1) * status.silent[slots],
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
