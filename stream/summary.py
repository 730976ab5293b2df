"""Read-only summaries of a shard. They do not affect forecasts."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class RegimeSummary:
    """The name, size and typical shape of one regime."""

    regime: int
    name: str
    """A label such as "daytime peak, quiet weekends", unique within the shard."""
    share: float
    series: int
    typical_day: list[float]
    """Load at each local hour of a working day, as a multiple of the day's mean."""
    centre: dict[str, float]
    """The traffic's shape at the regime's centre, in standard deviations from the shard's mean."""


@dataclass(frozen=True)
class ShardSummary:
    """A shard's counters, clustering statistics and forecast accuracy."""

    series: int
    clock: int | None
    """The watermark, in seconds since 1970."""
    records: int
    hours_closed: int
    series_retired: int
    leaves: int
    threshold: float
    regimes: int
    fuzzifier: float
    validity: dict[str, float]
    """partition_coefficient, partition_entropy, xie_beni and fukuyama_sugeno, once clustered."""
    feature_weights: dict[str, float]
    refreshes: int
    reclusterings: int
    drifts: int
    refresh_seconds: float
    """Wall time that this process has spent on refreshes."""
    error: list[float]
    """Running absolute error over traffic (WAPE) at each horizon; NaN until one has matured."""
    baseline_error: list[float]
    """The WAPE of the seasonal naive forecast, which is last week's value."""
    coverage: list[float]
    # A new field needs a default, since a viewer also reads the summaries of earlier releases.
    timezone: str = "UTC"
    measures: tuple[str, ...] = ()
    measure_types: dict[str, str] = field(default_factory=dict)
    """Each measure's type, by name. That of ids with no measure suffix is under the empty name."""
