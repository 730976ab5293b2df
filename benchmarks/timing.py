"""Single-threaded CPU timing for comparisons."""

import time
from collections.abc import Callable

from threadpoolctl import threadpool_limits


def measure_min_seconds(*jobs: Callable[[], object], rounds: int = 3) -> list[float]:
    """Return the minimum CPU seconds of each of `jobs` over `rounds` runs, on one thread.

    The jobs are interleaved, so that noise affects all of them equally.
    """
    best = [float("inf")] * len(jobs)
    with threadpool_limits(1):
        for _ in range(rounds):
            for index, job in enumerate(jobs):
                start = time.process_time()
                job()
                best[index] = min(best[index], time.process_time() - start)
    return best
