"""Time and memory to read a day of 15-minute 3GPP TS 32.435 files.

`python -m benchmarks.measurement_files CELLS CELLS_IN_A_FILE COUNTERS` runs another size.
"""

import gzip
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.consumers.sources.samples import START, build_measurement_xml

_READ = """
import pathlib, resource, sys
from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.settings import ModelSettings
files = FileSettings(value_column=["pmVol0", "pmVol1"])
traffic = read_traffic([pathlib.Path(sys.argv[1])], files, ModelSettings())
usage = resource.getrusage(resource.RUSAGE_SELF)
print(len(traffic), usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def run_benchmark(
    cells: int = 10_000, cells_per_file: int = 100, counters: int = 20
) -> dict[str, float]:
    """Return the CPU seconds and peak megabytes to read two counters of `cells` cells.

    Each file holds `cells_per_file` cells with `counters` counters each.
    """
    names = [f"pmVol{number}" for number in range(counters)]
    results = {f"c{n}": range(1000 + n, 1000 + n + counters) for n in range(cells_per_file)}
    with TemporaryDirectory() as directory:
        for quarter in range(96):
            end = START + timedelta(minutes=15 * (quarter + 1))
            text = build_measurement_xml(end, results, names, element="@").encode()
            for element in range(cells // cells_per_file):
                compressed = gzip.compress(text.replace(b"@", b"enb%d" % element), 1)
                Path(directory, f"A{quarter}_{element}.xml.gz").write_bytes(compressed)
        output = subprocess.check_output([sys.executable, "-c", _READ, directory])
    records, seconds, peak = map(float, output.split())
    assert records == 2 * 96 * (cells - cells % cells_per_file)
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{records:,.0f} records: {seconds:.1f} s of CPU, {megabytes:,.0f} MB")
    return {"seconds": seconds, "megabytes": megabytes}


if __name__ == "__main__":
    run_benchmark(*map(int, sys.argv[1:]))
