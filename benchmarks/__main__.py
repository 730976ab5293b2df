"""Run the comparisons with peers, or the named benchmarks, and write build/bench.json.

Each runs in a separate process, so that none inherits another's memory, threads or warm caches.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

BENCHMARK_DIRECTORY = Path(__file__).parent
RESULTS_PATH = BENCHMARK_DIRECTORY.parent / "build" / "bench.json"
_RUNNER = """
import json, pathlib, sys
from benchmarks.{name} import run_benchmark
pathlib.Path(sys.argv[1]).write_text(json.dumps(run_benchmark(), default=float))
"""


def list_benchmarks() -> list[str]:
    """Return the names of the modules that define `run_benchmark`."""
    return sorted(
        path.stem
        for path in BENCHMARK_DIRECTORY.glob("[a-z]*.py")
        if "\ndef run_benchmark(" in path.read_text()
    )


def _is_comparison(name: str) -> bool:
    return "_vs_" in name or name == "file_two_cores"


def main() -> None:
    """Run the benchmarks that the command line selects, and exit with 1 if any fails."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    available = list_benchmarks()
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(available))
    parser.add_argument("--all", action="store_true", help="takes about half an hour")
    options = parser.parse_args()
    if unknown := set(options.names) - set(available):
        parser.error(f"unknown benchmark {min(unknown)!r}: choose from {', '.join(available)}")
    selected = options.names or [name for name in available if options.all or _is_comparison(name)]

    # A run of named benchmarks updates their results and retains the others.
    stored_results = {}
    if options.names and RESULTS_PATH.exists():
        stored_results = json.loads(RESULTS_PATH.read_text())
    RESULTS_PATH.parent.mkdir(exist_ok=True)
    results, failed = {}, []
    for name in selected:
        print(f"\n== {name}", flush=True)
        with TemporaryDirectory() as temp_directory:
            result_path = Path(temp_directory, "results.json")
            command = [sys.executable, "-c", _RUNNER.format(name=name), result_path]
            if subprocess.run(command, cwd=BENCHMARK_DIRECTORY.parent).returncode:
                failed.append(name)
            else:
                results |= json.loads(result_path.read_text())
        RESULTS_PATH.write_text(json.dumps(stored_results | results, indent=2) + "\n")

    print(f"\n== {RESULTS_PATH}")
    for name, value in results.items():
        print(f"{name:40}{value:12,.2f}")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
