"""Parsing of text values: a number with an optional prefix and unit, such as `1.27 Gb/s`.

The output unit never depends on other values, so files, messages and runs agree. By default, bits
and bytes are converted to millions (Mb/s, MB), and other values to their base unit.
"""

import re
from functools import lru_cache
from typing import NamedTuple

_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4, "p": 5, "kilo": 1, "mega": 2, "giga": 3, "tera": 4}
_POWERS |= {"mil": 2, "bil": 3, "bn": 3, "tri": 4}
_COUNT_UNITS = r"erl(?:ang)?s?|(?:call|user|session|flow|packet|pkt|req|request|msg)s?|ops|[pcr]"

# The prefix is non-greedy, so that `pps` is packets per second. Polars compiles this pattern too.
UNIT = (
    rf"(?i:(?P<prefix>{'|'.join(_POWERS)})??(?P<binary>i)? ?"
    rf"(?:(?P<base>bits?|bytes?|octets?|b|o|{_COUNT_UNITS}) ?(?P<rate>ps|/ ?(?:s|sec|second))?)?|%)"
)
_UNIT = re.compile(UNIT)
_VALUE = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*(.*)")
_MAX_VALUE_LENGTH = 64


class Unit(NamedTuple):
    """A parsed unit."""

    factor: float
    """The multiplier that converts a number in this unit to `standard`."""
    standard: str
    """`Mb`, `MB`, `Mb/s`, `MB/s`, `%`, `Erl`, `items` or `items/s`; empty for a bare prefix."""

    @property
    def kind(self) -> str:
        """The dimension, such as `mb/s`. Units of the same kind are convertible."""
        return self.standard.lower()

    @property
    def is_data(self) -> bool:
        """Whether the unit counts bits or bytes, or either per second."""
        return self.kind.startswith("mb")

    def get_conversion_factor(self, target: Unit | None) -> float:
        """Return the multiplier to `target`, or to `standard` if `target` is not of this kind."""
        if not (target and self.kind and target.kind == self.kind):
            return self.factor
        source_factor, target_factor = (
            unit.factor * (8 if "B" in unit.standard else 1) for unit in (self, target)
        )
        return source_factor / target_factor


@lru_cache(maxsize=1024)
def read_unit(text: str) -> Unit | None:
    """Return the unit in `text`, or None if it is not a unit of traffic.

    >>> read_unit("Gbps"), read_unit("K")
    (Unit(factor=1000.0, standard='Mb/s'), Unit(factor=1000.0, standard=''))
    """
    if not (parts := _UNIT.fullmatch(text)) or (parts["binary"] and not parts["prefix"]):
        return None
    power = _POWERS.get((parts["prefix"] or "").casefold(), 0)
    factor = (1024.0 if parts["binary"] else 1000.0) ** power
    base, rate = (parts["base"] or "").lower(), "/s" if parts["rate"] else ""
    if base.startswith(("b", "o")) and base != "ops":
        # MBps is bytes, but MBPS is Mbps in a header that is all capitals.
        bits = parts["base"] == "b" or base.startswith("bit") or text.endswith("BPS")
        return Unit(factor / 1e6, ("Mb" if bits else "MB") + rate)
    # Lowercase `m` means mega for bits and bytes (above), and milli otherwise, as in mErl.
    factor = 1e-3 if parts["prefix"] == "m" and not parts["binary"] else factor
    if base:
        return Unit(factor, "Erl" if base.startswith("erl") else "items" + rate)
    return Unit(factor, "%" if text == "%" else "")


def is_data_unit(text: str | None) -> bool:
    """Return whether `text` is a unit of bits or bytes, or of either per second."""
    return bool((unit := read_unit(text or "")) and unit.is_data)


def parse_value(text: str, unit: str | None = None) -> float | None:
    """Return the number in `text`, converted to `unit`, or None if it is not a number.

    The decimal mark must be a point, and thousands separators are not accepted.

    >>> parse_value("2.5 K"), parse_value("1.25 Gb/s"), parse_value("500 Mb/s", "Gbit/s")
    (2500.0, 1250.0, 0.5)
    """
    parts = _VALUE.fullmatch(text.strip()) if len(text) <= _MAX_VALUE_LENGTH else None
    if not parts or not (parsed_unit := read_unit(parts[2])):
        return None
    return float(parts[1]) * parsed_unit.get_conversion_factor(read_unit(unit or ""))
