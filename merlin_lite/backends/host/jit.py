"""How host kernels are declared."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any, NoReturn, TypeVar, cast

import numba
from numba.extending import lower_builtin, type_callable

from merlin_lite.backends.host.compiler import LeanCompiler, compile_helper
from merlin_lite.backends.host.kernel_cache import KernelCache, LeanKernelCache

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and run without the GIL."""
    return _compiled(function, KernelCache)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing and has no closures, and so loads in milliseconds.

    Before it loads an ordinary one from disk, Numba imports its whole compiler and builds its
    allocator. That takes longer than all else on the way to a first batch.
    """
    helper(function)  # for kernels that call it
    compiled: Any = _compiled(function, LeanKernelCache, _nrt=False, pipeline_class=LeanCompiler)
    # It would look through every installed package for plug-ins.
    compiled._compilation_chain_init_hook = lambda: None
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """A function that only kernels call. It is lean too, and has no default arguments."""
    return _linked(function, inline=False)


def inline(function: Function) -> Function:
    """A helper that is pasted into each caller, so that its constant arguments fold."""
    return _linked(function, inline=True)


def _linked(function: Function, inline: bool) -> Function:
    compiled = cache(partial(compile_helper, function, inline))

    @wraps(function)
    def signature(*arguments: Any) -> Any:
        return compiled(arguments).signature

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = compiled(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, values)

    type_callable(function)(lambda _context: signature)
    lower_builtin(function, numba.types.VarArg(numba.types.Any))(call)
    return function


def _compiled(function: Function, cache: type, **options: Any) -> Function:
    if numba.config.DISABLE_JIT:
        return cast(Function, _refuse)
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(
        function
    )
    # Numba may find no writable folder, as in a read-only container. Only start-up suffers.
    with suppress(RuntimeError):
        compiled._cache = cache(function)
    return cast(Function, compiled)


def _refuse(*_arguments: Any) -> NoReturn:
    raise RuntimeError("merlin_lite's kernels run only when compiled. Unset NUMBA_DISABLE_JIT.")
