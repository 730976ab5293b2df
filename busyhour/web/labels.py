"""Prometheus labels for the levels of a groups file."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable

_RESERVED_NAMES = {
    *("incident", "kind", "severity", "scope", "series"),
    *("alertname", "alertstate", "le", "quantile"),
    # Target labels, which the rule in deploy/prometheus/alerts.yml removes.
    *("instance", "job", "namespace", "pod", "container", "service", "endpoint"),
}


def build_group_labels(groups: Iterable[str]) -> dict[str, str]:
    """Return a label with a valid and distinct name for each of `groups`.

    >>> build_group_labels(["Site ID=A17", "Région=Nord", "job=7"])
    {'site_id': 'A17', 'region': 'Nord', 'group_job': '7'}
    """
    values = {level: value for level, _, value in (group.partition("=") for group in groups)}
    names = {level: _normalize_level(level) for level in values}
    name_counts = Counter(names.values())
    return {
        name if name == level or name_counts[name] == 1 else _append_hash(name, level): value
        for (level, value), name in zip(values.items(), names.values(), strict=True)
    }


def _normalize_level(level: str) -> str:
    decomposed = unicodedata.normalize("NFKD", level)
    text = "".join(character for character in decomposed if not unicodedata.combining(character))
    name = "_".join(re.findall("[a-z0-9]+", text.lower()))
    if name in _RESERVED_NAMES or not name[:1].isalpha():
        name = f"group_{name}".rstrip("_")
    # Other scripts have no ASCII form that could distinguish two levels.
    return name if text.isascii() else _append_hash(name, level)


def _append_hash(name: str, level: str) -> str:
    return f"{name}_{zlib.crc32(level.encode()):08x}"
