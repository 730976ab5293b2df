"""Serializes and restores a set of shards. Each part of a shard's state has its own version."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, PositiveInt

from busyhour.stream.errors import Message, Setting
from busyhour.stream.settings import REPLAYED_SETTINGS, STATE_SETTINGS, ModelSettings
from busyhour.stream.shard import Shard
from busyhour.stream.sharding.router import ShardKey
from busyhour.stream.sharding.shard_set import DEFAULT_KEY, ShardSet
from busyhour.stream.state import format_1, format_2
from busyhour.stream.state.container import (
    ArraySpec,
    SnapshotError,
    SnapshotReader,
    describe_arrays,
    encode_snapshot,
    translate_decode_errors,
)
from busyhour.stream.state.descriptions import (
    check_descriptions,
    declare_measures,
    get_rollups,
    infer_format_2_rollups,
    merge_descriptions,
)
from busyhour.stream.state.holiday_names import rename_estimated_days
from busyhour.stream.state.relearning import RELEARNABLE_PARTS, drop_state_part
from busyhour.stream.state.steps import shorten_step
from busyhour.stream.state.versions import VERSIONS, upgrade_state
from busyhour.stream.tables import StoredState

# These determine the hour that a record belongs to, so the history depends on them.
_FIXED_SETTINGS = ("timezone", "interval_minutes")


class _PartHeader(BaseModel):
    version: int
    arrays: dict[str, ArraySpec]


class _Header(BaseModel):
    settings: dict[str, Any]
    notes: dict[str, Any]
    parts: dict[str, _PartHeader]
    """Those of the first shard, and the caller's."""
    further_shards: list[dict[str, _PartHeader]] = []
    shard_keys: list[ShardKey] = [DEFAULT_KEY]
    partition_counts: dict[str, PositiveInt] = {}
    backfill_times: list[tuple[ShardKey, int]] = []
    rollups: dict[str, str | None] = {}
    """By measure, so that a later release that infers another from a name keeps this one."""


@dataclass(frozen=True)
class RestoredSnapshot:
    """The restored shards, with the notes that were stored with them."""

    shard: ShardSet
    notes: dict[str, Any]
    relearned: bool
    """Whether any part was relearned from the history."""
    extra_parts: StoredState
    """The parts that `dump_shard` was given."""
    renamed_ids: dict[str, str]
    """The new id of each stored series that the changes have renamed since."""


def dump_shard(
    shard: Shard | ShardSet,
    notes: Mapping[str, Any] | None = None,
    extra_parts: StoredState | None = None,
) -> Iterator[bytes]:
    """Return the snapshot chunks of `shard`, with JSON-serializable `notes`.

    `extra_parts` are named arrays of the caller, which versions them itself. The shard must not be
    modified until the iterator is exhausted.
    """
    if isinstance(shard, Shard):
        shard = ShardSet(shard.settings, shards={DEFAULT_KEY: shard})
    states = [member.export_state() for member in shard.shards.values()]
    states[0] |= extra_parts or {}
    parts, *further_shards = (
        {
            name: _PartHeader(version=VERSIONS.get(name, 0), arrays=describe_arrays(arrays))
            for name, arrays in stored.items()
        }
        for stored in states
    )
    header = _Header(
        settings=shard.settings.model_dump(mode="json"),
        notes=dict(notes or {}),
        rollups=get_rollups(shard.settings),
        parts=parts,
        further_shards=further_shards,
        shard_keys=list(shard.shards),
        partition_counts=dict(shard.partition_counts),
        backfill_times=sorted(shard.backfill_times.items()),
    )
    arrays = (array for stored in states for part in stored.values() for array in part.values())
    return encode_snapshot(header, arrays)


def load(
    chunks: Iterable[bytes],
    settings: ModelSettings | None = None,
    relearn: bool = False,
    retire: bool = True,
    replaying: bool = False,
) -> RestoredSnapshot:
    """Restore the shards in a snapshot of this or any earlier release.

    An earlier release's shard is divided by measure, and each part keeps its regimes and SVRs.

    Args:
        chunks: The snapshot's chunks.
        settings: The settings to use; by default, the stored ones. The step, and each setting of a
            measure, keep their stored values if they are left out.
        relearn: Whether to relearn the regimes and SVRs if settings that they depend on have
            changed. If false, such a change raises `SnapshotError`.
        retire: Whether the shard removes idle series.
        replaying: Whether records that were already processed follow. If so, the stored values of
            `REPLAYED_SETTINGS` are kept, and the step cannot be shortened.
    """
    reader = SnapshotReader(iter(chunks))
    with translate_decode_errors():
        header, stored_settings = _read_header(reader)
        settings = merge_descriptions(stored_settings, settings or stored_settings)
        if replaying:
            settings = copy_replayed_settings(settings, stored_settings)
        old_step, new_step = stored_settings.interval_seconds, settings.interval_seconds
        is_shorter = new_step < old_step and not old_step % new_step and not replaying
        new_interval = {"interval_minutes": settings.interval_minutes} if is_shorter else {}
        changed = _check_settings(
            stored_settings.model_copy(update=new_interval), settings, relearn
        )
        shards, relearned = {}, False
        extra_parts: StoredState = {}
        for key, stored, versions in _iter_states(header, reader):
            extra_parts |= {name: stored.pop(name) for name in versions if not versions[name]}
            if reader.format < 3:
                format_2.rename_arrays(stored)
            if reader.format == 1 and stored_settings.holidays:
                rename_estimated_days(stored["holidays"]["holiday_key"], stored_settings.holidays)
            upgrade_state(stored, versions)
            # Format 1 stored no units, so it takes those of the run.
            check_descriptions(
                stored_settings, settings, stored["ingest"], relearn or reader.format == 1
            )
            if is_shorter:
                shorten_step(stored["ingest"], stored_settings, new_step)
            if changed:
                drop_state_part(stored, "regimes")
            relearned |= not stored.keys() >= set(RELEARNABLE_PARTS)
            shards[key] = Shard.restore_state(settings, stored, retire)
        reader.check_exhausted()
    partition_counts = header.partition_counts if isinstance(header, _Header) else {}
    shard = ShardSet(settings, retire, shards, partition_counts)
    if isinstance(header, _Header):
        shard.backfill_times = dict(header.backfill_times)
    renamed_ids = shard.migrate_changes(stored_settings)
    return RestoredSnapshot(shard, header.notes, relearned, extra_parts, renamed_ids)


def read_settings(chunks: Iterable[bytes], settings: ModelSettings) -> ModelSettings:
    """Return `settings` as `load` would complete them, reading only the header in `chunks`."""
    reader = SnapshotReader(iter(chunks))
    with translate_decode_errors():
        return merge_descriptions(_read_header(reader)[1], settings)


def copy_replayed_settings(settings: ModelSettings, source: ModelSettings) -> ModelSettings:
    """Return a copy of `settings` with the `REPLAYED_SETTINGS` of `source`."""
    return settings.model_copy(update={name: getattr(source, name) for name in REPLAYED_SETTINGS})


def _iter_states(
    header: _Header | format_1.Header, reader: SnapshotReader
) -> Iterator[tuple[ShardKey, StoredState, dict[str, int]]]:
    """Yield each shard's key, its parts and their versions."""
    if isinstance(header, format_1.Header):
        observed_arrays = reader.read_arrays(header.facts)
        stored = format_1.convert_to_parts(observed_arrays, reader.read_arrays(header.learned))
        yield DEFAULT_KEY, stored, dict.fromkeys(stored, 1)
        return
    for key, parts in zip(header.shard_keys, [header.parts, *header.further_shards], strict=True):
        stored = {name: reader.read_arrays(part.arrays) for name, part in parts.items()}
        yield key, stored, {name: part.version for name, part in parts.items()}


def _read_header(reader: SnapshotReader) -> tuple[_Header | format_1.Header, ModelSettings]:
    """Return the header, and the settings that describe the stored history."""
    header_model = format_1.Header if reader.format == 1 else _Header
    header = header_model.model_validate_json(reader.read_header())
    known_fields = header.settings.keys() & ModelSettings.model_fields.keys()
    settings = ModelSettings.model_validate({name: header.settings[name] for name in known_fields})
    if isinstance(header, _Header) and reader.format > 2:
        rollups = dict(header.rollups.items() - get_rollups(settings).items())
    else:
        rollups = infer_format_2_rollups(settings)
        # In format 2, the settings lack a unit that only an earlier run stated.
        units = dict(header.notes.get("units", {}))
        unstated = {n: unit for n, unit in units.items() if not settings.resolve_measure(n).unit}
        settings = declare_measures(settings, "unit", unstated)
    if settings.interval_minutes < 60:
        settings = declare_measures(settings, "rollup", rollups)
    return header, settings


def _check_settings(stored: ModelSettings, requested: ModelSettings, relearn: bool) -> bool:
    """Return whether any of `STATE_SETTINGS` changed. Raise if the change is not allowed."""
    changed = [name for name in STATE_SETTINGS if getattr(stored, name) != getattr(requested, name)]
    fixed_changed = any(name in _FIXED_SETTINGS for name in changed)
    if fixed_changed or (changed and not relearn):
        old_values, new_values = stored.model_dump(mode="json"), requested.model_dump(mode="json")
        changes = "; ".join(
            f"{name} = {old_values[name]!r}, not {new_values[name]!r}" for name in changed
        )
        hint: Message = ""
        if not fixed_changed:
            hint = t", or set {Setting('relearn')} to relearn from the stored history"
        raise SnapshotError(
            t"the snapshot was created with {changes}: restore the previous value{hint}"
        )
    return bool(changed)
