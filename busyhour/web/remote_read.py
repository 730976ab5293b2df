"""Prometheus remote read: hourly samples from the past and the future, which scrapes cannot hold.

Without `required_matchers`, Prometheus passes every query here, so other metrics must cost nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

import cramjam
import numpy as np
import polars as pl
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array
from busyhour.consumers.viewer.view import View
from busyhour.stream.errors import InputError
from busyhour.stream.results.network_status import NetworkStatus
from busyhour.stream.results.store import Slots
from busyhour.web import prompb
from busyhour.web.matchers import match_values

MAX_REQUEST_BYTES = 2**20
MAX_MATCHERS = 100
MAX_SERIES = 10_000
MAX_SAMPLES = 2_000_000

SERIES_METRICS = {
    "busyhour_anomaly_score": "anomaly",
    "busyhour_capacity": "capacity",
    "busyhour_forecast": "forecast",
    "busyhour_forecast_day_ahead": "day_ahead",
    "busyhour_forecast_lower": "lower",
    "busyhour_forecast_upper": "upper",
    "busyhour_traffic": "actual",
}
NETWORK_METRICS = {
    "busyhour_network_forecast": "mean",
    "busyhour_network_forecast_day_ahead": "day_ahead",
    "busyhour_network_traffic": "actual",
}
GROUP_METRICS = {
    "busyhour_group_forecast": "mean",
    "busyhour_group_forecast_day_ahead": "day_ahead",
    "busyhour_group_forecast_lower": "lower",
    "busyhour_group_forecast_upper": "upper",
    "busyhour_group_traffic": "actual",
}
_SERIES_LABELS = ("key", "series")
_IDENTITY_LABELS = (*_SERIES_LABELS, "group", "measure")
_METRIC_NAMES = pl.Series([*SERIES_METRICS, *NETWORK_METRICS, *GROUP_METRICS])
_ABSENT = pl.Series([""])
JOB = "busyhour"
"""Every series has this job label, so that `required_matchers` can exclude other queries."""
_SHARED_LABELS = {"__name__": _METRIC_NAMES, "job": pl.Series([JOB])}


@dataclass(frozen=True)
class _Block:
    """One metric's series: `values` and `times` (ms) have shape (series, hours)."""

    metric: str
    labels: Sequence[dict[str, str]]
    times: NDArray[np.int64]
    values: Float32Array


def handle_read_request(view: View, body: bytes) -> bytes:
    """Return the ReadResponse from `view` to the ReadRequest `body`; both snappy-compressed."""
    response = prompb.ReadResponse()
    quota = _ResponseQuota()
    for query in _parse_request(body).queries:
        result = response.results.add()
        if metrics := _match_metrics(query.matchers):
            with view.read() as status:
                blocks = list(_iter_blocks(view, status, query, metrics, quota))
            for block in blocks:
                _write_block(block, query, result)
    return bytes(cramjam.snappy.compress_raw(response.SerializeToString()))


def _parse_request(body: bytes) -> Any:
    try:
        if cramjam.snappy.decompress_raw_len(body) > MAX_REQUEST_BYTES:
            raise InputError(f"the request unpacks to more than {MAX_REQUEST_BYTES} bytes")
        request = prompb.ReadRequest.FromString(bytes(cramjam.snappy.decompress_raw(body)))
    except cramjam.DecompressionError, DecodeError:
        raise InputError("the body is not a snappy-compressed ReadRequest") from None
    if sum(1 + len(query.matchers) for query in request.queries) > MAX_MATCHERS:
        raise InputError(f"the request has more than {MAX_MATCHERS} queries and matchers")
    return request


class _ResponseQuota:
    def __init__(self) -> None:
        self.series, self.samples = MAX_SERIES, MAX_SAMPLES

    def consume_samples(self, series_count: int, hour_count: int) -> None:
        self.series -= series_count
        self.samples -= series_count * hour_count
        if self.series < 0 or self.samples < 0:
            raise InputError(
                f"the response would have more than {MAX_SERIES} series or {MAX_SAMPLES} samples: "
                'narrow the time or the selector, as in {series=~"site-12.*"}'
            )


def _match_metrics(matchers: Sequence[Any]) -> list[str]:
    """Return the metrics that `matchers` can match, ignoring the identity labels."""
    possible = np.ones(len(_METRIC_NAMES), np.bool_)
    for matcher in sorted(matchers, key=lambda matcher: matcher.name != "__name__"):
        if matcher.name not in _IDENTITY_LABELS and possible.any():
            possible &= match_values(matcher, _SHARED_LABELS.get(matcher.name, _ABSENT))
    return _METRIC_NAMES.filter(possible).to_list()


def _match_slots(view: View, status: NetworkStatus, matchers: Sequence[Any]) -> Slots:
    if not all(match_values(m, _ABSENT)[0] for m in matchers if m.name not in _SERIES_LABELS):
        return np.arange(0)
    slots, matchers = None, [matcher for matcher in matchers if matcher.name in _SERIES_LABELS]
    for matcher in matchers:
        if matcher.type == prompb.EQUAL:
            slot = view.get_slot(unquote(matcher.value) if matcher.name == "key" else matcher.value)
            slots = np.array([] if slot is None else [slot], np.intp)
    if slots is None:
        slots, names = np.arange(len(status)), status.group_index.series["series_id"]
    else:
        names = pl.Series([view.store.names[slot] for slot in slots], dtype=pl.String)
    for matcher in matchers:
        values = names
        if matcher.name == "key":
            values = pl.Series([_encode_key(name) for name in names], dtype=pl.String)
        matched = match_values(matcher, values)
        slots, names = slots[matched], names.filter(matched)
    return slots


def _iter_blocks(
    view: View, status: NetworkStatus, query: Any, metrics: list[str], quota: _ResponseQuota
) -> Iterator[_Block]:
    store = view.store
    matchers = [matcher for matcher in query.matchers if matcher.name in _IDENTITY_LABELS]
    slots = _match_slots(view, status, matchers) if metrics[0] in SERIES_METRICS else np.arange(0)
    origins = store.latest_fields["origin"][slots]
    first, last = query.start_ms // 3_600_000, query.end_ms // 3_600_000
    origin_hours = np.append(origins // 3600, status.hour)
    hours = range(
        max(first, status.hour - store.history_hours + 1),
        min(last, int(origin_hours.max()) + store.horizon) + 1,
    )
    starts = 3600 * np.arange(hours.start, hours.stop)
    for metric in metrics:
        if field := SERIES_METRICS.get(metric):
            quota.consume_samples(len(slots), len(hours))
            if field == "capacity":
                capacities = store.latest_fields[field][slots].astype(np.float32)
                values = np.tile(capacities, (len(hours), 1))
            else:
                values = store.get_timeline(field, hours, slots)
            names = (store.names[slot] for slot in slots.tolist())
            labels = [{"key": _encode_key(name), "series": name} for name in names]
            yield _Block(metric, labels, 1000 * (starts + origins[:, None] % 3600), values.T)
        elif len(selected := _match_totals(status, metric, matchers)):
            quota.consume_samples(len(selected), len(hours))
            field = (NETWORK_METRICS | GROUP_METRICS)[metric]
            totals = view.get_group_timelines(tuple(selected["row"]))
            sums = totals.get_timelines([field], hours, status.origin)[field].T
            times = np.broadcast_to(1000 * (starts + status.phase), sums.shape)
            yield _Block(metric, selected.drop("row").to_dicts(), times, sums.astype(np.float32))


def _match_totals(status: NetworkStatus, metric: str, matchers: Sequence[Any]) -> pl.DataFrame:
    """Return the `row` and the labels of each total that `matchers` match."""
    totals = status.group_index.totals.select("group", "measure").with_row_index("row")
    if metric in NETWORK_METRICS:
        totals = totals[status.group_index.network_rows].drop("group")
    matched = np.ones(len(totals), np.bool_)
    for matcher in matchers:
        matched &= match_values(matcher, totals.get_column(matcher.name, default=_ABSENT))
    return totals.filter(matched)


def _write_block(block: _Block, query: Any, result: Any) -> None:
    emit_mask = (
        (block.times >= query.start_ms) & (block.times <= query.end_ms) & ~np.isnan(block.values)
    )
    samples = _encode_samples(block.times[emit_mask], block.values[emit_mask])
    ends = emit_mask.sum(axis=1).cumsum().tolist()
    for labels, start, end in zip(block.labels, [0, *ends], ends, strict=False):
        if end > start:
            series = result.timeseries.add()
            for name, value in sorted((labels | {"__name__": block.metric, "job": JOB}).items()):
                if value:
                    series.labels.add(name=name, value=value)
            if query.hints.func != "series":
                series.MergeFromString(samples[start:end].tobytes())


def _encode_samples(times: NDArray[np.int64], values: Float32Array) -> NDArray[np.uint8]:
    """One row of wire format for each `TimeSeries.samples` entry.

    Adding samples one by one takes ten times as long. A varint may be padded, so every row has
    the same length.
    """
    rows = np.empty((len(times), 22), np.uint8)
    rows[:, :3] = 0x12, 20, 0x09  # field 2 of 20 bytes, which opens with field 1, a double
    # Convert through text, so that the float32 nearest 0.1 arrives as 0.1.
    doubles = pl.Series(values).cast(pl.String).cast(pl.Float64).to_numpy()
    rows[:, 3:11] = doubles.astype("<f8")[:, None].view(np.uint8)
    rows[:, 11] = 0x10  # field 2, a varint
    for group in range(10):
        rows[:, 12 + group] = times.view(np.uint64) >> 7 * group & 0x7F | (0x80 if group < 9 else 0)
    return rows


def _encode_key(name: str) -> str:
    """Return `name` in Grafana's `percentencode` format, which is safe inside any query."""
    return quote(name, safe="")
