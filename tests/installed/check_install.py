"""Builds and installs the project outside the checkout, and uses it there. Run by `make wheel`."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import polars as pl
import pytest

from tests.support.broker import make_unique_name
from tests.support.datasets import simulate_frame

CHECKOUT = Path(__file__).parents[2]
GIT_URL = f"git+{CHECKOUT.as_uri()}"
SUBPACKAGES = ("consumers", "stream", "algorithms")
# Either variable could make the installed package use the checkout's code or compiled kernels.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONPATH", "NUMBA_CACHE_DIR")
}


def run_pip(*arguments):
    """Run pip with `arguments`, and raise if it fails."""
    command = [sys.executable, "-m", "pip", "--quiet", *arguments]
    subprocess.run(command, env=ENVIRONMENT, check=True)


def list_package_files():
    """Return the path that each tracked source file must have in site-packages."""
    command = ["git", "ls-files", "busyhour", *SUBPACKAGES]
    names = subprocess.check_output(command, cwd=CHECKOUT, text=True).split()
    return {
        name if name.startswith("busyhour/") else f"busyhour/{name}"
        for name in names
        if not (CHECKOUT / name).is_symlink()
    }


def build_wheel(source, directory):
    """Build a wheel from the pip requirement `source` in `directory`, and return its path."""
    run_pip("wheel", "--no-deps", "--wheel-dir", directory, source)
    (wheel,) = directory.glob("*.whl")
    return wheel


def build_sdist(directory):
    """Build the checkout's source distribution in `directory`, and return its path."""
    run_pip("install", "--no-compile", "--target", directory / "backend", "hatchling")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", directory]
    environment = ENVIRONMENT | {"PYTHONPATH": str(directory / "backend")}
    subprocess.run(command, cwd=CHECKOUT, env=environment, check=True)
    (sdist,) = directory.glob("*.tar.gz")
    return sdist


def copy_docker_context(directory):
    """Copy into `directory` what the Dockerfile copies, preserving symlinks as Docker does."""
    dockerfile = (CHECKOUT / "deploy" / "Dockerfile").read_text()
    for name in " ".join(re.findall(r"^COPY ([^-].*) \S+$", dockerfile, re.M)).split():
        if (CHECKOUT / name).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(CHECKOUT / name, directory / name, symlinks=True, ignore=ignore)
        else:
            shutil.copy(CHECKOUT / name, directory)
    return directory


SOURCE_BUILDERS = {
    "checkout": lambda _: CHECKOUT,
    "sdist": build_sdist,
    "git": lambda _: GIT_URL,
    "docker": copy_docker_context,
}


@pytest.mark.parametrize("source_kind", SOURCE_BUILDERS)
def test_distribution_has_one_top_level_package_with_every_source_file(source_kind, tmp_path):
    source = SOURCE_BUILDERS[source_kind](tmp_path)
    with zipfile.ZipFile(build_wheel(source, tmp_path / "dist")) as wheel:
        names = [name for name in wheel.namelist() if ".dist-info/" not in name]
    assert sorted(names) == sorted(list_package_files())


@pytest.fixture(scope="module", params=["from_wheel", "from_git"])
def user_directory(request, tmp_path_factory):
    """A home directory whose `venv` has only the project and its required dependencies."""
    directory = tmp_path_factory.mktemp("home")
    source = build_wheel(CHECKOUT, directory) if request.param == "from_wheel" else GIT_URL
    venv, constraints = directory / "venv", CHECKOUT / "constraints.txt"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    run_pip("--python", venv, "install", "--no-compile", "--constraint", constraints, source)
    # A file named __pycache__ makes the cache unwritable even for root, which ignores permissions.
    for module in venv.glob("lib/*/site-packages/busyhour/**/__init__.py"):
        module.with_name("__pycache__").touch()
    simulate_frame(cells=5, days=2).write_csv(directory / "traffic.csv")
    return directory


def run_installed(directory, program, *arguments):
    """Run the installed `program` with `arguments` in `directory`, and return its stderr."""
    result = subprocess.run(
        [directory / "venv" / "bin" / program, *arguments],
        cwd=directory,
        env=ENVIRONMENT | {"HOME": str(directory), "XDG_CACHE_HOME": str(directory / "cache")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


def run_script_named_stream(directory, source):
    """Run `source` in `directory` as stream.py, beside modules named like other subpackages."""
    scripts = directory / "scripts"
    scripts.mkdir(exist_ok=True)
    for name in "consumers", "algorithms":
        (scripts / f"{name}.py").write_text(f"raise SystemExit('imported the local {name}.py')")
    (scripts / "stream.py").write_text(f"assert __name__ == '__main__'\n{source}")
    run_installed(directory, "python", scripts / "stream.py")


def test_every_core_module_imports(user_directory):
    needs_extra = re.compile(r"__|librdkafka|formats\.(avro|builtin_protos|protobuf|registry)")
    paths = [path for path in list_package_files() if path.endswith(".py")]
    modules = sorted(path.removesuffix(".py").replace("/", ".") for path in paths)
    core_modules = [name for name in modules if not needs_extra.search(name)]
    run_installed(user_directory, "python", "-c", "import " + ", ".join(core_modules))


def test_script_named_stream_imports_forecaster(user_directory):
    source = """
import inspect
from busyhour import Forecaster
assert "site-packages" in inspect.getfile(Forecaster)"""
    run_script_named_stream(user_directory, source)


def test_forecast_reports_compilation_on_first_run_only(user_directory):
    command = "busyhour", "forecast", "traffic.csv", "--out", "out.parquet"
    assert "Compiling" in run_installed(user_directory, *command)
    assert "Compiling" not in run_installed(user_directory, *command)
    assert len(pl.read_parquet(user_directory / "out.parquet")) == 5 * 24


def test_script_named_stream_forecasts(user_directory):
    source = """
from busyhour import Forecaster
Forecaster().update("traffic.csv").forecast().write_parquet("script.parquet")"""
    run_script_named_stream(user_directory, source)
    assert len(pl.read_parquet(user_directory / "script.parquet")) == 5 * 24


def test_demo_reports_regimes(user_directory):
    flags = "--cells", "20", "--days", "8", "--pace", "0", "--hours", "2", "--listen", "127.0.0.1:0"
    assert "regimes" in run_installed(user_directory, "busyhour", "demo", *flags)


def test_worker_forecasts_every_published_record(user_directory, broker):
    kafka_flags = "--brokers", broker.address, "--topic", make_unique_name("traffic")
    output_topic = make_unique_name("forecasts")
    run_installed(user_directory, "busyhour", "publish", "traffic.csv", *kafka_flags)
    worker_flags = "--output-topic", output_topic, "--until-idle"
    run_installed(user_directory, "busyhour", "run", *kafka_flags, *worker_flags)
    assert len(broker.read_json(output_topic)) == 5 * 48
