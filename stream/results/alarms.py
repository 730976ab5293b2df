"""The alarm table, and the logs of alarm events from which it is built."""

from collections.abc import Iterable, Sequence
from itertools import islice

import polars as pl

from busyhour.stream.records import Alarm

TIME_TYPE = pl.Datetime("us", "UTC")
_COLUMNS: dict[str, pl.DataType] = {
    "series_id": pl.String(),
    "kind": pl.String(),
    **dict.fromkeys(("start", "raised", "end"), TIME_TYPE),
    **dict.fromkeys(("expected", "actual"), pl.Float64()),
    "incident": pl.String(),
}


AlarmKey = tuple[int, str, str]


def get_alarm_key(alarm: Alarm) -> AlarmKey:
    """Return what identifies `alarm`. Sorting by it gives the order in which alarms were raised."""
    return alarm.raised, alarm.series_id, alarm.kind


class AlarmLog:
    """The newest state of the open and the recently closed alarms of any number of shards."""

    def __init__(self) -> None:
        self._open: dict[str, dict[AlarmKey, Alarm]] = {}
        self._closed: dict[AlarmKey, Alarm] = {}
        self._table: pl.DataFrame | None = None

    def add_alarms(
        self, alarms: Iterable[Alarm], shard: str = "", open_count: int | None = None
    ) -> None:
        """Store openings, updated figures and closings.

        Args:
            alarms: Alarms in the order in which their shard reported them.
            shard: The shard's name.
            open_count: Ends a full listing: the shard's open alarms are the last `open_count` that
                were added, and any others are discarded.
        """
        self._table = None
        open_alarms = self._open.setdefault(shard, {})
        for alarm in alarms:
            open_alarms.pop(key := get_alarm_key(alarm), None)
            if alarm.end is None:
                open_alarms[key] = alarm
            elif not self._is_alarm_final(key):
                self._closed[key] = alarm
        if open_count is not None:
            for key in list(islice(open_alarms, max(len(open_alarms) - open_count, 0))):
                del open_alarms[key]

    def evict_ended_incidents(self, until: int) -> None:
        """Remove the incidents whose last alarm ended at or before the timestamp `until`."""
        is_current = pl.col("end").is_null() | (pl.col("end").dt.epoch("s") > until)
        table = self.get_table()
        if not table.select(is_current.any().over("incident").all()).item():
            retained = set(table.filter(is_current)["incident"])
            self._closed = {
                key: alarm for key, alarm in self._closed.items() if alarm.incident in retained
            }
            self._table = None

    def remove_closed_alarms(self, keys: Iterable[AlarmKey]) -> None:
        """Remove the closed alarms that have these `keys`."""
        for key in keys:
            del self._closed[key]
            self._table = None

    def get_closed_alarms(self) -> list[Alarm]:
        """Return the closed alarms."""
        return list(self._closed.values())

    def get_table(self) -> pl.DataFrame:
        """Return the alarm table, with `closed_by`, and the `shard` of each open alarm."""
        if self._table is None:
            alarms, shards = dict(self._closed), {}
            for shard, open_alarms in self._open.items():
                for key, alarm in open_alarms.items():
                    if not self._is_alarm_final(key):
                        alarms[key], shards[key] = alarm, shard
            table = build_record_table(list(alarms.values()), _COLUMNS | {"closed_by": pl.String()})
            self._table = table.with_columns(
                pl.Series("shard", [shards.get(key) for key in alarms], pl.String)
            )
        return self._table

    def _is_alarm_final(self, key: AlarmKey) -> bool:
        """Return whether the alarm has closed for good. One closed by a correction may reopen."""
        return key in self._closed and self._closed[key].closed_by != "correction"


def build_alarm_table(alarms: Sequence[Alarm], since: int | None = None) -> pl.DataFrame:
    """Return a row for each of `alarms` raised at or after `since`, in the order raised.

    If an alarm is given more than once, its last state is used.
    """
    latest = {
        get_alarm_key(alarm): alarm for alarm in alarms if since is None or alarm.raised >= since
    }
    return build_record_table([latest[key] for key in sorted(latest)], _COLUMNS)


def build_record_table(records: Sequence[object], columns: dict[str, pl.DataType]) -> pl.DataFrame:
    """Return the attributes of `records` that `columns` names. Times are in seconds since 1970."""

    def build_column(name: str, dtype: pl.DataType) -> pl.Series:
        values = [getattr(record, name) for record in records]
        if dtype == TIME_TYPE:
            return (pl.Series(name, values, pl.Int64) * 1_000_000).cast(dtype)
        return pl.Series(name, values, dtype)

    return pl.DataFrame([build_column(name, dtype) for name, dtype in columns.items()])
