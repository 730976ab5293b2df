"""The closed alarms that an engine retains, and stores with its state."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, Self

from busyhour.stream.records import NEVER, Alarm
from busyhour.stream.results.alarms import AlarmKey, get_alarm_key

MAX_STORED_ALARMS = 100_000


class _ClosedAlarm(NamedTuple):
    alarm: Alarm
    closed_at: int
    """A time within the input that closed it."""


class ClosedAlarms:
    """The last `max_count` closed alarms, or all of them if that is None."""

    def __init__(self, max_count: int | None) -> None:
        self.max_count = max_count
        self._closings: dict[AlarmKey, _ClosedAlarm] = {}

    def add_alarms(self, alarms: Iterable[Alarm], input_time: int) -> None:
        """Retain those of `alarms` that are closed, by the input at `input_time`."""
        closings = self._closings
        for alarm in alarms:
            if alarm.end is not None:
                closings[get_alarm_key(alarm)] = _ClosedAlarm(alarm, input_time)
        if self.max_count is not None and len(closings) > self.max_count:
            for key in list(islice(closings, len(closings) - self.max_count)):
                del closings[key]

    def update_alarms(self, alarms: Iterable[Alarm]) -> None:
        """Replace the retained versions of `alarms`. Each keeps the time of its closing record."""
        for alarm in alarms:
            if alarm.end is not None and (key := get_alarm_key(alarm)) in self._closings:
                self._closings[key] = self._closings[key]._replace(alarm=alarm)

    def rename_series(self, new_ids: Mapping[str, str]) -> None:
        """Replace each series id that is a key of `new_ids`."""
        closings, self._closings = self._closings.values(), {}
        for alarm, time in closings:
            series_id = new_ids.get(alarm.series_id, alarm.series_id)
            self.add_alarms([replace(alarm, series_id=series_id)], time)

    def get_alarms(self, input_start: int = -NEVER) -> list[Alarm]:
        """Return the alarms that were closed by input from `input_start` on."""
        return [alarm for alarm, time in self._closings.values() if time >= input_start]

    def copy(self) -> Self:
        """Return an independent copy."""
        result = copy(self)
        result._closings = self._closings.copy()
        return result

    def export_state(self) -> list[dict[str, Any]]:
        """Return the last MAX_STORED_ALARMS alarms as JSON values."""
        closings = list(self._closings.values())[-MAX_STORED_ALARMS:]
        return [vars(alarm) | {"closed_at": time} for alarm, time in closings]

    def restore_state(self, entries: Iterable[dict[str, Any]]) -> None:
        """Add the `entries` of `export_state`, which are consumed."""
        for fields in entries:
            closed_at = fields.pop("closed_at", fields["end"])  # format 2 did not store it
            self.add_alarms([Alarm(**fields)], closed_at)
