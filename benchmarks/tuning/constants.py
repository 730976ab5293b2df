"""Makes the model's tuned constants changeable at run time.

Numba compiles a global constant into the machine code. After `load_constants`, a kernel reads it
from a named symbol instead. Those kernels are slower, so they have a cache directory of their own.
"""

import importlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import config
from numba.core.base import BaseContext

from busyhour.algorithms.kernels.cache import PRECOMPILED_VARIABLE
from busyhour.algorithms.kernels.precompile import PROCESSES_VARIABLE

_MODULES = {
    "series": "busyhour.stream.series.tuning",
    "regimes": "busyhour.stream.regimes.tuning",
    "forecast": "busyhour.stream.forecast.tuning",
}
_storage: dict[str, np.ndarray] = {}
_names_by_id: dict[int, str] = {}
_compiled_values: list[Any] = []  # keeps each id in `_names_by_id` unique
_get_constant = BaseContext.get_constant_generic


def register_constant(name: str, value: Any) -> None:
    """Have kernels read the global float or array `value` from the symbol `name`."""
    _storage[name] = np.asarray(value)
    binding.add_symbol(name, _storage[name].ctypes.data)
    _set_identity(name, value)


def _set_identity(name: str, value: Any) -> None:
    _names_by_id[id(value)] = name
    _compiled_values.append(value)


def _lower_constant(context: BaseContext, builder: Any, numba_type: Any, value: Any) -> Any:
    constant = _get_constant(context, builder, numba_type, value)
    if (name := _names_by_id.get(id(value))) is None:
        return constant
    module = builder.module
    symbol = module.globals.get(name) or ir.GlobalVariable(module, ir.DoubleType(), name)
    if not isinstance(value, np.ndarray):
        return builder.load(symbol)
    array = context.make_array(numba_type)(context, builder, constant)
    array.data = builder.bitcast(symbol, array.data.type)
    return array._getvalue()


def load_constants() -> None:
    """Register each float and array of the tuning modules. Call before importing the stages."""
    cache_directory = str(Path(__file__).parents[2] / "build" / "ablation-kernels")
    os.environ["NUMBA_CACHE_DIR"] = config.CACHE_DIR = cache_directory
    # Kernels from a compiler process or a precompiled directory would ignore every variant.
    os.environ |= {PROCESSES_VARIABLE: "0", PRECOMPILED_VARIABLE: ""}
    BaseContext.get_constant_generic = _lower_constant
    for prefix, path in _MODULES.items():
        module = importlib.import_module(path)
        for name, value in list(vars(module).items()):
            if name.isupper() and isinstance(value, float | np.ndarray):
                setattr(module, name, value := np.array(value)[()])
                register_constant(f"{prefix}.{name}", value)


def get_constant(name: str) -> np.ndarray:
    """Return a copy of the current value of the registered constant `name`."""
    return _storage[name].copy()


def _set_constant(name: str, value: Any) -> None:
    _storage[name][...] = value
    prefix, attribute = name.split(".")
    if not _storage[name].ndim:  # for the code outside kernels
        setattr(importlib.import_module(_MODULES[prefix]), attribute, value := np.float64(value))
        _set_identity(name, value)


@contextmanager
def override_constants(values: Mapping[str, Any]) -> Iterator[None]:
    """Set the constants in `values`, with names like `series.LEVEL_RATE`, within the context."""
    previous_values = {name: get_constant(name) for name in values}
    for name, value in values.items():
        _set_constant(name, value)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            _set_constant(name, value)
