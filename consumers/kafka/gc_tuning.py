"""Reduces the frequency of cyclic garbage collection on the hot path."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_GC_ALLOCATION_THRESHOLD = 500_000


@contextmanager
def raise_gc_threshold() -> Iterator[None]:
    """Raise the generation 0 threshold for the duration of the context.

    A batch's objects stay reachable until its commit. At the default threshold, traversing them
    costs a third of the run time.
    """
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD, 2, 2)
    try:
        yield
    finally:
        gc.set_threshold(*previous_thresholds)
