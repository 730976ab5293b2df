"""Checks that the recorded signatures are those that the kernels are called with."""

import json
import subprocess
import sys
from pathlib import Path

from busyhour.algorithms.kernels.precompile import SIGNATURES_PATH

RECORDER = "tests.algorithms.kernels.record_signatures"


def read_arg_types(path):
    entries = map(json.loads, path.read_text().splitlines())
    return sorted(f"{kernel} {is_core} {arg_types}" for kernel, _, is_core, arg_types in entries)


def test_recorded_signatures_equal_those_of_workload(tmp_path):
    output_path = tmp_path / "signatures.jsonl"
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-m", RECORDER, output_path], cwd=root, check=True)
    assert read_arg_types(SIGNATURES_PATH) == read_arg_types(output_path), f"python -m {RECORDER}"
