"""The settings that a shard's state and output depend on."""

import re
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator

from busyhour.stream.changes import NetworkChange
from busyhour.stream.events import Event
from busyhour.stream.measures import (
    UNNAMED_MEASURE,
    Measure,
    complete_measure,
    infer_measure_type,
    split_id,
)
from busyhour.stream.zones import load_zone

MAX_HORIZON = 168
MAX_REGIMES = 24
MAX_PARTITIONS = 64
# A stored shard can resume only with the same values of these, and the same roll-ups.
STATE_SETTINGS = (
    "timezone",
    "horizon",
    "interval_minutes",
    "max_regimes",
    "feature_weights",
    "rbf",
)
# A change to these affects the state only from then on. A replay must use the earlier values.
REPLAYED_SETTINGS = ("holidays", "events", "changes", "alarm_threshold", "alarm_peers")


def _parse_minutes(value: object) -> object:
    seconds = isinstance(value, str) and re.fullmatch(r"(\d+) ?s", value)
    return int(seconds[1]) / 60 if seconds else value


class ModelSettings(Measure):
    """A shard's settings. The inherited `Measure` fields are the defaults for each measure."""

    timezone: str = "UTC"
    """The network's time zone, and that of times with none."""
    holidays: str | None = None
    """Public holidays, such as IT or NZ-AUK."""
    events: tuple[Event, ...] = ()
    """Your own special days and planned work."""
    changes: tuple[NetworkChange, ...] = ()
    """The cells that are renamed, split or retired."""
    renames_until: date | None = None
    """Later renames are not applied yet. It follows the traffic that is read; None applies all."""
    horizon: int = Field(24, ge=1, le=MAX_HORIZON)
    """Hours ahead, up to 168."""
    level: float = Field(80, lt=100)
    """The percentage of the traffic that the band should cover."""
    interval_minutes: Annotated[int | float, BeforeValidator(_parse_minutes)] = 60
    """The step from one record to the next, like 15 or 10s."""
    measures: dict[Annotated[str, Field(min_length=1)], Measure] = Field(default_factory=dict)
    value_name: str | None = None
    """The name of a single measure, whose ids have no suffix. By default, its column's name."""
    max_series: int = Field(2_000_000, ge=1)
    partitions: int | None = Field(None, ge=1, le=MAX_PARTITIONS)
    """The shards of each measure in a file. By default, it follows the number of series."""
    retire_after_days: int = Field(90, ge=2, le=3650)
    max_regimes: int = Field(12, ge=1, le=MAX_REGIMES)
    feature_weights: bool = True
    rbf: bool = True
    alarm_threshold: float = Field(1, ge=0.25, le=100)
    """Multiplies the alarm thresholds: higher gives fewer alarms, and misses more."""
    alarm_peers: Literal["regime", "shard", "none"] = "regime"

    @property
    def days_ahead(self) -> int:
        """The horizon in days, rounded up."""
        return -(-self.horizon // 24)

    @property
    def interval_seconds(self) -> int:
        """The duration of one record, in seconds."""
        return round(60 * self.interval_minutes)

    def copy_with_measures(self, names: Iterable[str]) -> Self:
        """Return a copy that also has the measures in `names`, with default settings if new."""
        return self.model_copy(update={"measures": dict.fromkeys(names, Measure()) | self.measures})

    def split_id(self, series_id: str) -> tuple[str, str]:
        """Return the cell and the measure name of `series_id`."""
        return split_id(series_id, self.measures)

    def get_declared_measure(self, name: str = UNNAMED_MEASURE) -> Measure:
        """Return the settings of the measure `name` over the defaults, with nothing inferred."""
        overrides = self.measures.get(name, Measure()).model_dump(exclude_none=True)
        defaults = {field: getattr(self, field) for field in Measure.model_fields}
        merged = defaults | overrides
        if overrides.get("measure_type") or merged["counter"]:
            defaults["rollup"] = None
        if overrides.get("rollup") or overrides.get("counter"):
            defaults["measure_type"] = None
        # A default does not sum a percentage, or any other measure that is never additive.
        evident_type = infer_measure_type(f"{name} {merged['unit'] or ''}")
        if evident_type in ("utilisation", "quality", "error") or merged["maximum"] in (1, 100):
            if defaults["rollup"] == "sum":
                defaults["rollup"] = None
            if name and defaults["measure_type"] in ("volume", "rate"):
                defaults["measure_type"] = None
        return Measure(**defaults | overrides)

    def resolve_measure(self, name: str = UNNAMED_MEASURE) -> Measure:
        """Return the effective settings of the measure `name`, with its type and roll-up set."""
        return complete_measure(name or self.value_name or "", self.get_declared_measure(name))

    def is_type_known(self, name: str = UNNAMED_MEASURE) -> bool:
        """Return whether the settings, the unit or the name give the type of the measure `name`."""
        declared = self.get_declared_measure(name)
        return bool(
            declared.measure_type
            or declared.rollup
            or declared.counter
            or declared.maximum in (1, 100)
            or infer_measure_type(f"{name or self.value_name or ''} {declared.unit or ''}")
        )

    @field_validator("interval_minutes")
    @classmethod
    def _validate_interval(cls, minutes: float) -> float:
        if not 1 / 60 <= minutes <= 60:
            raise ValueError(
                f"must be from 1 second to 60 minutes, such as 15 or 10s, not {minutes:g} minutes"
            )
        return minutes

    @field_validator("level")
    @classmethod
    def _validate_level(cls, level: float) -> float:
        if not level > 1:
            raise ValueError(f"must be a percentage above 1, such as 80 or 95, not {level:g}")
        return level

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        return load_zone(name).key
