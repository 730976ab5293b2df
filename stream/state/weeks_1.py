"""The migration to version 1 of the `weeks` part, which earlier releases did not have."""

import numpy as np

from busyhour.stream.series.state.weekly_loads import WEEKLY_FIELDS
from busyhour.stream.tables import StoredState


def init_weekly_loads(stored: StoredState) -> None:
    """Add empty weekly loads to `stored`. The history supplies the first four weeks."""
    empty = np.zeros(len(stored["history"]["histories.hour"]), WEEKLY_FIELDS)
    stored["weeks"] = {name: empty[name] for name, *_ in WEEKLY_FIELDS}
