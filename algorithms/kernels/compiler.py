"""A faster compilation pipeline for kernels, and the serialisation of its results.

Numba optimises each function and generates its machine code, then does both again in each caller,
at every level of nesting. Here a helper stays unoptimised LLVM IR, and a kernel is optimised once
with all its helpers. This file holds the uses of Numba's private API, and patches nothing: other
functions in the process compile as usual.
"""

import copy
import operator
import pickle
from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numba
from numba.core import (
    codegen,
    compiler,
    compiler_machinery,
    ir,
    ir_utils,
    serialize,
    typed_passes,
    untyped_passes,
)
from numba.core.runtime import rtsys
from numba.cpython import builtins

# These handle comprehensions, array expressions and reference counts, or repeat LLVM's inlining.
_PASSES_UNUSED_WITHOUT_ALLOCATION = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
)


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Skip the function passes, which the module passes repeat."""

    def link_dependencies(self, module: Any) -> list[Any]:
        """Link into `module` the libraries that this one calls at any depth, and return them."""
        libraries = list(dict.fromkeys(self._linking_libraries))
        for library in libraries:
            if isinstance(library, _HelperLibrary):
                callees = dict.fromkeys(library._linking_libraries)
                libraries += [callee for callee in callees if callee not in libraries]
                module.link_in(library._final_module, preserve=True)
            else:
                module.link_in(library._get_module_for_linking(), preserve=True)
        return libraries


class _HelperLibrary(_Library):
    """The unoptimised IR of a helper. It has no machine code."""

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Self:
        """Redirect `set_env`: the environment has no address until a kernel is linked."""
        return self

    def set_env(self, name: str, environment: Any) -> None:
        self.environment = name, environment

    def _get_module_for_linking(self) -> Any:
        """Return a self-contained module, for a caller that Numba's own pipeline compiles."""
        self.link_dependencies(module := self._final_module.clone())
        for function in module.functions:
            if not function.is_declaration and function.linkage.name == "external":
                function.linkage = "linkonce_odr"  # several callees may share a helper
        return module


class _KernelLibrary(_Library):
    """The machine code of a kernel and its helpers."""

    def finalize(self) -> None:
        self._exported_names = {function.name for function in self.get_defined_functions()}
        libraries = self.link_dependencies(self._final_module)
        self._linking_libraries.clear()
        super().finalize()
        for library in libraries:
            if isinstance(library, _HelperLibrary):
                self.codegen.set_env(*library.environment)

    def _optimize_final_module(self) -> None:
        # Internal linkage lets LLVM delete unused arguments: a tuple of arrays has about a hundred.
        for function in self.get_defined_functions():
            if function.name.startswith("_ZN") and function.name not in self._exported_names:
                function.linkage = "internal"
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)


@cache
def _memoize_call_types(typing_context: Any, _allocates: bool) -> Any:
    """Return a view of `typing_context` that resolves each call's signature once.

    Type inference resolves every operator again in each iteration. Numba's own functions have a
    separate implementation for each value of `_allocates`.
    """
    signatures: dict[Any, Any] = {}

    def resolve_function_type(function: Any, arg_types: Any, kwarg_types: Any) -> Any:
        key = function, tuple(arg_types), tuple(dict(kwarg_types).items())
        if signatures.get(key) is None:
            signatures[key] = typing_context.resolve_function_type(function, arg_types, kwarg_types)
        return signatures[key]

    view = copy.copy(typing_context)
    view.resolve_function_type = resolve_function_type
    return view


def _create_selection(comparison: Callable[[Any, Any], Any]) -> Any:
    """Return an intrinsic like `min` or `max` of two numbers, which selects by `comparison`."""

    def emit_selection(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builtins.do_minmax(context, builder, signature.args, arguments, comparison)

    def select_number(typing_context: Any, a: Any, b: Any) -> Any:
        return typing_context.unify_types(a, b)(a, b), emit_selection

    return numba.extending.intrinsic(select_number)


_INTRINSICS = {
    (min, 2): _create_selection(operator.lt),
    (max, 2): _create_selection(operator.gt),
    (int, 1): builtins.cast_int,
}
"""By built-in function and argument count, the intrinsic that Numba's implementation wraps."""


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _ReplaceBuiltins(compiler_machinery.FunctionPass):  # type: ignore[misc]
    """Calls `_INTRINSICS` directly. Numba would compile a wrapper for each combination of types."""

    _name = "busyhour_replace_builtins"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                callee = ir_utils.guard(ir_utils.get_definition, state.func_ir, call.func)
                is_direct = isinstance(callee, ir.Global) and callee.name in ("min", "max", "int")
                if is_direct and not call.kws and not call.vararg:
                    callee.value = _INTRINSICS.get((callee.value, len(call.args)), callee.value)
        return True


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        state = self.state
        library_class = _HelperLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.typingctx = _memoize_call_types(state.typingctx, state.flags.nrt)
        (pipeline,) = super().define_pipelines()
        pipeline.add_pass_after(_ReplaceBuiltins, untyped_passes.IRProcessing)
        if not state.flags.nrt:
            skipped = _PASSES_UNUSED_WITHOUT_ALLOCATION
            pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in skipped]
        pipeline.finalize()
        return [pipeline]


def _create_dispatcher(function: Callable[..., Any], allocates: bool, **options: Any) -> Any:
    return numba.njit(
        _nrt=allocates,
        error_model="numpy",
        no_cfunc_wrapper=True,
        pipeline_class=_Compiler,
        **options,
    )(function)


def create_kernel(function: Callable[..., Any], allocates: bool, disk_cache: Any) -> Any:
    """Return a dispatcher of `function` for calls from Python, which releases the GIL.

    Args:
        function: The Python source of the kernel.
        allocates: Whether allocation and reference counting are enabled.
        disk_cache: The Numba cache that loads and saves its machine code.
    """
    dispatcher = _create_dispatcher(function, allocates, nogil=True)
    dispatcher._cache = disk_cache
    return dispatcher


def create_helper(function: Callable[..., Any], allocates: bool, inlined: bool) -> Any:
    """Return a dispatcher of `function` for calls from kernels only.

    Args:
        function: The Python source of the helper.
        allocates: Whether allocation and reference counting are enabled.
        inlined: Whether to force inlining.
    """
    helper = _create_dispatcher(function, allocates, no_cpython_wrapper=True, forceinline=inlined)
    if not numba.config.DISABLE_JIT:
        # Numba would compile a copy for each constant and each width of integer that is passed.
        resolve = helper.get_call_template
        helper.get_call_template = lambda arg_types, kwarg_types: resolve(
            tuple(map(_widen_type, arg_types)), kwarg_types
        )
    return helper


def _widen_type(numba_type: Any) -> Any:
    is_integer = isinstance(numba_type, numba.types.Integer)
    return numba.types.int64 if is_integer else numba.types.unliteral(numba_type)


def serialize_kernel(compile_result: Any) -> bytes | None:
    """Return `compile_result` as bytes, or None if it holds addresses of this process."""
    if compile_result.library.has_dynamic_globals:
        return None
    return bytes(serialize.dumps(compile_result._reduce()))


def deserialize_kernel(content: bytes, target_context: Any) -> Any:
    """Return the compile result that is serialised in `content`, loaded into `target_context`."""
    rtsys.initialize(target_context)  # `refresh` would also import all of Numba, in half a second
    return compiler.CompileResult._rebuild(target_context, *pickle.loads(content))
