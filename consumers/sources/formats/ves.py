"""VES events of the domain perf3gpp: 3GPP measurement results as ONAP and O-RAN publish them."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec

from busyhour.consumers.sources.formats.documents.sequences import iter_json_items
from busyhour.stream.errors import InputError
from busyhour.stream.time.hours import SECONDS_PER_DAY

_MARKER = re.compile(rb'"perf3gppFields"\s*:|"domain"\s*:\s*"perf3gpp"')
_DETECTION_BYTES = 2**20
_MAX_EPOCH_MILLISECONDS = 10**14


class _Result(msgspec.Struct, rename="camel"):
    p: int | None = None
    s_value: str | float | None = None
    i_value: str | float | None = None
    r_value: str | float | None = None


class MeasuredObject(msgspec.Struct, rename="camel"):
    """The results of one object, such as a cell."""

    meas_obj_inst_id: str = ""
    suspect_flag: bool | str = False
    meas_results: list[_Result] = []

    @property
    def is_suspect(self) -> bool:
        """Whether the producer marked the results as unreliable."""
        return str(self.suspect_flag).strip().lower() in ("true", "1")

    def get_value_texts(self) -> dict[int, str]:
        """Return each result's text by its counter's 1-based position. A null result is absent."""
        return {
            result.p or position: str(value)
            for position, result in enumerate(self.meas_results, 1)
            for value in (result.s_value, result.i_value, result.r_value)
            if value is not None
        }


class _Types(msgspec.Struct, rename="camel"):
    s_meas_types_list: list[str] = []
    i_meas_types_list: list[int] = []


class _Info(msgspec.Struct, rename="camel"):
    meas_types: _Types
    meas_values_list: list[MeasuredObject] = []

    @property
    def counters(self) -> list[str]:
        return self.meas_types.s_meas_types_list or [*map(str, self.meas_types.i_meas_types_list)]


class _Collection(msgspec.Struct, rename="camel"):
    granularity_period: int | str = 0
    measured_entity_dn: str = ""
    meas_info_list: list[_Info] = []


class _Fields(msgspec.Struct, rename="camel"):
    meas_data_collection: _Collection


class _Header(msgspec.Struct, rename="camel"):
    last_epoch_microsec: float
    start_epoch_microsec: float = 0
    source_name: str = ""


class Event(msgspec.Struct):
    """The results of one network element for one granularity period."""

    header: _Header = msgspec.field(name="commonEventHeader")
    fields: _Fields = msgspec.field(name="perf3gppFields")

    @property
    def element(self) -> str:
        """The distinguished name of the network element, or else the event's source."""
        return self.fields.meas_data_collection.measured_entity_dn or self.header.source_name

    def compute_period(self) -> tuple[str, int]:
        """Return the period's start in ISO 8601, and its length in seconds."""
        # ONAP's PM Mapper writes milliseconds in these fields, and its older releases write the
        # end time in place of the granularity period.
        end = self.header.last_epoch_microsec
        ticks_per_second = 10**3 if end < _MAX_EPOCH_MILLISECONDS else 10**6
        period = str(self.fields.meas_data_collection.granularity_period)
        try:
            seconds = int(period) if period.isdecimal() else 0
            if not 0 < seconds <= SECONDS_PER_DAY:
                seconds = round((end - self.header.start_epoch_microsec) / ticks_per_second)
            if end > 0 and 0 < seconds <= SECONDS_PER_DAY:
                end_time = datetime.fromtimestamp(round(end / ticks_per_second), UTC)
                return (end_time - timedelta(seconds=seconds)).isoformat(), seconds
        except ValueError, OverflowError, OSError:
            pass
        raise InputError(
            f"a VES event has the lastEpochMicrosec {end:.0f} "
            f"and the granularityPeriod {period!r:.40}"
        )


def is_ves(path: Path) -> bool:
    """Return whether `path` is JSON with a perf3gpp event near its start."""
    with path.open("rb") as file:
        start = file.read(_DETECTION_BYTES).lstrip()
    return start.startswith((b"{", b"[")) and bool(_MARKER.search(start))


def iter_events(path: Path) -> Iterator[Event]:
    """Yield the events in `path` that have measurement results."""
    for item in iter_json_items(path):
        try:
            envelope = msgspec.convert(item, dict[str, Any])
            events = envelope.get("eventList") or [envelope.get("event", envelope)]
            for event in msgspec.convert(events, list[dict[str, Any]]):
                if event.get("perf3gppFields"):
                    yield msgspec.convert(event, Event, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"a VES event is invalid: {error}") from None
