"""Decorators that compile functions with Numba."""

from collections.abc import Callable
from typing import Any, cast

from busyhour.algorithms.kernels.cache import KernelCache
from busyhour.algorithms.kernels.compiler import create_helper, create_kernel


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from Python. It releases the GIL and is cached on disk."""
    return cast(Function, create_kernel(function, allocates=True, disk_cache=KernelCache(function)))


def jit_kernel_no_alloc[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as a kernel without allocation or reference counting."""
    dispatcher = create_kernel(function, allocates=False, disk_cache=KernelCache(function))
    return cast(Function, dispatcher)


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function`, which must not allocate, for calls from kernels only.

    Reference counting is disabled, so passing arrays has no overhead.
    """
    return cast(Function, create_helper(function, allocates=False, inlined=False))


def jit_inline_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as an inlined helper, to avoid copying array arguments on a hot path."""
    return cast(Function, create_helper(function, allocates=False, inlined=True))


def jit_allocating_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as a helper that may allocate, for calls from a `kernel` only."""
    return cast(Function, create_helper(function, allocates=True, inlined=False))
