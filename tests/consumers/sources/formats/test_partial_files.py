"""Temporary output files of killed and of live runs."""

import subprocess
import sys

from busyhour.consumers.sinks.tables import replace_atomically

WRITER_SCRIPT = """
import sys
from pathlib import Path
from busyhour.consumers.sinks.tables import replace_atomically
with replace_atomically(Path(sys.argv[1])) as temporary:
    temporary.write_text("unfinished")
    print(flush=True)
    sys.stdin.read()
"""


def write_output(path):
    with replace_atomically(path) as temporary:
        temporary.write_text("finished")


def test_partial_file_is_removed_only_after_its_run_is_killed(tmp_path):
    path = tmp_path / "out[1].csv"
    command = [sys.executable, "-c", WRITER_SCRIPT, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            write_output(path)
            assert [file.read_text() for file in tmp_path.glob(".*.partial")] == ["unfinished"]
        finally:
            writer.kill()
    write_output(path)
    assert [*tmp_path.iterdir()] == [path]
