"""A fault, and the rules that relate two faults whose series overlap."""

from dataclasses import dataclass

from busyhour.stream.results.incidents.tracking import tuning
from busyhour.stream.results.incidents.tracking.topology import MeasureInfo
from busyhour.stream.time.hours import SECONDS_PER_HOUR

FEED_KINDS = ("stuck", "rescaled")


@dataclass(slots=True)
class Fault:
    """A deviation of one measure in one scope."""

    scope: str
    size: int
    """The number of cells in the scope."""
    is_group: bool
    kind: str
    measure: MeasureInfo
    shift: float
    start: int = 0
    expected: float = 0.0
    actual: float = 0.0
    is_pooled: bool = False
    """Whether pooled evidence opened it. If not, it lasts as long as its alarms."""

    @property
    def is_traffic_loss(self) -> bool:
        """Whether traffic is lost, as opposed to gained, degraded or misreported."""
        return self.measure.is_traffic and self.kind in ("drop", "silent")

    @property
    def is_harmful(self) -> bool:
        """Whether it is anything but a rise in traffic or quality, or a drop in errors."""
        return self.kind != ("rise" if self.measure.harmful_sign < 0 else "drop")

    def covers(self, other: Fault) -> bool:
        """Return whether this scope is at least as wide as that of `other`, which it overlaps."""
        return (
            self.size >= other.size and self.is_group >= other.is_group
        ) or self.scope == other.scope

    def supersedes(self, other: Fault) -> bool:
        """Return whether this is a fault of its own, although `other` includes its series."""
        is_same_measure = self.measure.name == other.measure.name
        if self.kind in FEED_KINDS:
            return is_same_measure and self.kind != other.kind
        if not self.is_traffic_loss:
            return self.is_harmful and not other.is_harmful
        if other.kind in FEED_KINDS and is_same_measure:
            return self.kind == "silent"
        return not other.is_traffic_loss or is_much_deeper(self.shift, other.shift)

    def takes_over(self, other: Fault) -> bool:
        """Return whether `other`, which is narrower and overlaps, is a part of this fault."""
        if (
            self.is_traffic_loss
            and other.is_traffic_loss
            and is_much_deeper(self.shift, other.shift)
        ):
            return True
        is_recent = other.start >= self.start - tuning.HISTORY_HOURS * SECONDS_PER_HOUR
        if self.kind in FEED_KINDS and self.supersedes(other):
            return is_recent
        is_alike = self.kind == other.kind or self.measure.name != other.measure.name
        is_weaker = other.is_traffic_loss > self.is_traffic_loss
        return is_recent and is_alike and not is_weaker and not other.supersedes(self)


def is_much_deeper(shift: float, other_shift: float) -> bool:
    """Return whether a loss of `shift` is too deep to be the same fault as one of `other_shift`."""
    return 1 + shift < tuning.SPLIT_RATIO * (1 + other_shift) - tuning.SPLIT_MARGIN


def compute_shift(expected: float, actual: float) -> float:
    """Return the shift from the traffic `expected` to `actual`; 0 if nothing is expected."""
    return float((actual / expected) ** (1 / 3) - 1) if expected > 0 else 0.0
