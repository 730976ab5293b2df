"""Numba value types that compile to SIMD registers: 24 floats, or 16 doubles.

An array's dtype determines which of them `load` returns.

LLVM does not vectorise loops this short reliably. The functions here exist only inside kernels.
Sums run in a fixed order, so results do not depend on the processor's vector width.
"""

import math
import operator
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array
from busyhour.algorithms.kernels.lane_types import (
    FLOAT32_VECTOR,
    FLOAT64_VECTOR,
    INT,
    Emitter,
    as_vectors,
    emit_broadcast,
    emit_item_pointer,
    get_lanes_type,
    make_intrinsic_emitter,
    make_reduce_emitter,
    register_lanewise,
)

LANES, DOUBLE_LANES = FLOAT32_VECTOR.count, FLOAT64_VECTOR.count
TAG_MASK = 2**16 - 1  # the low bits in which `tag_lanes` stores a lane's index
Index = int | tuple[int, ...]

_INTS, _LONGS = (ir.VectorType(ir.IntType(bits), DOUBLE_LANES) for bits in (32, 64))


def get_padded_size(count: int) -> int:
    """Return the array length required to load `count` floats as one vector."""
    if count > LANES:
        raise ValueError(f"a vector holds {LANES} floats, not {count}")
    return LANES


class Lanes:
    """A SIMD vector with elementwise arithmetic. Scalars are broadcast; comparisons give 1 or 0."""

    if TYPE_CHECKING:

        def __add__(self, other: Lanes | float) -> Lanes: ...
        def __sub__(self, other: Lanes | float) -> Lanes: ...
        def __mul__(self, other: Lanes | float) -> Lanes: ...
        def __truediv__(self, other: Lanes | float) -> Lanes: ...
        def __radd__(self, other: float) -> Lanes: ...
        def __rsub__(self, other: float) -> Lanes: ...
        def __rmul__(self, other: float) -> Lanes: ...
        def __rtruediv__(self, other: float) -> Lanes: ...
        def __lt__(self, other: Lanes | float) -> Lanes: ...
        def __le__(self, other: Lanes | float) -> Lanes: ...
        def __abs__(self) -> Lanes: ...
        def __getitem__(self, lane: int) -> float: ...


def _make_select_emitter(comparison: str) -> Emitter:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _make_compare_emitter(comparison: str) -> Emitter:
    return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(comparison, a, b), a.type)


def _emit_clip_symmetric(builder: Any, value: Any, bound: Any) -> Any:
    lower_clipped = _make_select_emitter(">")(builder, value, builder.fneg(bound))
    return _make_select_emitter("<")(builder, lower_clipped, bound)


def _emit_sum_adjacent(builder: Any, *parts: Any) -> Any:
    width, last = parts[0].type.count, len(parts) - 1
    mask_type, sums = ir.VectorType(INT, width), []
    for index, part in enumerate(parts):
        left = mask_type([2 * width - 1 if index else 0, *range(width - 1)])
        right = mask_type([*range(1, width), width if index < last else width - 1])
        before = builder.shuffle_vector(part, parts[index - 1], left)
        after = builder.shuffle_vector(part, parts[min(index + 1, last)], right)
        sums.append(builder.fadd(before, after))
    return cgutils.pack_array(builder, sums)


def _emit_round_log2(builder: Any, value: Any) -> Any:
    root_half = int(np.float64(math.sqrt(0.5)).view(np.int64))
    bits = builder.sub(builder.bitcast(value, _LONGS), _LONGS(root_half))
    return builder.sitofp(builder.trunc(builder.ashr(bits, _LONGS(52)), _INTS), value.type)


def _emit_exp2_integer(builder: Any, exponent: Any) -> Any:
    biased = builder.bitcast(builder.fadd(exponent, exponent.type(2.0**52 + 1023)), _LONGS)
    return builder.bitcast(builder.shl(biased, _LONGS(52)), exponent.type)


for _operators, _emit in [
    ((operator.add, operator.iadd), ir.IRBuilder.fadd),
    ((operator.sub, operator.isub), ir.IRBuilder.fsub),
    ((operator.mul, operator.imul), ir.IRBuilder.fmul),
    ((operator.truediv, operator.itruediv), ir.IRBuilder.fdiv),
    ((operator.lt,), _make_compare_emitter("<")),
    ((operator.le,), _make_compare_emitter("<=")),
]:
    for _operator in _operators:
        register_lanewise(_emit, 2)(_operator)
register_lanewise(make_intrinsic_emitter("fabs"), 1)(abs)


@register_lanewise(lambda _, vector: vector, 1)
def broadcast_float(value: float) -> Lanes:
    """Return a float32 vector with `value` in every lane."""
    raise NotImplementedError


@register_lanewise(lambda _, vector: vector, 1, default=FLOAT64_VECTOR)
def broadcast_double(value: float) -> Lanes:
    """Return a float64 vector with `value` in every lane."""
    raise NotImplementedError


@register_lanewise(_make_select_emitter("<"), 2)
def select_min(a: Lanes | float, b: Lanes | float) -> Lanes:
    """Return the elementwise minimum of `a` and `b`; `b` where `a` is NaN."""
    raise NotImplementedError


@register_lanewise(_make_select_emitter(">"), 2)
def select_max(a: Lanes | float, b: Lanes | float) -> Lanes:
    """Return the elementwise maximum of `a` and `b`; `b` where `a` is NaN."""
    raise NotImplementedError


@register_lanewise(_emit_clip_symmetric, 2)
def clip_symmetric(value: Lanes, bound: Lanes | float) -> Lanes:
    """Clip `value` to the range from `-bound` to `bound`."""
    raise NotImplementedError


@register_lanewise(make_intrinsic_emitter("fmuladd"), 3)
def multiply_add(a: Lanes | float, b: Lanes | float, c: Lanes | float) -> Lanes:
    """Return `a * b + c`, fused if the processor supports it."""
    raise NotImplementedError


@register_lanewise(make_intrinsic_emitter("sqrt"), 1)
def compute_sqrt(value: Lanes) -> Lanes:
    """Return the elementwise square root of `value`."""
    raise NotImplementedError


@register_lanewise(make_reduce_emitter(ir.IRBuilder.fadd), 1, reduces=True)
def reduce_sum(value: Lanes) -> float:
    """Return the sum of the lanes of `value`."""
    raise NotImplementedError


@register_lanewise(make_reduce_emitter(_make_select_emitter("<")), 1, reduces=True)
def reduce_min(value: Lanes) -> float:
    """Return the minimum of the lanes of `value`."""
    raise NotImplementedError


@register_lanewise(make_reduce_emitter(_make_select_emitter(">")), 1, reduces=True)
def reduce_max(value: Lanes) -> float:
    """Return the maximum of the lanes of `value`."""
    raise NotImplementedError


@register_lanewise(_emit_sum_adjacent, 1, cross_lane=True)
def sum_adjacent(value: Lanes) -> Lanes:
    """Return the sum of each lane's two neighbours in `value`, with edge padding."""
    raise NotImplementedError


@register_lanewise(_emit_round_log2, 1)
def round_log2(doubles: Lanes) -> Lanes:
    """Return the base-2 logarithm of `doubles`, rounded to the nearest integer."""
    raise NotImplementedError


@register_lanewise(_emit_exp2_integer, 1)
def exp2_integer(exponents: Lanes) -> Lanes:
    """Return `2 ** exponents` for integer-valued float64 `exponents`."""
    raise NotImplementedError


def tag_lanes(doubles: Lanes, first: int, stop: int) -> Lanes:
    """Store each lane's index, counted from `first`, in the `TAG_MASK` bits of `doubles`.

    One reduction then finds both the minimum and its index. Lanes with an index of `stop` or more
    become infinite.
    """
    raise NotImplementedError


def load(array: Float32Array | Float64Array, index: Index) -> Lanes:
    """Read the consecutive numbers that start at `array[index]`."""
    raise NotImplementedError


def store_lanes(array: Float32Array | Float64Array, index: Index, value: Lanes | float) -> None:
    """Write `value` to the consecutive elements that start at `array[index]`."""
    raise NotImplementedError


def prefetch_line(array: NDArray[Any], index: Index) -> None:
    """Start fetching the cache line that holds `array[index]`."""
    raise NotImplementedError


type_callable(load)(lambda _: lambda array, index: get_lanes_type(array))
type_callable(store_lanes)(
    lambda _: lambda array, index, value: types.none if get_lanes_type(array) else None
)
type_callable(prefetch_line)(lambda _: lambda array, index: types.none)
type_callable(tag_lanes)(lambda _: lambda a, first, stop: a if a == FLOAT64_VECTOR else None)


def _lower_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = emit_item_pointer(context, builder, signature, arguments)
    vector_pointer = builder.bitcast(pointer, signature.return_type.storage_type.as_pointer())
    return builder.load(vector_pointer, align=4)


def _lower_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    lanes = get_lanes_type(signature.args[0])
    parts = as_vectors(context, builder, lanes, signature.args[2], arguments[2])
    value = cgutils.pack_array(builder, parts)
    pointer = emit_item_pointer(context, builder, signature, arguments)
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)
    return context.get_dummy_value()


def _lower_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = builder.bitcast(
        emit_item_pointer(context, builder, signature, arguments), cgutils.voidptr_t
    )
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT, INT, INT])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [pointer, INT(0), INT(2), INT(1)])
    return context.get_dummy_value()


def _lower_tag_lanes(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
    first, stop = (emit_broadcast(builder, bound, DOUBLE_LANES) for bound in arguments[1:])
    lane_indices = builder.add(first, _LONGS(list(range(DOUBLE_LANES))))
    normal = builder.fadd(
        builder.extract_value(arguments[0], 0), FLOAT64_VECTOR.vector(sys.float_info.min)
    )
    bits = builder.or_(
        builder.and_(builder.bitcast(normal, _LONGS), _LONGS(~TAG_MASK)), lane_indices
    )
    in_range = builder.icmp_signed("<", lane_indices, stop)
    tagged_values = builder.select(
        in_range, builder.bitcast(bits, normal.type), normal.type(math.inf)
    )
    return cgutils.pack_array(builder, [tagged_values])


lower_builtin(load, types.Array, types.Any)(_lower_load)
lower_builtin(store_lanes, types.Array, types.Any, types.Any)(_lower_store)
lower_builtin(prefetch_line, types.Array, types.Any)(_lower_prefetch)
lower_builtin(tag_lanes, FLOAT64_VECTOR, types.int64, types.int64)(_lower_tag_lanes)
