"""Normalization of series ids, column names and measure names."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from busyhour.consumers.schema.values import read_unit
from busyhour.stream.measures import append_measure

MAX_ID_LENGTH = 256
BAD_ID = f"a series id has 1 to {MAX_ID_LENGTH} characters"


def normalize_id(field: str | float) -> str:
    """Return `field` as text in Unicode NFC, without padding, NULs or no-break spaces."""
    if not isinstance(field, str):
        return str(field).removesuffix(".0")
    if not field.isascii():
        field = unicodedata.normalize("NFC", field).replace("\xa0", " ")
    return field.replace("\0", "").strip()


def build_series_id(fields: Sequence[str | float]) -> str | None:
    """Join `fields` into a series id; return None if one is empty or the id is too long.

    Slashes are escaped, so that ("a/b", "c") and ("a", "b/c") give different ids.
    """
    if len(fields) == 1:
        name = normalize_id(fields[0])
    elif all(parts := [normalize_id(field) for field in fields]):
        name = "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)
    else:
        return None
    return name if 0 < len(name) <= MAX_ID_LENGTH else None


@lru_cache(maxsize=2**18)
def normalize_name(name: str) -> str:
    """Return `name` casefolded, without spaces, punctuation or a bracketed suffix."""
    folded = unicodedata.normalize("NFKC", name[: 4 * MAX_ID_LENGTH]).casefold()
    return re.sub(r"[\W_]", "", re.sub(r"(?<=.)[(\[].*[)\]]\s*$", "", folded))


def get_bracketed_suffix(name: str) -> str:
    """Return the text in the trailing brackets of `name`, such as its unit, or ""."""
    match = re.search(r"[(\[]([^()\[\]]*)[)\]]\s*$", name)
    return match[1].strip() if match else ""


def are_equivalent_names(name: str, other: str) -> bool:
    """Return whether `name` and `other` differ only in case, punctuation or unit.

    >>> are_equivalent_names("DL (GB)", "dl [MB]")
    True
    >>> are_equivalent_names("Users (max)", "Users (avg)")
    False
    """
    is_same_name = normalize_name(name) == normalize_name(other)
    return is_same_name and not _have_different_qualifiers(name, other)


def _have_different_qualifiers(*names: str) -> bool:
    suffixes = map(get_bracketed_suffix, names)
    return len({normalize_name(suffix) for suffix in suffixes if not read_unit(suffix)}) > 1


def find_measure(name: str, measures: Sequence[str]) -> str | None:
    """Return the only one of `measures` that `name` matches, or None.

    Names are compared after `normalize_name`, and either may omit the leading segments of a dotted
    path.

    >>> find_measure("DL (GB)", ["kpi.dl", "kpi.ul"])
    'kpi.dl'
    """
    if name in measures:
        return name
    matches = [measure for measure in measures if are_equivalent_names(measure, name)] or [
        measure
        for measure in measures
        if (
            normalize_name(name) in _get_path_suffixes(measure)
            or normalize_name(measure) in _get_path_suffixes(name)
        )
        and not _have_different_qualifiers(measure, name)
    ]
    return matches[0] if len(matches) == 1 else None


def canonicalize_id(name: str, measures: Sequence[str]) -> str:
    """Return the id `name` with its measure suffix spelled as in `measures`.

    With only one measure, the suffix is removed.

    >>> canonicalize_id("7/A/DL (Mb/s)", ["kpi.dl", "kpi.ul"])
    '7/A/kpi.dl'
    >>> canonicalize_id("7/A/dl", ["kpi.dl"])
    '7/A'
    """
    for slash in reversed([index for index, character in enumerate(name) if character == "/"]):
        if measure := _find_measure_cached(name[slash + 1 :], tuple(measures)):
            return append_measure(name[:slash], measure) if len(measures) > 1 else name[:slash]
    return name


_find_measure_cached = lru_cache(maxsize=1024)(find_measure)


def _get_path_suffixes(path: str) -> list[str]:
    return [
        normalize_name(path[index + 1 :])
        for index, character in enumerate(path)
        if character == "."
    ]
