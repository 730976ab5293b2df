"""Tests of the compilation pipeline, against Python and against Numba's own pipeline."""

import itertools

import numba
import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys

from busyhour.algorithms.kernels.compiler import create_helper, create_kernel
from busyhour.algorithms.kernels.jit import jit_allocating_helper, jit_helper, jit_inline_helper


def compile_uncached(function, allocates=False):
    return create_kernel(function, allocates, numba.core.caching.NullCache())


@jit_helper
def square(x):
    if x < 0:
        raise ValueError("x is negative")
    return x * x


@jit_inline_helper
def add_squares(a, b):
    return square(a) + square(b)


@jit_helper
def cube(x):
    return square(x) * x


def combine_helpers(x):
    return add_squares(x, x + 1) + cube(x)


@pytest.mark.parametrize("compile_function", [compile_uncached, numba.njit])
def test_caller_links_nested_and_shared_helpers(compile_function):
    compiled = compile_function(combine_helpers)
    assert compiled(2.0) == 4 + 9 + 8
    with pytest.raises(ValueError, match="x is negative"):
        compiled(-1.0)


def test_helper_has_no_machine_code_of_its_own():
    helper = create_helper(lambda x: x + 1, allocates=False, inlined=False)
    assert compile_uncached(lambda x: helper(x) + helper(3) + helper(np.int8(1)))(1) == 8
    (result,) = helper.overloads.values()
    engine = result.target_context.codegen()._engine
    assert not engine.is_symbol_defined(result.fndesc.llvm_func_name)


def test_helper_prints(capsys):
    helper = create_helper(lambda x: print(x), allocates=False, inlined=False)
    compile_uncached(lambda x: helper(x))(1.5)
    assert capsys.readouterr().out == "1.5\n"


@pytest.mark.parametrize("scalar_types", [(np.float32, np.float32), (np.float64, np.int32)])
def test_replaced_builtins_equal_those_of_numba(scalar_types):
    def call_builtins(a, b):
        return min(a, b), max(a, b), min(b, a), max(a, 1), min(a, b, 0), int(b), int(b > 0)

    actual, expected = compile_uncached(call_builtins), numba.njit(call_builtins)
    for a, b in itertools.product([np.nan, -0.0, 2.5, np.inf], [0, -3.5, 7]):
        arguments = scalar_types[0](a), scalar_types[1](b)
        assert repr(actual(*arguments)) == repr(expected(*arguments))
    assert actual.nopython_signatures == expected.nopython_signatures


@jit_allocating_helper
def double_values(values):
    return 2 * values


def test_allocating_helper_frees_its_arrays():
    compiled = compile_uncached(lambda values: double_values(values).sum(), allocates=True)
    assert compiled(np.arange(4.0)) == 12
    _nrt_python.memsys_enable_stats()
    try:
        compiled(np.arange(4.0))
        stats = rtsys.get_allocation_stats()
    finally:
        _nrt_python.memsys_disable_stats()
    assert stats.alloc == stats.free > 0
