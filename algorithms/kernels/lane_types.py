"""Two SIMD vector types for Numba, and the LLVM code generation for functions on them."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

Emitter = Callable[..., Any]

INT = ir.IntType(32)


class LanesType(types.Type):  # type: ignore[misc]
    """The Numba type of `count` values of type `element`, stored as `parts` LLVM vectors.

    LLVM scalarises a vector between basic blocks unless its length is a power of two.
    """

    def __init__(self, element: Any, count: int, parts: int) -> None:
        super().__init__(name=f"Lanes({element}, {count})")
        self.element, self.count, self.parts = element, count, parts

    @property
    def vector(self) -> Any:
        """The LLVM type of one part."""
        element_type = ir.FloatType() if self.element == types.float32 else ir.DoubleType()
        return ir.VectorType(element_type, self.count // self.parts)

    @property
    def storage_type(self) -> Any:
        """The LLVM type of the array of all parts."""
        return ir.ArrayType(self.vector, self.parts)


FLOAT32_VECTOR, FLOAT64_VECTOR = LanesType(types.float32, 24, 3), LanesType(types.float64, 16, 1)
register_model(LanesType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, kind.storage_type)
)
type_callable(operator.getitem)(
    lambda _: lambda a, lane: a.element if isinstance(a, LanesType) else None
)


@lower_builtin(operator.getitem, LanesType, types.Integer)  # type: ignore[untyped-decorator]
def _lower_lane(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    memory = cgutils.alloca_once_value(builder, arguments[0])
    items = builder.bitcast(memory, context.get_value_type(signature.return_type).as_pointer())
    return builder.load(builder.gep(items, [arguments[1]]))


def get_lanes_type(array: Any) -> LanesType | None:
    """Return the vector type for the Numba type `array`, or None if it is unsupported."""
    if isinstance(array, types.Array) and array.layout == "C":
        vector_types = {lanes.element: lanes for lanes in (FLOAT32_VECTOR, FLOAT64_VECTOR)}
        return vector_types.get(array.dtype)
    return None


def emit_shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    """Emit, with `builder`, a vector of the elements of `vector` at the indices `lanes`."""
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT, len(lanes))(lanes))


def emit_broadcast(builder: Any, scalar: Any, count: int) -> Any:
    """Emit, with `builder`, a vector of `count` copies of `scalar`."""
    first = builder.insert_element(ir.VectorType(scalar.type, count)(None), scalar, INT(0))
    return emit_shuffle(builder, first, [0] * count)


def as_vectors(context: Any, builder: Any, lanes: Any, value_type: Any, value: Any) -> list[Any]:
    """Return a value as a list of LLVM vectors, broadcasting it if it is a scalar.

    Args:
        context: Numba's target context.
        builder: The LLVM IR builder.
        lanes: The target `LanesType`.
        value_type: The Numba type of `value`.
        value: The LLVM value.
    """
    if value_type == lanes:
        return list(cgutils.unpack_tuple(builder, value, lanes.parts))
    number = context.cast(builder, value, value_type, lanes.element)
    return [emit_broadcast(builder, number, lanes.vector.count)] * int(lanes.parts)


def make_intrinsic_emitter(name: str) -> Emitter:
    """Return an emitter that calls the LLVM intrinsic `name`."""

    def emit_call(builder: Any, *vectors: Any) -> Any:
        vector = vectors[0].type
        full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        function_type = ir.FunctionType(vector, [vector] * len(vectors))
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, full_name), vectors
        )

    return emit_call


def make_reduce_emitter(combine: Emitter) -> Emitter:
    """Return an emitter that reduces the lanes to a scalar with `combine`, in a fixed order."""

    def emit_reduction(builder: Any, vector: Any, *others: Any) -> Any:
        for other in others:
            vector = combine(builder, vector, other)
        while (width := vector.type.count) > 2:
            halves = list(range(width // 2)), list(range(width // 2, width))
            vector = combine(builder, *(emit_shuffle(builder, vector, half) for half in halves))
        return combine(builder, *(builder.extract_element(vector, INT(lane)) for lane in (0, 1)))

    return emit_reduction


def emit_item_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit a pointer to `array[index]`, without a bounds check.

    Omitted trailing indices are 0. `context`, `builder`, `signature` and `arguments` are those of a
    Numba lowering function.
    """
    array_type, index_type = signature.args[:2]
    indices, index_types = [arguments[1]], [index_type]
    if isinstance(index_type, types.BaseTuple):
        indices, index_types = cgutils.unpack_tuple(builder, arguments[1]), list(index_type)
    pairs = zip(indices, index_types, strict=True)
    indices = [context.cast(builder, *pair, types.intp) for pair in pairs]
    indices += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(indices))
    array = context.make_array(array_type)(context, builder, arguments[0])
    return cgutils.get_item_pointer(context, builder, array_type, array, indices)


def register_lanewise[Stub: Callable[..., Any]](
    emit: Emitter,
    arity: int,
    *,
    reduces: bool = False,
    cross_lane: bool = False,
    default: LanesType = FLOAT32_VECTOR,
) -> Callable[[Stub], Stub]:
    """Return a decorator that registers a function's implementation for vector types.

    Args:
        emit: Called as `emit(builder, *vectors)`; scalar arguments are broadcast.
        arity: Number of arguments.
        reduces: Whether the result is a scalar. If so, `emit` receives all parts of one argument.
        cross_lane: Whether `emit` receives all parts of one argument and returns a vector.
        default: Vector type of a stub called with scalars only. Operators on scalars keep Numba's
            implementation.
    """

    def register_function(function: Stub) -> Stub:
        is_stub = function.__module__ not in ("_operator", "builtins")

        def infer_lanes_type(arg_types: Any) -> Any:
            lane_types = {arg_type for arg_type in arg_types if isinstance(arg_type, LanesType)}
            if len(lane_types) == 1:
                return lane_types.pop()
            return default if is_stub and not lane_types else None

        def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            lanes = infer_lanes_type(signature.args)
            pairs = zip(signature.args, arguments, strict=True)
            parts = [as_vectors(context, builder, lanes, *pair) for pair in pairs]
            if reduces or cross_lane:
                return emit(builder, *parts[0])
            return cgutils.pack_array(
                builder, [emit(builder, *part) for part in zip(*parts, strict=True)]
            )

        def infer_return_type(*arg_types: Any) -> Any:
            lanes = infer_lanes_type(arg_types)
            return lanes.element if reduces and lanes is not None else lanes

        # Numba reads the number of arguments from the typer's signature.
        typers = [
            lambda a: infer_return_type(a),
            lambda a, b: infer_return_type(a, b),
            lambda a, b, c: infer_return_type(a, b, c),
        ]
        type_callable(function)(lambda _: typers[arity - 1])
        lower_builtin(function, *[types.Any if is_stub else LanesType] * arity)(lower_call)
        if arity == 2 and not is_stub:
            lower_builtin(function, LanesType, types.Number)(lower_call)
            lower_builtin(function, types.Number, LanesType)(lower_call)
        return function

    return register_function
