"""Runs a small workload of each feature, and records the argument types of every kernel.

python -m tests.algorithms.kernels.record_signatures [OUTPUT_PATH]
"""

import importlib
import inspect
import json
import os
import re
import sys
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numba
import numpy as np
import polars as pl
from numba import types
from numba.extending import is_jitted

import busyhour
from busyhour.algorithms.kernels import precompile
from busyhour.cli import app
from busyhour.consumers.kafka.worker.job import _load_kernels as load_worker_kernels
from busyhour.stream.results.peaks import compute_erlang_b_channels
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard
from tests.support.datasets import simulate_frame

PACKAGE_DIRECTORY = Path(busyhour.__file__).parent


def run_workload():
    """Call every kernel as users do, and return the names of those that `forecast` calls."""
    traffic = simulate_frame(cells=12, days=66)
    cell_ids = traffic["series_id"].unique().sort()
    groups = pl.DataFrame({"series_id": cell_ids, "site": np.repeat(["A", "B"], 6)})
    capacities = dict.fromkeys(cell_ids, 100.0)
    age = traffic["timestamp"].max() - pl.col("timestamp")
    # Site A drops and recovers, then one cell stops reporting.
    is_faulty = pl.col("series_id").is_in(cell_ids[:6].to_list()) & age.is_between(
        timedelta(hours=30), timedelta(hours=36)
    )
    is_silent = (pl.col("series_id") == cell_ids[-1]) & (age < timedelta(hours=8))
    traffic = traffic.with_columns(pl.col("value") * (1 - 0.95 * is_faulty)).filter(~is_silent)
    with TemporaryDirectory() as directory:
        traffic.write_parquet(path := f"{directory}/traffic.parquet")
        app(["forecast", path, "--out", f"{directory}/out.parquet"], standalone_mode=False)
    core_names = {name for name, kernel in list_kernels().items() if kernel.signatures}

    quarter_hours = pl.concat(
        traffic.with_columns(pl.col("timestamp") + timedelta(minutes=minutes))
        for minutes in (0, 15, 30, 45)
    ).sort("timestamp", "series_id")
    for frame in quarter_hours[-12 * 4 * 24 * 21 : -12], traffic:
        forecaster = busyhour.Forecaster(groups=groups, horizon=48).update(frame)
        forecaster.forecast()
        forecaster.peaks(capacities, grade_of_service=0.02)
        forecaster.totals()
        forecaster.alarms()
        forecaster.incidents()
    forecaster.plan(capacities=capacities)
    busyhour.plan(traffic)
    busyhour.backtest(traffic, svr=True, capacities=capacities, groups=groups)
    busyhour.cross_validate(traffic)
    busyhour.cluster(traffic, 2)

    points = np.random.default_rng(0).normal(size=(200, 3))
    for clusterer in busyhour.Birch(), busyhour.FuzzyCMeans():
        clusterer.fit(points).predict(points)
    for regressor in busyhour.OnlineSVR(), busyhour.ClusteredSVR():
        regressor.fit(points, points[:, 0]).predict(points)

    compute_erlang_b_channels(10.0, 0.02)  # for a plan in erlangs
    load_worker_kernels()
    Shard(ModelSettings())._series.refill_windows()  # after relearning
    return core_names


def import_kernel_modules():
    """Import and return the package's modules that define kernels."""
    paths = PACKAGE_DIRECTORY.glob("**/*.py", recurse_symlinks=True)
    return [
        importlib.import_module(".".join(["busyhour", *path.with_suffix("").parts]))
        for path in sorted(path.relative_to(PACKAGE_DIRECTORY) for path in paths)
        if re.search(r"^@\w*kernel", (PACKAGE_DIRECTORY / path).read_text(), re.MULTILINE)
    ]


def list_kernels():
    """Return the package's kernels by name."""
    return {
        f"{module.__name__}:{name}": value
        for module in import_kernel_modules()
        for name, value in vars(module).items()
        if is_jitted(value)
        and value.__module__ == module.__name__
        and not value.targetoptions.get("no_cpython_wrapper")
    }


def list_dtype_names():
    """Return the names of the structured dtypes that modules define, by Numba type."""
    return {
        numba.from_dtype(value): f"{module_name}:{name}"
        for module_name, module in sorted(sys.modules.items(), reverse=True)
        if module_name.startswith("busyhour.")
        for name, value in vars(module).items()
        if isinstance(value, np.dtype)
        and value.names
        and not value.hasobject
        and re.search(rf"^{name}\b", inspect.getsource(module), re.MULTILINE)
    }


def format_type(numba_type, dtype_names):
    """Return `numba_type` in the notation of `precompile.parse_type`."""
    match numba_type:
        case types.BaseTuple():
            tuple_class = getattr(numba_type, "instance_class", tuple)
            items = (format_type(item, dtype_names) for item in numba_type)
            return [f"{tuple_class.__module__}:{tuple_class.__qualname__}", *items]
        case types.Array():
            item = format_type(numba_type.dtype, dtype_names)
            flags = "" if numba_type.mutable else " readonly"
            return f"{item} {numba_type.ndim} {numba_type.layout}{flags}"
        case types.Record():
            assert numba_type in dtype_names, f"define as a module's constant: {numba_type.dtype}"
            return dtype_names[numba_type]
    return str(numba_type)


def measure_bytecode(kernel):
    """Return the bytecode size of `kernel` and its helpers, rounded so that it seldom changes."""
    functions = [kernel.py_func]
    for function in functions:
        names = function.__code__.co_names
        values = [function.__globals__.get(name) for name in names]
        values += [vars(v).get(name) for v in values if inspect.ismodule(v) for name in names]
        functions += {value.py_func for value in values if is_jitted(value)} - set(functions)
    return int(float(f"{sum(len(function.__code__.co_code) for function in functions):.0e}"))


def format_signatures(core_names):
    """Yield the lines of `signatures.jsonl` for this process's calls, marking `core_names`."""
    kernels, dtype_names = list_kernels(), list_dtype_names()
    for name, kernel in kernels.items():
        assert kernel.signatures, f"run_workload does not call {name}"
        for signature in kernel.signatures:
            arg_types = [format_type(arg_type, dtype_names) for arg_type in signature]
            assert tuple(map(precompile.parse_type, arg_types)) == signature, name
            yield json.dumps([name, measure_bytecode(kernel), name in core_names, arg_types]) + "\n"


if __name__ == "__main__":
    os.environ[precompile.PROCESSES_VARIABLE] = "0"  # the recorded signatures may be outdated
    lines = sorted(format_signatures(run_workload()))
    output_path = Path(sys.argv[1]) if sys.argv[1:] else precompile.SIGNATURES_PATH
    output_path.write_text("".join(lines))
