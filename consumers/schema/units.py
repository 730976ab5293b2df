"""Checks that a feed's meaning is known, and that its units are those of the stored state."""

from collections.abc import Sequence

from busyhour.consumers.schema.values import read_unit
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.measures import UNNAMED_MEASURE
from busyhour.stream.settings import ModelSettings

_PLAIN_NAMES = {"", "value", "values", "_value", "y"}
"""The value columns and fields that are volumes unless the settings say otherwise."""


def require_measure_types(
    model: ModelSettings, measure_names: Sequence[str], value_names: Sequence[str] = ()
) -> None:
    """Raise InputError if sub-hourly records cannot be rolled up without a guess.

    Args:
        model: The settings, with the feed's step and measures.
        measure_names: The measures that have records.
        value_names: The columns or fields that hold the unnamed measure.
    """
    for name in measure_names:
        labels = [name] if name else value_names
        label = next((text for text in labels if text.casefold() not in _PLAIN_NAMES), None)
        if label and model.interval_minutes < 60 and not model.is_type_known(name):
            volume, rate = (
                Setting("measure_type", f"{name}={value}" if name else value)
                for value in ("volume", "rate")
            )
            raise InputError(
                t"{label!r} does not specify whether an hour is the sum or the mean of its "
                t"records: set {volume} if they are additive, as bytes or calls do, or {rate} for "
                t"bit/s, erlangs or connected users. The other types are utilisation, quality and "
                t"error"
            )


def get_units(model: ModelSettings) -> dict[str, str]:
    """Return the unit of each measure in `model` that has one."""
    names = UNNAMED_MEASURE, *model.measures
    return {name: unit for name in names if (unit := model.resolve_measure(name).unit)}


def check_units(stored: dict[str, str], requested: dict[str, str]) -> None:
    """Raise InputError if a measure's unit in `requested` differs from its unit in `stored`."""
    for name, stored_unit in stored.items():
        requested_unit = requested.get(name, stored_unit)
        stored_parsed, requested_parsed = read_unit(stored_unit), read_unit(requested_unit)
        if (stored_parsed or stored_unit.casefold()) != (
            requested_parsed or requested_unit.casefold()
        ):
            value = f"{name}={stored_unit}" if name else stored_unit
            raise InputError(
                t"the stored state has {name or 'its traffic'} in {stored_unit}, "
                t"and this run in {requested_unit}: "
                t"set {Setting('unit', value)}, which converts values that state their unit"
            )
