"""The stored description of each measure, and the checks of a later run's settings against it."""

import re
from collections.abc import Mapping

import numpy as np

from busyhour.stream.errors import Setting
from busyhour.stream.measures import UNNAMED_MEASURE, Measure
from busyhour.stream.settings import ModelSettings
from busyhour.stream.state.container import SnapshotError
from busyhour.stream.tables import NamedArrays
from busyhour.stream.time.hours import HOURS_PER_DAY

# An undeclared counter is detected within a day, so a series older than this is not one.
_MAX_UNDETECTED_HOURS = 2 * HOURS_PER_DAY


def get_rollups(settings: ModelSettings) -> dict[str, str | None]:
    """Return the effective roll-up of each measure in `settings`."""
    names = settings.measures or [UNNAMED_MEASURE]
    return {name: settings.resolve_measure(name).rollup for name in names}


def declare_measures(
    settings: ModelSettings, field: str, values: Mapping[str, object]
) -> ModelSettings:
    """Return a copy of `settings` with `field` set to the entry in `values` of each measure."""
    for name, value in values.items():
        changes: dict[str, object] = {field: value}
        if name in settings.measures:
            measure = settings.measures[name].model_copy(update=changes)
            changes = {"measures": settings.measures | {name: measure}}
        elif name:
            continue
        settings = settings.model_copy(update=changes)
    return settings


def infer_format_2_rollups(settings: ModelSettings) -> dict[str, str | None]:
    """Return the roll-ups that the history of a snapshot with `settings` was aggregated with.

    Formats 1 and 2 did not store a roll-up that their release inferred from a name.
    """
    rollups: dict[str, str | None] = {}
    for name in settings.measures or [UNNAMED_MEASURE]:
        declared = settings.get_declared_measure(name)
        label = f"{name} {declared.unit or ''}"
        words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|%", label)).lower()
        is_peak, is_rate, is_gauge, is_volume, is_share = (
            bool(re.search(rf"(?<!\S)({pattern})(?!\S)", words))
            for pattern in (
                "max(imum)?|peak",
                "[kmgt]?bps|erl(angs?)?|throughput|thp|rate|avg|average|mean",
                "users|ues|subscribers|concurrent|simultaneous",
                r"vol(ume)?|traffic|data|bytes?|[kmgt]i?b|att(empts?)?|succ\w*|fail\w*|new|total",
                "%|pct|perc(ent(age)?)?|util(i[sz]ation)?|ratio|occupancy|availability",
            )
        )
        is_rate |= bool(re.search(r"/s(ec(ond)?s?)?(?![a-z])", label)) or is_gauge > is_volume
        rollup = settings.rollup or ("max" if is_peak else "mean" if is_rate else "sum")
        if rollup == "sum" and (is_share or declared.maximum in (1, 100)):
            rollup = "mean"
        override = settings.measures.get(name, Measure()).rollup
        rollups[name] = override or (settings.rollup or "sum" if declared.counter else rollup)
    return rollups


def merge_descriptions(stored: ModelSettings, requested: ModelSettings) -> ModelSettings:
    """Return `requested`, with the value in `stored` for each part of a description it omits."""

    def find_omitted_fields(name: str, old: Measure, new: Measure) -> dict[str, object]:
        omitted = {
            field: getattr(old, field)
            for field in Measure.model_fields
            if getattr(new, field) is None
        }
        # A stored roll-up would hide that another declared type contradicts the history.
        if new.measure_type not in (None, stored.resolve_measure(name).measure_type):
            omitted.pop("rollup", None)
        return omitted

    measures = {
        name: measure.model_copy(
            update=find_omitted_fields(name, stored.measures.get(name, Measure()), measure)
        )
        for name, measure in requested.copy_with_measures(stored.measures).measures.items()
    }
    changes = find_omitted_fields(UNNAMED_MEASURE, stored, requested)
    changes |= {"measures": measures, "value_name": requested.value_name or stored.value_name}
    due_dates = filter(None, (requested.renames_until, stored.renames_until))
    changes["renames_until"] = max(due_dates, default=None)
    if "interval_minutes" not in requested.model_fields_set:
        changes["interval_minutes"] = stored.interval_minutes
    return requested.model_copy(update=changes)


def check_descriptions(
    stored: ModelSettings, requested: ModelSettings, ingest: NamedArrays, relearn: bool
) -> None:
    """Raise `SnapshotError` if `requested` gives a measure another meaning than its history has.

    Args:
        stored: The snapshot's settings.
        requested: The result of `merge_descriptions`.
        ingest: The snapshot's `ingest` part.
        relearn: Whether the user confirms a new unit or a new counter.
    """
    for index, name in enumerate([UNNAMED_MEASURE, *stored.measures]):
        in_measure = ingest["cursors.measure"] == index
        if not in_measure.any() and not name and stored.measures:
            continue
        old, new = stored.resolve_measure(name), requested.resolve_measure(name)
        declared, prefix = requested.get_declared_measure(name), f"{name}=" if name else ""
        subject = f"the stored state has {name or stored.value_name or 'its traffic'}"
        if new.counter and not old.counter:
            max_age = np.max(ingest["cursors.observed"][in_measure], initial=0)
            is_detected = ingest["cursors.cumulative"][in_measure].any()
            if max_age > _MAX_UNDETECTED_HOURS and not is_detected and not relearn:
                raise SnapshotError(
                    t"{subject} as plain values, not as a counter: omit {Setting('counter')}, "
                    t"or set {Setting('relearn')} to discard the history of these series"
                )
            continue
        if old.rollup != new.rollup and (
            stored.interval_minutes < 60 or (declared.rollup and stored.is_type_known(name))
        ):
            raise SnapshotError(
                t"the snapshot was created with {name and f'measures.{name}.'}rollup = "
                t"{old.rollup!r}, not {new.rollup!r}: restore the previous value with "
                t"{Setting('rollup', f'{prefix}{old.rollup}')}"
            )
        if relearn or not in_measure.any():
            continue
        if new.unit and not old.unit:
            raise SnapshotError(
                t"{subject} in no stated unit, and this run in {new.unit}: if the stored values "
                t"are in {new.unit}, set {Setting('relearn')} once; if they are in another unit, "
                t"also specify it with {Setting('unit')}"
            )
        is_inferred = not (declared.measure_type or declared.rollup or declared.maximum)
        # With only its unit stored, a measure may have any type that is aggregated alike.
        is_other = old.measure_type != new.measure_type and (
            stored.value_name or "volume" in (old.measure_type, new.measure_type)
        )
        if is_other and is_inferred and stored.is_type_known(name):
            raise SnapshotError(
                t"{subject} as {old.measure_type}, and {requested.value_name or name!r} is "
                t"{new.measure_type}: if they are the same measure, "
                t"set {Setting('measure_type', f'{prefix}{old.measure_type}')}"
            )
