"""Compiles the package's kernels into the disk cache, in parallel processes.

A first run waits for the core kernels, which `forecast` calls. All others are compiled when it
calls one of them, or else in the background after it exits.

Numba learns a kernel's argument types only when it is called, so `signatures.jsonl` records them.
An outdated entry costs only time: the kernel then compiles at its first call.
"""

import atexit
import gc
import json
import logging
import os
import platform
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numba
from filelock import FileLock
from numba import types

from busyhour.algorithms.kernels.cache import (
    PORTABLE_CPUS,
    PRECOMPILED_VARIABLE,
    find_cache_directory,
)

SIGNATURES_PATH = Path(__file__).with_name("signatures.jsonl")
PROCESSES_VARIABLE = "BUSYHOUR_COMPILE_PROCESSES"
"""The environment variable that sets the process count. With 0, kernels compile when called."""

_MAX_PROCESSES = 4  # the largest kernel is a quarter of the work, so more would only use memory
_LOCK_TIMEOUT_SECONDS = 300
_LOG_INTERVAL_SECONDS = 5
_REPLY_PREFIX = "compiled: "  # Numba's debugging options also print to standard output

log = logging.getLogger("busyhour")
_attempted_kernels: set[str] = set()


class Signature(NamedTuple):
    """One line of `signatures.jsonl`."""

    kernel: str
    """The kernel's name, as `module:function`."""
    size: int
    """The bytecode size of the kernel and its helpers, which predicts its compilation time."""
    is_core: bool
    """Whether `forecast` calls it on hourly traffic."""
    arg_types: list[Any]
    """The arguments' types, in the notation of `parse_type`."""


def read_signatures() -> list[Signature]:
    """Return the recorded signatures, largest first, so that the processes finish together."""
    lines = SIGNATURES_PATH.read_text(encoding="utf-8").splitlines()
    return sorted((Signature(*json.loads(line)) for line in lines), key=lambda entry: -entry.size)


def parse_type(notation: str | list[Any]) -> Any:
    """Return the Numba type that `notation` describes.

    A scalar is `"int64"`, and a structured row is the name of its dtype, `"module:DTYPE"`. An array
    is `"ITEM DIMENSIONS LAYOUT [readonly]"`. A tuple is a list of its class and its items' types.
    """
    if isinstance(notation, list):
        item_types = [parse_type(item) for item in notation[1:]]
        return types.BaseTuple.from_types(item_types, resolve_name(notation[0]))
    match notation.split():
        case [item, dimensions, layout, *flags]:
            return types.Array(parse_type(item), int(dimensions), layout, readonly=bool(flags))
        case _ if ":" in notation:
            return numba.from_dtype(resolve_name(notation))
        case _:
            return getattr(types, notation)


def get_process_count() -> int:
    """Return the configured number of compiler processes; by default, one for each CPU."""
    text = os.environ.get(PROCESSES_VARIABLE, "")
    return int(text) if text.isdecimal() else min(os.process_cpu_count() or 1, _MAX_PROCESSES)


def handle_cache_miss(kernel_name: str) -> None:
    """Compile the kernel `kernel_name` (`module.function`) with all others of its group.

    After any failure, the caller compiles what it needs, and raises the compiler's errors.
    """
    if not kernel_name.startswith("busyhour."):
        return
    _log_compilation_once()
    pending = [entry for entry in read_signatures() if entry.kernel not in _attempted_kernels]
    matches = [entry for entry in pending if entry.kernel.replace(":", ".") == kernel_name]
    if not matches or not (process_count := get_process_count()):
        return
    group = [entry for entry in pending if entry.is_core or not matches[0].is_core]
    _attempted_kernels.update(entry.kernel for entry in group)
    atexit.unregister(_compile_in_background)
    with suppress(OSError, RuntimeError):  # no thread can start during interpreter shutdown
        compile_kernels(group, process_count, _create_progress_logger())
        if len(group) < len(pending):
            atexit.register(_compile_in_background)


@cache
def _log_compilation_once() -> None:
    hint = "Later runs skip this."
    if find_cache_directory(compile_kernels) is None:
        hint = "Set NUMBA_CACHE_DIR to a writable directory for later runs to skip this."
    log.warning("Compiling for this machine, which takes up to a minute. %s", hint)


def _create_progress_logger() -> Callable[[float], None]:
    completed, last_log_time = 0.0, time.monotonic()

    def log_progress(fraction: float) -> None:
        nonlocal completed, last_log_time
        completed += fraction
        if time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            log.warning("Compiling: %d%%", round(100 * completed))

    return log_progress


def _compile_in_background() -> None:
    # Detached, and with none of the caller's pipes, so that nothing waits for it.
    with suppress(OSError), warnings.catch_warnings(action="ignore", category=ResourceWarning):
        _start_module(["--all"], {}, subprocess.DEVNULL, start_new_session=True)


def compile_kernels(
    signatures: list[Signature],
    process_count: int,
    advance_progress: Callable[[float], None],
    environment: Mapping[str, str] = {},
) -> dict[str, str]:
    """Compile each signature that is not cached, and return the errors by kernel name.

    Concurrent callers take turns, so that each kernel is compiled once.

    Args:
        signatures: The signatures, in the order in which to start them.
        process_count: The number of compiler processes.
        advance_progress: Called after each kernel with its fraction of the work.
        environment: Environment variables to set in those processes.

    Raises:
        OSError: If no cache directory is writable, or a process cannot start.
    """
    if (directory := find_cache_directory(compile_kernels)) is None:
        raise OSError("no kernel cache directory is writable: set NUMBA_CACHE_DIR")
    errors: dict[str, str] = {}
    total_size = sum(signature.size for signature in signatures)
    idle_processes: SimpleQueue[subprocess.Popen[str]] = SimpleQueue()
    with ExitStack() as stack:
        stack.enter_context(FileLock(directory / "compile.lock", _LOCK_TIMEOUT_SECONDS))
        threads = stack.enter_context(ThreadPoolExecutor(process_count))
        for _ in range(process_count):
            process = _start_module([], {PROCESSES_VARIABLE: "0", **environment}, subprocess.PIPE)
            idle_processes.put(process)
            stack.callback(_stop_compiler, process)
        futures = {
            threads.submit(_send_request, idle_processes, signature): signature
            for signature in signatures
        }
        for future in as_completed(futures):
            advance_progress(futures[future].size / total_size)
            if error := future.result():
                errors[futures[future].kernel] = error
    return errors


def compile_portable_kernels(
    output_directory: Path, process_count: int, advance_progress: Callable[[float], None]
) -> dict[str, str]:
    """Compile for each generic CPU of this architecture, and return the errors by kernel name.

    Args:
        output_directory: Receives the kernels, for use as `PRECOMPILED_VARIABLE`.
        process_count: The number of compiler processes.
        advance_progress: Called after each kernel with its fraction of the work.
    """
    cpu_names = PORTABLE_CPUS.get(platform.machine(), {})
    errors: dict[str, str] = {}
    output_directory.mkdir(parents=True, exist_ok=True)
    for cpu_name in cpu_names:
        with TemporaryDirectory() as cache_directory:
            environment = {
                "NUMBA_CACHE_DIR": cache_directory,
                "NUMBA_CPU_NAME": cpu_name,
                "NUMBA_CPU_FEATURES": "",
                PRECOMPILED_VARIABLE: "",
            }
            errors |= compile_kernels(
                read_signatures(),
                process_count,
                lambda fraction: advance_progress(fraction / len(cpu_names)),
                environment,
            )
            for path in Path(cache_directory).glob("*/*.kernel"):
                path.copy_into(output_directory)
    return errors


def _start_module(
    arguments: list[str], environment: Mapping[str, str], stream: int, **options: Any
) -> subprocess.Popen[str]:
    """Run this module in a subprocess, with `stream` as its standard input and output."""
    # Not multiprocessing, which would import the caller's main script again.
    inherited = {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "NUMBA_CACHE_DIR": numba.config.CACHE_DIR,
    }
    return subprocess.Popen(
        [sys.executable or "", "-P", "-m", __spec__.name, *arguments],
        env={**os.environ, **inherited, **environment},
        stdin=stream,
        stdout=stream,
        stderr=subprocess.DEVNULL,
        text=True,
        **options,
    )


def _stop_compiler(process: subprocess.Popen[str]) -> None:
    with suppress(OSError), process:
        process.kill()  # safe at any time: cache files are renamed into place


def _send_request(
    idle_processes: SimpleQueue[subprocess.Popen[str]], signature: Signature
) -> str | None:
    """Compile `signature` in one of `idle_processes`, and return the error, if any."""
    process = idle_processes.get()
    assert process.stdin and process.stdout
    try:
        print(json.dumps(signature), file=process.stdin, flush=True)
        reply = next(line for line in process.stdout if line.startswith(_REPLY_PREFIX))
        error: str | None = json.loads(reply.removeprefix(_REPLY_PREFIX))
        return error
    except OSError, StopIteration, ValueError:
        return "the compiler process has exited"
    finally:
        idle_processes.put(process)


def _serve_requests() -> None:
    """Compile each signature on standard input. The input also ends if the parent is killed."""
    gc.disable()  # the compiler retains most of what it allocates
    for line in sys.stdin:
        signature, error = Signature(*json.loads(line)), None
        try:
            resolve_name(signature.kernel).compile(tuple(map(parse_type, signature.arg_types)))
        except Exception as exception:
            error = f"{type(exception).__name__}: {exception}"
        print(f"\n{_REPLY_PREFIX}{json.dumps(error)}", flush=True)


if __name__ == "__main__":
    if "--all" in sys.argv:
        compile_kernels(read_signatures(), get_process_count(), lambda _: None)
    else:
        _serve_requests()
