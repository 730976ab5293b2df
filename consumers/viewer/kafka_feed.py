"""Fills a view from the workers' topics: new messages at once, and the backlog in reverse."""

from dataclasses import replace

import numpy as np

from busyhour.consumers.kafka.tail import Tail, TailBatch
from busyhour.consumers.viewer.decode import (
    decode_alarms,
    decode_forecasts,
    decode_history,
    decode_incidents,
    decode_report,
)
from busyhour.consumers.viewer.view import View
from busyhour.stream.results.alarms import get_alarm_key
from busyhour.stream.results.store import Updates

_POLL_SECONDS = 0.25


def poll_into_view(tail: Tail, view: View) -> None:
    """Poll `tail` once, and store its messages in `view`."""
    batch = tail.poll(_POLL_SECONDS)
    if batch.is_reset:
        view.clear_state()
    for value in batch.summaries:
        if report := decode_report(value):
            view.set_report(*report)
        else:
            view.feed.unreadable_count += 1
    _apply_closings(view, batch)
    history = decode_history(batch.history)
    for update in history.alarm_updates:
        # A shard does not know an alarm's incident, which is in `history.incident_ids`.
        alarms = [replace(message.to_alarm(), incident="") for message in update.alarms]
        view.add_alarms(alarms, update.shard, update.open_count)
    for incident_update in history.incident_updates:
        incidents = [message.to_incident() for message in incident_update.incidents]
        view.add_incidents(incidents, incident_update.shard, incident_update.open_count)
    view.assign_alarms(history.incident_ids)
    _apply_updates(view, history.updates, history.unreadable_count)
    view.add_late_hours(history.late_hours)
    _apply_updates(view, *decode_forecasts(batch.new))
    for partition, values in batch.older.items():
        shard_updates, unreadable_count = decode_forecasts(values)
        _apply_updates(view, shard_updates, unreadable_count)
        for updates in shard_updates:
            origin = int(updates.latest_fields["origin"].max())
            view.backfill_complete[partition, updates.shard] = view.is_before_history(origin)
        if _is_loaded(view, partition):
            tail.stop_backfill(partition)
    view.feed.connected = tail.connected
    view.feed.has_failed |= not tail.connected
    view.set_loading(tail.backfilling)


def load_all_shards(tail: Tail, view: View) -> None:
    """Poll `tail` until `view` has the series of every partition of the workers' input topics."""
    checked_progress = None
    while True:
        progress = view.feed.message_count, dict(view.reports)
        poll_into_view(tail, view)
        is_idle = progress == (view.feed.message_count, view.reports) and not view.feed.loading
        if is_idle and tail.connected and progress != checked_progress:
            if _has_all_shards(tail, view):
                return
            checked_progress = progress


def _has_all_shards(tail: Tail, view: View) -> bool:
    with view.read(fresh=True) as status:
        sizes = np.bincount(status.shard, minlength=len(view.store.shards))
        stored_counts = dict(zip(view.store.shards, sizes.tolist(), strict=True))
    loaded_shards = {
        shard
        for shard, report in view.reports.items()
        if stored_counts.get(shard, 0) >= report.summary.series > 0
    }
    topics = {shard.rpartition("/")[0] for shard in stored_counts}
    return bool(loaded_shards) and loaded_shards >= tail.list_shards(topics) | {*stored_counts}


def _apply_closings(view: View, batch: TailBatch) -> None:
    """Store the closings on the event topics, whose retention is longer than the history topic's.

    What is open comes from the history topic alone, which has the current figures.
    """
    alarms, unreadable_alarm_count = decode_alarms(batch.alarms)
    closed_alarms = [alarm for alarm in alarms if alarm.end is not None]
    view.add_alarms(closed_alarms)
    view.assign_alarms({get_alarm_key(alarm): alarm.incident for alarm in closed_alarms})
    incidents, unreadable_incident_count = decode_incidents(batch.incidents)
    view.add_incidents([incident for incident in incidents if incident.end is not None])
    view.feed.unreadable_count += unreadable_alarm_count + unreadable_incident_count


def _is_loaded(view: View, partition: int) -> bool:
    """Return whether every shard's backfill of `partition` is complete.

    Shards that replayed a backlog wrote the same hours at distant offsets, so each is checked.
    """
    partition_flags = [
        is_complete
        for (partition_id, _), is_complete in view.backfill_complete.items()
        if partition_id == partition
    ]
    loaded_shards = {
        shard for (_, shard), is_complete in view.backfill_complete.items() if is_complete
    }
    return bool(partition_flags) and all(partition_flags) and loaded_shards >= view.reports.keys()


def _apply_updates(view: View, shard_updates: list[Updates], unreadable_count: int) -> None:
    view.feed.unreadable_count += unreadable_count
    for updates in shard_updates:
        view.add_updates(updates)
