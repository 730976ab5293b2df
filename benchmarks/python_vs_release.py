"""`update` and `forecast` of one hour of ten series in pandas, against release 0.1.0."""

import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.files import HOURS, simulate_traffic
from tests.support.releases import ROOT, run_in_release

TIMED_HOURS = 4 * 24
# Both versions run this program, so it uses only the public API. The first day is a warm-up.
_PROGRAM = f"""
import sys, time
import polars as pl
from busyhour import Forecaster

hours = pl.read_parquet(sys.argv[1]).partition_by("timestamp")
forecaster, seconds = Forecaster().update(pl.concat(hours[:{HOURS}]).to_pandas()), []
for hour in hours[{HOURS}:]:
    frame = hour.to_pandas()
    start = time.perf_counter()
    forecaster.update(frame).forecast()
    seconds.append(time.perf_counter() - start)
print(1000 * sum(seconds[24:]) / len(seconds[24:]))
"""


def run_benchmark() -> dict[str, float]:
    """Return the release's median time per hour divided by this version's."""
    current_timings, release_timings = [], []
    with TemporaryDirectory() as directory:
        path = Path(directory, "traffic.parquet")
        simulate_traffic(10, 0, HOURS + TIMED_HOURS).write_parquet(path)
        for _ in range(3):
            output = subprocess.check_output([sys.executable, "-c", _PROGRAM, path], cwd=ROOT)
            current_timings.append(float(output))
            release_timings.append(float(run_in_release("0.1.0", "-c", _PROGRAM, path)))
    current_ms, release_ms = median(current_timings), median(release_timings)
    print(f"ms per hour: this version {current_ms:.1f}, release 0.1.0 {release_ms:.1f}")
    return {"python_vs_release": release_ms / current_ms}


if __name__ == "__main__":
    print(run_benchmark())
