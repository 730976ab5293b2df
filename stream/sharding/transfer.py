"""Moves stored series between shards, after a change of the keys that route them."""

from collections.abc import Callable, Sequence

import numpy as np

from busyhour.stream.shard import Shard
from busyhour.stream.sharding.router import ShardKey
from busyhour.stream.tables import StoredState

# By part and clock: the per-series arrays that hold a reading of that clock, or 0 for none.
_CLOCK_READINGS = {
    ("ingest", "watermark.elapsed"): ("cursors.last_seen_at",),
    ("alarms", "log.steps"): ("liveness_states.last_seen_step", "liveness_states.due"),
    ("alarms", "record_clock.ticks"): ("early_states.last_seen_tick", "early_states.due"),
}
# The series has not reported in the target's round, and its quarantined records are discarded.
_CLEARED_ARRAYS = ("cursors.round", "cursors.quarantined_record_count")


def redistribute_series(
    shards: Sequence[Shard], keys: Sequence[ShardKey], get_key: Callable[[str], ShardKey]
) -> dict[ShardKey, Shard]:
    """Return the shards by key, with each series in the shard of `get_key(id)`.

    A new shard starts with the regimes and SVRs of the shard that its series come from.

    Args:
        shards: The shards, which are consumed. They keep their positions in the result.
        keys: The present key of each.
        get_key: Returns the key that a series must have.
    """
    required_keys = [dict.fromkeys(map(get_key, shard.names)) for shard in shards]
    keys = list(keys)
    for index, required in enumerate(required_keys):
        if keys[index] not in required:
            keys[index] = next((key for key in required if key not in keys), keys[index])
    result = dict(zip(keys, shards, strict=True))
    for source_key, required in zip(keys, required_keys, strict=True):
        source = result[source_key]
        for key in required:
            if key not in result:
                result[key] = _retain_series(_copy_shard(source), key, get_key)
            elif key != source_key:
                slots = [slot for slot, name in enumerate(source.names) if get_key(name) == key]
                _copy_series(source, slots, result[key])
        if required.keys() - {source_key}:
            result[source_key] = _retain_series(source, source_key, get_key)
    return result


def _copy_shard(shard: Shard) -> Shard:
    return Shard.restore_state(shard.settings, shard.export_state(), shard.retires_series)


def _retain_series(shard: Shard, key: ShardKey, get_key: Callable[[str], ShardKey]) -> Shard:
    """Return `shard` with only the series of `key`, as a copy: its tables never shrink."""
    shard.discard_series(lambda name: get_key(name) != key)
    return _copy_shard(shard)


def _copy_series(source: Shard, slots: list[int], target: Shard) -> None:
    """Append the series in `slots` of `source` to `target`."""
    first_slot, sources, previous = len(target), source.export_state(), target.export_state()
    target.add_series([source.names[slot] for slot in slots])
    targets = target.export_state()
    for part, arrays in targets.items():
        for name, array in arrays.items():
            # The arrays that have grown have a row for each slot, except the packed ids.
            if len(array) > len(previous[part][name]) and name not in ("names", "names_ends"):
                array[first_slot:] = 0 if name in _CLEARED_ARRAYS else sources[part][name][slots]
    ingest = targets["ingest"]
    ingest["counts.single_record"] += ingest["cursors.single_record"][first_slot:].sum()
    _convert_clock_readings(sources, targets, first_slot)


def _convert_clock_readings(sources: StoredState, targets: StoredState, first_slot: int) -> None:
    for (part, clock), names in _CLOCK_READINGS.items():
        for name in names if clock in targets[part] else ():
            readings = targets[part][name][first_slot:]
            shifted = np.maximum(readings + targets[part][clock] - sources[part][clock], 1)
            readings[:] = np.where(readings > 0, shifted, 0)
