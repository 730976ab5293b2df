"""The newest state of the open and the recently ended alarms and incidents."""

from collections.abc import Iterable, Mapping
from itertools import islice

import polars as pl

from busyhour.stream.records import Alarm, Incident
from busyhour.stream.results.alarms import AlarmKey, AlarmLog, get_alarm_key


class FaultLog:
    """Stores alarms, incidents and each alarm's incident, which may arrive in any order."""

    def __init__(self) -> None:
        self._alarm_log = AlarmLog()
        self._incident_ids: dict[AlarmKey, str] = {}
        self._open: dict[str, dict[str, Incident]] = {}
        self._ended: dict[str, Incident] = {}
        self._alarm_table: pl.DataFrame | None = None

    def add_alarms(self, alarms: Iterable[Alarm], shard: str, open_count: int | None) -> None:
        """Store `alarms`. `shard` and `open_count` are as in `AlarmLog.add_alarms`."""
        self._alarm_log.add_alarms(alarms, shard, open_count)
        self._alarm_table = None

    def assign_alarms(self, incident_ids: Mapping[AlarmKey, str]) -> None:
        """Store each alarm's entry in `incident_ids`, which overrides its own `incident`."""
        self._incident_ids |= incident_ids
        self._alarm_table = None

    def add_incidents(
        self, incidents: Iterable[Incident], shard: str, open_count: int | None
    ) -> None:
        """Store openings, changes and closings.

        Args:
            incidents: In the order in which they were reported. The newest state holds.
            shard: Identifies the consumer group that reported them.
            open_count: Ends a full listing: the open incidents of `shard` are the last `open_count`
                that were added as open, and any others are discarded.
        """
        open_incidents = self._open.setdefault(shard, {})
        for incident in incidents:
            for incidents_by_id in self._ended, *self._open.values():
                incidents_by_id.pop(incident.incident, None)
            (open_incidents if incident.end is None else self._ended)[incident.incident] = incident
        if open_count is not None:
            for key in list(islice(open_incidents, max(len(open_incidents) - open_count, 0))):
                del open_incidents[key]

    def evict_ended(self, until: int) -> None:
        """Remove the incidents that ended by the timestamp `until`, with their closed alarms."""
        self._ended = {
            incident_id: incident
            for incident_id, incident in self._ended.items()
            if (incident.end or 0) > until
        }
        expired_keys = [
            key
            for alarm in self._alarm_log.get_closed_alarms()
            if (alarm.end or 0) <= until
            and not self._has_incident(
                self._incident_ids.get(key := get_alarm_key(alarm), alarm.incident)
            )
        ]
        if expired_keys:
            self._alarm_log.remove_closed_alarms(expired_keys)
            self._alarm_table = None
        self._incident_ids = {
            key: incident_id
            for key, incident_id in self._incident_ids.items()
            if key[0] > until or self._has_incident(incident_id)
        }

    def get_incidents(self) -> list[Incident]:
        """Return the open and the ended incidents."""
        return [
            incident for by_id in (*self._open.values(), self._ended) for incident in by_id.values()
        ]

    def get_alarm_table(self) -> pl.DataFrame:
        """Return `AlarmLog.get_table`, with each alarm's current `incident`."""
        if self._alarm_table is None:
            table = self._alarm_log.get_table()
            rows = table.select(pl.col("raised").dt.epoch("s"), "series_id", "kind", "incident")
            ids = [self._incident_ids.get(row[:3], row[3]) for row in rows.iter_rows()]
            self._alarm_table = table.with_columns(pl.Series("incident", ids, pl.String))
        return self._alarm_table

    def _has_incident(self, incident_id: str) -> bool:
        return incident_id in self._ended or any(incident_id in ids for ids in self._open.values())
