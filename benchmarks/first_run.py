"""The first `forecast` after an install, with an empty kernel cache, against release 0.2.0."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.files import HOURS, simulate_traffic
from tests.support.releases import ROOT, extract_release


def time_command(source_directory: Path, cache_directory: Path, *arguments: object) -> float:
    """Return the seconds of the `busyhour` command with `arguments`.

    It runs the code in `source_directory`, and caches its kernels in `cache_directory`.
    """
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("NUMBA_", "BUSYHOUR_", "PYTHON"))
    }
    environment |= {"PYTHONPATH": str(source_directory), "NUMBA_CACHE_DIR": str(cache_directory)}

    def run_module(*words: object) -> None:
        command = [sys.executable, "-m", *map(str, words)]
        subprocess.run(command, cwd=source_directory, env=environment, check=True)

    run_module("compileall", "-q", "algorithms", "busyhour", "consumers", "stream")  # as pip does
    start = time.perf_counter()
    run_module("busyhour", *arguments)
    return time.perf_counter() - start


def run_benchmark() -> dict[str, float]:
    """Return this version's time for its first forecast divided by the release's."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        path = Path(directory, "traffic.parquet")
        simulate_traffic(10, 0, HOURS).write_parquet(path)
        forecast = "forecast", path, "--out", path.with_stem("forecasts")
        release = time_command(extract_release("0.2.0"), Path(directory, "release"), *forecast)
        first = time_command(ROOT, Path(directory, "current"), *forecast)
        # The other commands' kernels compile in the background. This waits for them.
        remainder = time_command(ROOT, Path(directory, "current"), "compile")
    print(f"first forecast: this version {first:.1f} s, release 0.2.0 {release:.1f} s")
    print(f"all other kernels: {remainder:.1f} s more")
    return {"first_run": first / release}


if __name__ == "__main__":
    print(run_benchmark())
