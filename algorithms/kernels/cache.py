"""A disk cache of compiled kernels that is invalidated when any of their sources changes.

Numba checks only a kernel's own file, but compiles in the kernels and constants that it imports, so
an upgrade would otherwise run stale code. Its index files are not safe for concurrent writers
either. Here each compiled signature is one file, named by all that its machine code depends on.
"""

import hashlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
from numba.core import caching

from busyhour.algorithms.kernels.compiler import deserialize_kernel, serialize_kernel

PRECOMPILED_VARIABLE = "BUSYHOUR_PRECOMPILED_DIR"
"""The environment variable that names a read-only directory of compiled kernels."""

_AVX2_FEATURES = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse4.2 xsave"
PORTABLE_CPUS = {
    "x86_64": {
        "x86-64-v4": f"{_AVX2_FEATURES} avx512bw avx512cd avx512dq avx512f avx512vl",
        "x86-64-v3": _AVX2_FEATURES,
    },
    "aarch64": {"generic": ""},
}
"""By architecture, LLVM's generic CPUs with the features that each requires, fastest first.

All have fused multiply-add, so their results equal those of code compiled for the host.
"""

_SITE_DIRECTORY = Path(__file__).parents[3]
_IMPORT = re.compile(r"^ *from (busyhour[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _scan_source(source: Path) -> tuple[bytes, list[Path]]:
    """Return the digest of the file `source`, and the project's files that it imports."""
    content = source.read_bytes()
    candidates = []
    for module, names in _IMPORT.findall(content.decode()):
        path = _SITE_DIRECTORY.joinpath(*module.split("."))
        candidates += [path.with_suffix(".py"), path / "__init__.py"]
        if path.is_dir():
            candidates += [path / f"{name}.py" for name in re.findall(r"\w+", names)]
    return hashlib.sha256(content).digest(), [path for path in candidates if path.is_file()]


@cache
def _hash_import_closure(source: Path) -> bytes:
    """Return a digest of the file `source` and of all that it imports, directly or not."""
    digests: dict[Path, bytes] = {}
    pending = [source]
    while pending:
        if (path := pending.pop()) not in digests:
            digests[path], imported = _scan_source(path)
            pending += imported
    return hashlib.sha256(b"".join(digests.values())).digest()


class _PackageStampMixin:
    _py_file: str

    def get_source_stamp(self) -> bytes:
        """Return the digest that the cached machine code of this file's kernels is valid for."""
        return _hash_import_closure(Path(self._py_file))


class ConfiguredCacheLocator(_PackageStampMixin, caching.UserProvidedCacheLocator):  # type: ignore[misc]
    """Locates the cache in NUMBA_CACHE_DIR."""


class InTreeCacheLocator(_PackageStampMixin, caching.InTreeCacheLocator):  # type: ignore[misc]
    """Locates the cache in the source file's __pycache__ directory."""


class UserCacheLocator(_PackageStampMixin, caching.UserWideCacheLocator):  # type: ignore[misc]
    """Locates the cache in the user's cache directory."""


def find_cache_directory(function: Callable[..., Any]) -> Path | None:
    """Return the first writable cache directory for `function`, or None if there is none."""
    for locator_class in ConfiguredCacheLocator, InTreeCacheLocator, UserCacheLocator:
        if locator := locator_class.from_function(function, function.__code__.co_filename):
            return Path(locator.get_cache_path())
    return None


def list_compatible_targets(triple: str, cpu: str, features: str) -> list[tuple[str, str, str]]:
    """Return the targets whose code runs on a host, as (triple, CPU, features), the host first.

    Args:
        triple: The host's LLVM triple, such as `x86_64-unknown-linux-gnu`.
        cpu: Its CPU's name.
        features: Its LLVM features, such as `+avx2,-avx512f`.
    """
    enabled = set(features.split(","))
    return [(triple, cpu, features)] + [
        (triple, name, "")
        for name, required in PORTABLE_CPUS.get(triple.partition("-")[0], {}).items()
        if all(f"+{feature}" in enabled for feature in required.split())
    ]


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """Loads and saves the machine code of the kernel `function`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = f"{function.__module__}.{function.__qualname__}"
        # Hashed on import: the files may be upgraded while the process runs.
        source = Path(function.__code__.co_filename)
        self._source_digest = _hash_import_closure(source).hex()[:16] if source.is_file() else ""

    @cached_property
    def _directory(self) -> Path | None:
        # A closure's variables are compiled in, but are no part of the file's name.
        return None if self._function.__closure__ else find_cache_directory(self._function)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the kernel for `signature` in `target_context`, or None if it must be compiled.

        The first miss of a process compiles all of the package's missing kernels in parallel.
        """
        content = self._read_file(signature, target_context.codegen())
        if content is None:
            # Not an import statement, so that an edit of that module invalidates no kernel.
            import_module("busyhour.algorithms.kernels.precompile").handle_cache_miss(self._name)
            content = self._read_file(signature, target_context.codegen())
        return content and deserialize_kernel(content, target_context)

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Save `compile_result` for `signature`, and delete the files of earlier sources."""
        if self._directory is None or (content := serialize_kernel(compile_result)) is None:
            return
        path = self._directory / self._format_name(signature, compile_result.codegen.magic_tuple())
        temporary_path = path.with_name(f"{uuid4().hex}.tmp")
        with suppress(OSError):  # a full disk only costs the next run a compilation
            try:
                temporary_path.write_bytes(content + hashlib.sha256(content).digest())
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)
            for other_path in self._directory.glob(f"{path.name.partition('-')[0]}-*.kernel"):
                if self._source_digest not in other_path.name:
                    other_path.unlink()

    def _read_file(self, signature: Any, codegen: Any) -> bytes | None:
        """Return the content of the first compatible file whose trailing checksum is valid."""
        directories = [self._directory, os.environ.get(PRECOMPILED_VARIABLE)]
        for target in list_compatible_targets(*codegen.magic_tuple()):
            for directory in filter(None, directories):
                with suppress(OSError):
                    content = Path(directory, self._format_name(signature, target)).read_bytes()
                    if hashlib.sha256(content[:-32]).digest() == content[-32:]:
                        return content[:-32]
        return None

    def _format_name(self, signature: Any, target: tuple[str, str, str]) -> str:
        versions = numba.__version__, sys.version_info[:2], getattr(sys, "abiflags", "")
        key = self._function.__code__.co_firstlineno, signature, target, versions
        key_digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return f"{re.sub('[<>]', '', self._name)}-{self._source_digest}-{key_digest}.kernel"
