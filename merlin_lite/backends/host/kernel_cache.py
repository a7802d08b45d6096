"""Compiled kernels on disk.

Numba's public `cache=True` has three faults, which these subclasses mend. It misses changes to what
a kernel takes from other files. Ranks that compile together for different types or processors may
write the same file. And it readies the whole compiler first. tests/test_numba_internals.py watches
what they rely on.
"""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

from merlin_lite.backends.host.compiler import Overridden

# Raise it with a change to how kernels are compiled, if those on disk must not outlive it.
_VERSION = 3


class KernelCache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        # Only now is all defined that the kernel calls. Numba never saves before it tries to load.
        target = [*map(str, signature)], context.codegen().magic_tuple()
        name = f"{self._py_func.__name__}-{_fingerprint(self._py_func, target)}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, None)
        return super().load_overload(signature, context)

    def _guard_against_spurious_io_errors(self) -> AbstractContextManager[None]:
        """A full disk, or another user's file, only makes the next start slower."""
        return suppress(OSError)


class LeanKernelCache(KernelCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        return super().load_overload(signature, Overridden(context, refresh=lambda: None))


def _fingerprint(kernel: FunctionType, target: object) -> str:
    """Of its code, and of the functions and constants that it reaches in its own package."""
    package, seen = kernel.__module__.partition(".")[0], dict[FunctionType, int]()

    def parts(value: Any, names: tuple[str, ...] = ()) -> Iterator[object]:
        if callable(value):
            value = inspect.unwrap(value)
        if isinstance(value, ModuleType):
            is_ours = value.__name__.startswith(package)
            yield [[*parts(vars(value).get(name))] for name in names] if is_ours else value.__name__
        elif isinstance(value, FunctionType) and value.__module__.startswith(package):
            is_new = value not in seen
            yield value.__module__, value.__qualname__, seen.setdefault(value, len(seen))
            if is_new:
                for code in _nested(value.__code__):
                    constants = [own for own in code.co_consts if not isinstance(own, CodeType)]
                    yield code.co_code, code.co_names, code.co_varnames, constants
                    for name in code.co_names:
                        yield from parts(value.__globals__.get(name), code.co_names)
                cells = [cell.cell_contents for cell in value.__closure__ or ()]
                for own in *cells, *(value.__defaults__ or ()):
                    yield from parts(own)
        elif isinstance(value, np.ndarray):
            yield value.dtype.str, value.shape, hashlib.blake2b(value.tobytes()).digest()
        else:
            yield value

    tools = _VERSION, sys.version, numba.__version__, numba.config.BOUNDSCHECK
    text = repr([tools, target, *parts(kernel)])
    return hashlib.blake2b(re.sub(" at 0x[0-9a-f]+", "", text).encode(), digest_size=8).hexdigest()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
