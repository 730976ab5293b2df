"""Loads time zones from the tzdata package, ignoring the system's zone files."""

from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo


class _PackagedZone(ZoneInfo):
    def __reduce__(self) -> tuple[object, tuple[str]]:
        return load_zone, (self.key,)


@cache
def load_zone(name: str) -> ZoneInfo:
    """Return the IANA time zone `name`, or raise `ValueError` if it is unknown."""
    database = files("tzdata")
    if name not in (database / "zones").read_text().split():
        raise ValueError(f"unknown time zone {name!r}: use an IANA name such as Europe/Rome")
    with (database / "zoneinfo" / name).open("rb") as file:
        return _PackagedZone.from_file(file, name)
