"""The message on the forecast topic.

`FORECAST_FIELDS` is its only declaration. The message class, the encoder, the decoder, the viewer's
dtype and the API's row derive from it. To add a field, add an attribute to `Forecasts` or
`PeakRisk`, and an entry of the same name here. Make it optional, so that the messages already on a
topic remain readable.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from busyhour.consumers.schema.times import format_iso_times
from busyhour.stream.records import SOURCE_LABELS
from busyhour.stream.results.totals import CURVE_NAMES
from busyhour.stream.settings import MAX_HORIZON

Time = Annotated[datetime, msgspec.Meta(tz=True)]

_EPOCH = datetime.fromtimestamp(0, UTC)
_SOURCE_CODES = {label: code for code, label in SOURCE_LABELS.items()}
_UNKNOWN_SOURCE = 255  # from a newer worker


def to_datetime(timestamp: int) -> datetime:
    """Convert `timestamp`, in seconds since 1970, to a datetime in UTC."""
    return _EPOCH + timedelta(seconds=int(timestamp))


class FieldType(NamedTuple):
    """How the values of a field are typed in JSON, stored, and converted between the two."""

    annotation: Any
    dtype: DTypeLike | None = None
    """None if the field is not part of `LATEST_DTYPE`."""
    encode: Callable[[Any], Iterable[Any]] = iter
    """From a column of an array to values that orjson writes. NaN is written as null."""
    decode: Callable[[Sequence[Any]], Any] = tuple
    """From the values of several messages to a column. NumPy reads None as NaN."""


class MessageField(NamedTuple):
    """One field of the forecast message."""

    name: str
    type: FieldType
    description: str | None = None
    optional: bool = False
    """Whether it may be null or absent."""
    in_api: bool = True
    """Whether the API's row for a series has the stored value."""

    @property
    def annotation(self) -> Any:
        """The field's Python type."""
        return self.type.annotation | None if self.optional else self.type.annotation


def _encode_counts(counts: NDArray[np.int32]) -> list[int | None]:
    return [count if count >= 0 else None for count in counts.tolist()]


_TEXT = FieldType(str)
_CURVE = FieldType(
    Annotated[list[float], msgspec.Meta(min_length=1, max_length=MAX_HORIZON)],
    encode=np.ascontiguousarray,
)
_FLOAT32 = FieldType(float, np.float32)
_FLOAT64 = FieldType(float, np.float64, np.ndarray.tolist)
_BOOL = FieldType(bool, np.bool_, np.ndarray.tolist)
_TIME = FieldType(
    Time, np.int64, format_iso_times, lambda times: list(map(datetime.timestamp, times))
)
_COUNT = FieldType(
    Annotated[int, msgspec.Meta(ge=0, lt=2**31)],
    np.int32,
    _encode_counts,
    lambda counts: [-1 if count is None else count for count in counts],
)
_SOURCE = FieldType(
    str,
    np.uint8,
    lambda codes: [SOURCE_LABELS.get(code, "unknown") for code in codes.tolist()],
    lambda labels: [_SOURCE_CODES.get(label, _UNKNOWN_SOURCE) for label in labels],
)
_PARTS = FieldType(
    tuple[float | None, float | None, float | None], (np.float32, 3), np.ascontiguousarray
)

FORECAST_FIELDS = (
    MessageField("series_id", _TEXT, in_api=False),
    MessageField("shard", _TEXT, in_api=False),
    MessageField("origin", _TIME, "The last hour observed."),
    MessageField("actual", _FLOAT64),
    *(MessageField(name, _CURVE, in_api=False) for name in CURVE_NAMES),
    MessageField("level", _FLOAT64, "The band's level, in percent."),
    MessageField("source", _SOURCE),
    MessageField("revision", _COUNT, in_api=False),
    MessageField("provisional", _BOOL, "The origin's hour is incomplete."),
    MessageField("busy_hour", _TIME),
    MessageField("busy_load", _FLOAT32, "The highest of the next 24 hours' medians."),
    MessageField("busy_parts", _PARTS, in_api=False),
    MessageField("peak", _FLOAT32, "The median of the highest of the next 24 hours."),
    MessageField("peak_lower", _FLOAT32, optional=True),
    MessageField("peak_upper", _FLOAT32, optional=True),
    MessageField("regime", _COUNT, optional=True),
    MessageField("anomaly", _FLOAT32, optional=True, in_api=False),
    MessageField("expected", _FLOAT32, optional=True, in_api=False),
    MessageField("last_week", _FLOAT32, optional=True, in_api=False),
    MessageField("capacity", _FLOAT64, optional=True),
    MessageField("exceed_chance", _FLOAT32, "Within 24 hours of the origin.", optional=True),
    MessageField("hours_to_exceed", _COUNT, "Counted from the origin.", optional=True),
    MessageField("channels", _COUNT, optional=True),
)
"""Optional fields come last."""

STORED_FIELDS = tuple(field for field in FORECAST_FIELDS if field.type.dtype is not None)
API_FIELDS = tuple(field for field in STORED_FIELDS if field.in_api)
LATEST_DTYPE = np.dtype([(field.name, field.type.dtype) for field in STORED_FIELDS], align=True)
"""The viewer's row for a forecast. An unknown value is NaN, or -1 in an integer field."""

ForecastMessage: Any = msgspec.defstruct(
    "ForecastMessage",
    [
        (field.name, field.annotation, None) if field.optional else (field.name, field.annotation)
        for field in FORECAST_FIELDS
    ],
    gc=False,
)
