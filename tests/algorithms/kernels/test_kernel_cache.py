"""Tests of the kernel cache and of parallel compilation.

Each run is a subprocess on a minimal copy of the package.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import busyhour
from busyhour.algorithms.kernels.cache import PORTABLE_CPUS, list_compatible_targets
from tests.support.broker import wait_until

# Prints a kernel's result, and how many signatures this process has compiled itself.
PROGRAM = """
from busyhour import scaling
print(scaling.{name}(10), len(scaling.{name}.stats.cache_misses))
"""


def write_signatures(package_directory, *names, optional_name=None):
    entries = ([f"busyhour.scaling:{name}", 1, name != optional_name, ["int64"]] for name in names)
    lines = map(json.dumps, entries)
    (package_directory / "algorithms/kernels/signatures.jsonl").write_text("\n".join(lines))


@pytest.fixture
def package_directory(tmp_path):
    directory = tmp_path / "busyhour"
    (directory / "algorithms" / "kernels").mkdir(parents=True)
    (directory / "__init__.py").touch()
    for name in "jit", "cache", "compiler", "precompile":
        path = f"algorithms/kernels/{name}.py"
        shutil.copy(Path(busyhour.__file__).parent / path, directory / path)
    (directory / "factor.py").write_text("FACTOR = 2\n")
    (directory / "constants.py").write_text("from busyhour.factor import FACTOR\n")
    (directory / "scaling.py").write_text(
        "from busyhour import (\n    constants,\n)\n"
        "from busyhour.algorithms.kernels.jit import kernel\n"
        "@kernel\ndef scaled(x): return constants.FACTOR * x\n"
        "@kernel\ndef negate(x): return -x\n"
    )
    write_signatures(directory, "scaled", "negate")
    return directory


def run_python(package_directory, program, **overrides):
    """Run `program` with the environment variables `overrides`, and return the process."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("NUMBA", "BUSYHOUR"))
    }
    home = str(package_directory.parent / "home")
    return subprocess.run(
        [sys.executable, "-c", program],
        cwd=package_directory.parent,
        env=variables
        | {"XDG_CACHE_HOME": home, "HOME": home, "BUSYHOUR_COMPILE_PROCESSES": "0"}
        | {name: str(value) for name, value in overrides.items()},
        capture_output=True,
        text=True,
        check=True,
    )


def run_kernel(package_directory, name="scaled", **overrides):
    """Return the result of the kernel `name`, its in-process compilation count, and stderr."""
    process = run_python(package_directory, PROGRAM.format(name=name), **overrides)
    return *map(int, process.stdout.split()), process.stderr


def block_package_cache(package_directory):
    """Make the in-tree cache unwritable, even for root, which ignores permissions."""
    for directory in package_directory, package_directory / "algorithms" / "kernels":
        shutil.rmtree(directory / "__pycache__", ignore_errors=True)
        (directory / "__pycache__").touch()


def test_kernel_recompiles_only_when_an_import_changes(package_directory):
    assert run_kernel(package_directory)[2].startswith("Compiling")
    (package_directory / "unrelated.py").write_text("FACTOR = 4\n")
    assert run_kernel(package_directory) == (20, 0, "")
    (package_directory / "factor.py").write_text("FACTOR = 30\n")
    assert run_kernel(package_directory)[0] == 300
    (path,) = package_directory.glob("__pycache__/*.kernel")  # the outdated file is deleted
    path.write_bytes(path.read_bytes()[:-100])
    assert run_kernel(package_directory)[:2] == (300, 1)


def test_read_only_install_uses_user_cache_or_no_cache(package_directory):
    block_package_cache(package_directory)
    assert run_kernel(package_directory)[2].startswith("Compiling")
    assert run_kernel(package_directory) == (20, 0, "")
    blocked = package_directory / "__pycache__"
    *result, stderr = run_kernel(
        package_directory, HOME=blocked, XDG_CACHE_HOME=blocked, BUSYHOUR_COMPILE_PROCESSES=2
    )
    assert result == [20, 1]
    assert "NUMBA_CACHE_DIR" in stderr


def test_concurrent_first_runs_compile_every_kernel_in_other_processes(package_directory):
    with ThreadPoolExecutor() as threads:
        runs = threads.map(
            lambda count: run_kernel(package_directory, BUSYHOUR_COMPILE_PROCESSES=count), (1, 2)
        )
    assert [run[:2] for run in runs] == [(20, 0), (20, 0)]
    assert run_kernel(package_directory, "negate") == (-10, 0, "")


def test_other_kernels_compile_in_background_after_exit(package_directory):
    write_signatures(package_directory, "scaled", "negate", optional_name="negate")
    program = PROGRAM.format(name="scaled") + "import os; print(os.listdir('busyhour/__pycache__'))"
    stdout = run_python(package_directory, program, BUSYHOUR_COMPILE_PROCESSES=1).stdout
    assert "scaled" in stdout
    assert "negate" not in stdout
    wait_until(lambda: any(package_directory.glob("__pycache__/*negate*.kernel")))
    assert run_kernel(package_directory, "negate") == (-10, 0, "")


def test_outdated_signature_or_crashed_compiler_falls_back_to_caller(package_directory):
    with (package_directory / "scaling.py").open("a") as file:
        file.write("import os\nclass crashing: compile = lambda _: os._exit(1)\n")
    write_signatures(package_directory, "removed", "negate", "crashing", "scaled")
    assert run_kernel(package_directory, BUSYHOUR_COMPILE_PROCESSES=1)[:2] == (20, 1)
    assert run_kernel(package_directory, "negate") == (-10, 0, "")


@pytest.mark.skipif(platform.machine() not in PORTABLE_CPUS, reason="needs Linux on x86 or ARM")
def test_portable_kernels_load_without_writable_cache(package_directory, tmp_path):
    program = """
import pathlib
from busyhour.algorithms.kernels.precompile import compile_portable_kernels
assert compile_portable_kernels(pathlib.Path("portable"), 1, print) == {}
"""
    progress = [float(line) for line in run_python(package_directory, program).stdout.split()]
    assert sum(progress) == pytest.approx(1)
    block_package_cache(package_directory)
    blocked = package_directory / "__pycache__"
    variables = {"HOME": blocked, "XDG_CACHE_HOME": blocked}
    variables["BUSYHOUR_PRECOMPILED_DIR"] = tmp_path / "portable"
    assert run_kernel(package_directory, **variables) == (20, 0, "")
    if platform.machine() == "x86_64":
        assert run_kernel(package_directory, NUMBA_ENABLE_AVX=0, **variables)[:2] == (20, 1)


def test_portable_target_requires_all_of_its_features():
    def list_cpu_names(features):
        targets = list_compatible_targets("x86_64-unknown-linux-gnu", "host", features)
        return [cpu_name for _, cpu_name, _ in targets]

    features = ",".join(f"+{name}" for name in PORTABLE_CPUS["x86_64"]["x86-64-v4"].split())
    assert list_cpu_names(features) == ["host", "x86-64-v4", "x86-64-v3"]
    assert list_cpu_names(features.replace("+avx512vl", "-avx512vl")) == ["host", "x86-64-v3"]
    assert list_cpu_names(features.replace("+fma", "-fma")) == ["host"]
