"""Numba's compiler, less the work that lean kernels do not need, which is half of its time.

tests/test_numba_internals.py watches what this relies on.
"""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.extending import models, register_model

# For closures, comprehensions, `with`, array expressions, and releasing what was allocated.
_NEEDLESS = {
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
}
# These let a variable change its type, and few functions need that.
_RENAMING = {untyped_passes.ReconstructSSA, typed_passes.PreLowerStripPhis}
# New objects between garbage collections, each of which may go through all that torch has made.
_COLLECT_AFTER = 200_000
_TYPING, _TARGET = cpu_target.typing_context, cpu_target.target_context
_size_of = cache(_TARGET.get_abi_sizeof)


class Overridden:
    """An object, with some of its methods replaced."""

    def __init__(self, original: Any, **methods: Callable[..., Any]) -> None:
        vars(self).update(methods, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


class LeanCompiler(compiler.CompilerBase):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        thresholds = gc.get_threshold()
        gc.set_threshold(thresholds[0] and _COLLECT_AFTER)
        try:
            # Numba would raise the first pipeline's error even where the second has succeeded.
            return super().compile_extra(function)._replace(typing_error=None)
        finally:
            gc.set_threshold(*thresholds)

    def define_pipelines(self) -> list[Any]:
        state, status = self.state, self.state.status

        def unify_pairs(one: Any, other: Any) -> Any:
            """Fail the first pipeline, where it would give a variable another type than usual."""
            is_usual = status.fail_reason or types.unliteral(one) == types.unliteral(other)
            return _TYPING.unify_pairs(one, other) if is_usual else None

        state.typingctx = Overridden(_TYPING, unify_pairs=unify_pairs, resolve_value_type=_type_of)
        # This context is a copy, made for the function.
        state.targetctx.typing_context, state.targetctx.get_abi_sizeof = state.typingctx, _size_of
        if state.library is None:
            state.library = _KernelLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
            state.library.enable_object_caching()
        return [self._without(_NEEDLESS | _RENAMING), self._without(_NEEDLESS)]

    def _without(self, passes: set[type]) -> Any:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [own for own in pipeline.passes if own[0] not in passes]
        pipeline.finalize()
        return pipeline


def compile_helper(function: Callable[..., Any], inline: bool, arguments: tuple[Any, ...]) -> Any:
    """Only as far as LLVM's code, for kernels to link."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model, flags.forceinline = "numpy", inline
    library = _HelperLibrary(_TARGET.codegen(), function.__qualname__)
    lean = LeanCompiler(_TYPING, _TARGET, library, arguments, None, flags, {})
    return lean.compile_extra(function)


def _type_of(value: Any) -> Any:
    if isinstance(value, Dispatcher):
        value = value.py_func  # a kernel that another calls is its helper
    return _type_of_callable(value) if callable(value) else _TYPING.resolve_value_type(value)


@cache
def _type_of_callable(value: Callable[..., Any]) -> Any:
    kind = _TYPING.resolve_value_type(value)
    return _Function(kind.templates) if type(kind) is types.Function else kind


class _Function(types.Function):  # type: ignore[misc]
    """Numba would try every meaning of `+` for every `+`, three or four times over."""

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        is_operator = getattr(self.typing_key, "__module__", None) == "_operator"
        if is_operator and all(isinstance(own, types.Integer) for own in arguments):
            arguments = map(types.unliteral, arguments)
        return self._signature(tuple(arguments), tuple(dict(keywords).items()))

    @cache  # noqa: B019, as these last anyway
    def _signature(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_type(_TYPING, arguments, dict(keywords))


register_model(_Function)(models.OpaqueModel)


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """One run of LLVM's passes. Numba's two before it serve to drop reference counts."""

    def _optimize_functions(self, _module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        made = self._codegen._module_pass_manager()
        passes, *builder = made if isinstance(made, tuple) else [made]  # since Numba 0.62
        passes.run(self._final_module, *builder)

    def _get_module_for_linking(self) -> Any:
        """Numba reads this from disk with the machine code, and needs only the entry's name."""
        names = (function.name for function in self.get_defined_functions())
        [entry] = (name for name in names if name.startswith("_ZN7cpython"))
        return binding.parse_assembly(f'define void @"{entry}"() {{ unreachable }}')


class _HelperLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Numba would optimise a helper and make machine code of it, and again in each caller."""

    def _optimize_functions(self, _module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
