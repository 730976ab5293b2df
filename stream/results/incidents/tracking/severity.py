"""An incident's severity, by depth, extent and traffic lost. None of them has a unit.

*Depth* is the fraction of the expected traffic that is lost.
"""

from busyhour.stream.results.groups import NETWORK_GROUP
from busyhour.stream.results.incidents.tracking.faults import Fault

MINOR, MAJOR, CRITICAL = range(3)

DEAD_DEPTH = 0.99
DEEP_DEPTH = 0.9
NETWORK_DEPTH = 1 / 3
WIDE_CELL_COUNT = 20
MAJOR_LOST_CELLS = 14  # depth times cells
MAJOR_CELL_HOURS = 48  # traffic lost, in hours of the mean cell; at most one hour of the network
SHALLOW_MULTIPLE = 4  # of that traffic, for a loss under DEEP_DEPTH


def compute_major_loss(mean_traffic: float, network_size: int) -> float:
    """Return the traffic from which a deep loss is MAJOR.

    The network has `network_size` cells, each with `mean_traffic` in an hour.
    """
    return mean_traffic * min(MAJOR_CELL_HOURS, network_size)


def compute_severity(fault: Fault, cell_count: int, major_loss: float) -> int:
    """Return MINOR, MAJOR or CRITICAL for a `fault` of `cell_count` cells, given `major_loss`."""
    if not fault.is_harmful:
        return MINOR
    depth, is_network = 1 - (1 + fault.shift) ** 3, fault.scope == NETWORK_GROUP
    is_wide = is_network or cell_count >= WIDE_CELL_COUNT
    if not fault.is_traffic_loss:
        is_deep = fault.kind == "drop" and depth >= DEEP_DEPTH
        return MAJOR if is_wide or (fault.is_group and is_deep) else MINOR
    if fault.is_group and depth >= DEAD_DEPTH:
        # A site that is only silent may still carry traffic.
        return CRITICAL if fault.kind == "drop" or is_wide else MAJOR
    if depth * cell_count >= MAJOR_LOST_CELLS or (is_network and depth >= NETWORK_DEPTH):
        return MAJOR
    min_loss = major_loss * (1 if depth >= DEEP_DEPTH else SHALLOW_MULTIPLE)
    return MAJOR if fault.expected - fault.actual > min_loss > 0 else MINOR
