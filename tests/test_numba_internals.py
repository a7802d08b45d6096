"""What `compiler.py` and `kernel_cache.py` take from Numba that Numba does not promise."""

import gc
import inspect

import numba
import numpy as np
import pytest
from numba.core import untyped_passes
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary

from merlin_lite.backends.host import compiler
from merlin_lite.backends.host.jit import helper, inline, lean_kernel

NEWEST_CHECKED = 0, 68


@pytest.fixture(autouse=True)
def no_kernels_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def test_this_numba_is_one_that_the_overrides_were_checked_against():
    assert numba.version_info.short <= NEWEST_CHECKED, (
        "compiler.py and kernel_cache.py in backends/host override private parts of Numba. Compare "
        "them with this version's numba/core/{caching,codegen,compiler}.py, see that "
        "test_start_up.py passes, and then raise NEWEST_CHECKED."
    )


def allocate():
    return len([1, 2])


def test_the_cache_is_where_and_what_it_is_taken_for():
    cache = numba.njit(cache=True)(allocate)._cache
    assert (type(cache), type(cache._cache_file)) == (FunctionCache, IndexDataCacheFile)
    parameters = inspect.signature(FunctionCache.load_overload).parameters
    assert list(parameters) == ["self", "sig", "target_context"]


def test_a_cached_kernel_loads_without_a_search_for_plug_ins(monkeypatch):
    lean_kernel(keeps_its_type)(1)
    monkeypatch.delattr(numba.core.entrypoints, "init_all")
    assert lean_kernel(keeps_its_type)(1) == 2


def test_a_lean_kernel_cannot_use_the_allocator_that_it_loads_without():
    with pytest.raises(numba.errors.NumbaError, match="NRT required but not enabled"):
        lean_kernel(allocate)()


def test_a_kernel_and_its_helpers_become_machine_code_together(monkeypatch):
    @inline
    def double(number):
        return 2 * number

    @lean_kernel
    def quarter(number):
        return number // 4

    @helper
    def halve(number):
        return quarter(double(number)), number

    built, build = [], JITCodeLibrary._finalize_specific
    lean_kernel(lambda: 0)()  # Numba builds its own library first
    monkeypatch.setattr(
        JITCodeLibrary, "_finalize_specific", lambda self: (built.append(self), build(self))
    )
    assert lean_kernel(lambda number: halve(number + 1))(5) == (3, 6)
    assert len(built) == 1


def test_what_is_overridden_in_a_library_is_there():
    for library in compiler._KernelLibrary, compiler._HelperLibrary:
        methods = [name for name, own in vars(library).items() if inspect.isfunction(own)]
        assert len(methods) == 3
        assert all(hasattr(JITCodeLibrary, name) for name in methods)


def keeps_its_type(number):
    if number:
        number += 1
    return number


def changes_its_type(number):
    if number:
        number = np.uint64(number + 1)  # one variable for both types would be a float
        return number | np.uint64(1)
    return np.uint64(0)


@pytest.mark.parametrize("function", [keeps_its_type, changes_its_type])
def test_variables_are_renamed_only_where_their_types_change(function, monkeypatch):
    renamed, rename = [], untyped_passes.reconstruct_ssa
    monkeypatch.setattr(
        untyped_passes, "reconstruct_ssa", lambda code: renamed.append(code) or rename(code)
    )
    thresholds = gc.get_threshold()
    assert lean_kernel(function)(2**62) == 2**62 + 1
    assert len(renamed) == (function is changes_its_type)
    assert gc.get_threshold() == thresholds


def test_an_operator_s_signature_is_looked_for_once():
    def add_up(a, b):
        return a + b + 1 + 2 + 3

    lean_kernel(keeps_its_type)(1)
    before = compiler._Function._signature.cache_info()
    assert lean_kernel(add_up)(1, 2) == 9
    after = compiler._Function._signature.cache_info()
    assert (after.misses, after.hits > before.hits) == (before.misses, True)
