"""Small files that expand to gigabytes are rejected within 500 MB."""

import gzip
import subprocess
import sys
import zipfile

import pytest
import xlsxwriter

# VmHWM starts anew at exec, whereas the process's own ru_maxrss inherits that of pytest.
READ_SCRIPT = """
import re, resource, sys
from pathlib import Path
from busyhour.consumers.sources.formats.side_tables import read_side_table
from busyhour.stream.errors import InputError
for path in sys.argv[1:]:
    try:
        read_side_table(Path(path))
    except InputError as error:
        print(error)
parent = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
print((parent + resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) // 1024)
"""


def write_workbook(path, cells):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for reference, text in cells.items():
            sheet.write(reference, text)
    return path


def write_repeated_string_workbook(path):
    seed = write_workbook(path.with_name("seed.xlsx"), {"A1": "x" * 32_000})
    rows = "".join(f'<row r="{n}"><c r="A{n}" t="s"><v>0</v></c></row>' for n in range(2, 100_000))
    with zipfile.ZipFile(seed) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b"</row>", f"</row>{rows}".encode()))
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_expanding_files_are_rejected_within_memory_limit(tmp_path):
    (blank_lines := tmp_path / "blank.csv.gz").write_bytes(
        gzip.compress(b"time,value\n") + gzip.compress(b"\n" * 2**20) * 130
    )
    (plain_blank_lines := tmp_path / "blank.csv").write_bytes(b"time,value\n" + b"\n" * 2**23)
    paths = [
        plain_blank_lines,
        write_workbook(tmp_path / "wide.xlsx", {"A1": "time", "B1": "value", "XFD3": "x"}),
        write_workbook(tmp_path / "stray.xlsx", {"A1": "time", "B1": "value", "CP1048576": "x"}),
        write_repeated_string_workbook(tmp_path / "repeated.xlsx"),
        blank_lines,
    ]
    process = subprocess.run(
        [sys.executable, "-c", READ_SCRIPT, *paths], capture_output=True, text=True, check=True
    )
    *errors, peak_megabytes = process.stdout.splitlines()
    assert ["the limit" in error for error in errors] == [True] * len(paths)
    assert int(peak_megabytes) < 500
