"""The levels of several bands, and their columns."""

from collections.abc import Iterator, Sequence

from pydantic import ValidationError

from busyhour.stream.errors import InputError
from busyhour.stream.settings import ModelSettings


def validate_levels(requested: float | Sequence[float] | None, default: float) -> list[float]:
    """Return the distinct `requested` levels, in percent, or `[default]` if there are none."""
    levels = (
        [requested] if isinstance(requested, int | float | str) else list(requested or [default])
    )
    try:
        return list(dict.fromkeys(ModelSettings(level=level).level for level in levels))
    except ValidationError:
        raise InputError("a level is a percentage between 1 and 100, such as 80 or 95") from None


def iter_band_columns(levels: Sequence[float]) -> Iterator[str]:
    """Yield the names of the lower and the upper column for each of `levels`.

    >>> list(iter_band_columns([80, 95]))
    ['lower', 'upper', 'lower_95', 'upper_95']
    """
    yield from ("lower", "upper")
    for level in levels[1:]:
        yield from (f"lower_{level:.12g}", f"upper_{level:.12g}")
