"""Per-measure settings. A feed with several measures names its series `cell/measure`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

MeasureType = Literal["volume", "rate", "utilisation", "quality", "error"]

UNNAMED_MEASURE = ""
"""The measure of a series whose id has no known measure suffix, as in a single-measure feed."""

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|%")
_LETTERS = re.compile(r"[A-Za-z]+")
_PER_TIME = re.compile(r"(?i)(/ ?|per[ _-]?)(s|secs?|seconds?|minute|hour)(?![a-z])")
_FALSE_PEAK = re.compile(r"(?i)(off|non)[ _-]?peak|wimax")

_PERCENT = "%|pct|perc|percent|percentage"
_RATIO = "ratio|fraction"
_SHARE = f"{_PERCENT}|{_RATIO}|rate|probability"
_DATA = "vol|volume|[kmgt]?(bytes?|bits?)|octets?|[kmgt]i?b|payload"
_THROUGHPUT = "throughput|thp|thrp|tput"
_TYPE_RULES: tuple[tuple[MeasureType, tuple[str, ...]], ...] = (
    ("error", ("latency|delay|rtt|jitter|bler|dcr",)),
    ("error", (r"drop\w*|dr|cdr|loss|lost|fail\w*|err|errors?|block\w*|discard\w*", _SHARE)),
    ("error", ("packet|pkt|frame", "loss")),
    ("error", ("unavail|unavailability|congestion|retrans\\w*", _SHARE)),
    ("quality", ("availability|accessibility|retainability|cssr|hosr|cqi|sinr|mos",)),
    ("quality", (r"succ\w*|sr|avail|answer|completion", _SHARE)),
    ("quality", ("sr", "rrc|e?rab|ho|handover|setup|attach|paging|rach")),
    ("quality", (_THROUGHPUT, f"user|ue|{_RATIO}")),
    ("utilisation", (_PERCENT,)),
    ("rate", ("per_time|[kmgt]?[bp]ps|[qrt]ps|erl|erlangs?",)),
    ("volume", (_DATA, "util|utili[sz]ation")),
    ("utilisation", (f"util|utili[sz]ation|occupancy|{_RATIO}",)),
    ("utilisation", ("prbs?|cpu", "usage|load")),
    ("rate", (f"{_THROUGHPUT}|(bit|data)?rate|bandwidth|speed|avg|average|mean|max|maximum",)),
    ("volume", (_DATA,)),
    ("rate", ("peak|concurrent|simultaneous",)),
    ("volume", (r"traffic|att|attempts?|succ\w*|fail\w*|new",)),
    ("rate", ("active|connected|online",)),
    ("volume", ("calls?|sms|packets?|pkts?|requests?|messages?|drops|errors|discards",)),
    ("rate", ("users?|ues?|subscribers?",)),
    ("volume", ("count|flows",)),
)
"""The first rule decides whose patterns each match a word of a measure's name or unit."""


def _parse_integer(value: object) -> object:
    """Convert a decimal string `value` to int, which pydantic does not do for a `Literal`."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class Measure(BaseModel):
    """The settings of one measure. None means the default."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    measure_type: MeasureType | None = None
    """What the values are: volume, rate, utilisation, quality or error."""
    rollup: Literal["sum", "mean", "max"] | None = None
    """How shorter records make an hour: sum, mean or max."""
    maximum: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The upper limit of forecasts and bands, such as 100."""
    counter: Annotated[Literal[32, 64] | None, BeforeValidator(_parse_integer)] = None
    """The values are readings of a cumulative counter of 32 or 64 bits."""
    unit: str | None = Field(None, min_length=1)
    """The unit that values are converted to, such as Mbit/s."""
    missing: Literal["unknown", "zero"] | None = None
    """What a step with no record holds: unknown, or zero if the feed omits its zeros."""


def _contains_word(label: str, pattern: str) -> bool:
    label = _FALSE_PEAK.sub(" ", label)
    words = _WORD.findall(label) + _LETTERS.findall(label)
    words += ["per_time"] * bool(_PER_TIME.search(label))
    return any(re.fullmatch(pattern, word.lower()) for word in words)


@lru_cache(maxsize=4096)
def infer_measure_type(label: str) -> MeasureType | None:
    """Return the type that `label`, a measure's name and unit, implies; None if it is not evident.

    >>> [infer_measure_type(label) for label in ("DL (GB)", "Active UE", "drop_rate", "load")]
    ['volume', 'rate', 'error', None]
    """
    for measure_type, patterns in _TYPE_RULES:
        if all(_contains_word(label, pattern) for pattern in patterns):
            return measure_type
    return None


@lru_cache(maxsize=4096)
def complete_measure(name: str, declared: Measure) -> Measure:
    """Return `declared` with the type, roll-up and maximum that it and `name` imply.

    A measure whose type is neither declared nor evident is a volume.
    """
    label = f"{name} {declared.unit or ''}"
    measure_type = declared.measure_type or infer_measure_type(label)
    rollup = declared.rollup or ("sum" if declared.counter else None)
    if not declared.measure_type:
        if rollup == "sum":
            measure_type = "volume"
        elif measure_type in (None, "volume"):
            is_bounded = declared.maximum in (1, 100)
            measure_type = "utilisation" if is_bounded else "rate" if rollup else "volume"
    if not rollup:
        is_peak = _contains_word(label, "max|maximum|peak")
        rollup = "sum" if measure_type == "volume" else "max" if is_peak else "mean"
    maximum = declared.maximum
    if not maximum and rollup != "sum":
        if _contains_word(label, _PERCENT):
            maximum = 100
        elif measure_type == "utilisation":
            maximum = 1 if _contains_word(label, _RATIO) else 100
    return declared.model_copy(
        update={"measure_type": measure_type, "rollup": rollup, "maximum": maximum}
    )


def append_measure(name: str, measure: str) -> str:
    """Return the series id for the cell `name` and `measure`."""
    return f"{name}/{measure}"


def unescape_id(series_id: str) -> str:
    """Return `series_id` as people write it, with the slashes inside its parts unescaped.

    >>> unescape_id("edge-a/Gi0%2F1")
    'edge-a/Gi0/1'
    """
    return series_id.replace("%2F", "/").replace("%25", "%")


def split_id(series_id: str, measures: Iterable[str]) -> tuple[str, str]:
    """Split `series_id` into cell and measure, at the longest suffix that is in `measures`.

    Both the cell and the measure may contain a slash.
    """
    matches = (name for name in measures if f"/{series_id}".endswith(f"/{name}"))
    measure = max(matches, key=len, default=UNNAMED_MEASURE)
    return series_id[: -len(measure) - 1] if measure else series_id, measure
