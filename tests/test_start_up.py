import errno
import importlib
import sys
from unittest.mock import patch

import numba
import numpy as np
import pytest
from numba.core.codegen import JITCPUCodegen

from merlin_lite.backends.host.jit import lean_kernel
from tests.support import run_python, write_layout

FIRST_BATCH = """
import sys
from merlin_lite import Dataset, Loader
features, _ = next(Loader(Dataset(sys.argv[1]), 9000, shuffle=True))
print(int(features["id"].sum()), len(features["items__values"]), "numba.np.linalg" in sys.modules)
"""


@pytest.mark.slow
def test_cached_kernels_load_without_numba_s_compiler(tmp_path):
    folder = write_layout(tmp_path, [[4000, 4000]])
    run_python("-c", FIRST_BATCH, folder)
    assert run_python("-c", FIRST_BATCH, folder).stdout.split() == ["31996000", "12000", "False"]


def first(values):
    return values[0]


def test_ranks_that_compile_different_kernels_together_share_no_file(tmp_path, monkeypatch):
    def files_of_a_rank(values):
        """It finds the folder empty, as all do that start together."""
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        monkeypatch.setattr(numba.config, "CACHE_DIR", str(folder))
        assert lean_kernel(first)(values) == values[0]
        return [path.name for path in folder.rglob("*.nb[ic]")]

    names = files_of_a_rank(np.int32([1])) + files_of_a_rank(np.int64([2**40]))
    monkeypatch.setattr(JITCPUCodegen, "magic_tuple", lambda _: ("x86_64", "another", ""))
    names += files_of_a_rank(np.int32([1]))
    monkeypatch.setattr(numba, "__version__", "another")
    names += files_of_a_rank(np.int32([1]))
    assert len(set(names)) == 8


def test_a_kernel_runs_though_it_cannot_be_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    with patch("os.replace", side_effect=OSError(errno.ENOSPC, "full")) as replace:
        assert lean_kernel(first)(np.int32([7])) == 7
    assert replace.called


def test_kernels_say_so_if_numba_is_told_not_to_compile(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(RuntimeError, match="Unset NUMBA_DISABLE_JIT"):
        lean_kernel(first)(np.int32([7]))


PACKAGE = {
    "sizes": "import numpy as np\nSTEP = 1\nTABLE = np.array([20])\nSCALE = 300\nUNUSED = 7",
    "parts": """
from merlin_lite.backends.host.jit import helper
from kernels.sizes import STEP, TABLE
from kernels import sizes
@helper
def part(number):
    return _inner(number) + STEP + TABLE[0] + sizes.SCALE
@helper
def _inner(number):
    return number * 4000
""",
    "main": """
from merlin_lite.backends.host.jit import lean_kernel
from kernels.parts import part
@lean_kernel
def whole(number):
    return part(number)
""",
}


def test_a_cached_kernel_follows_what_it_takes_from_other_files(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    lean_kernel(lambda: 0)()  # so that Numba's imports are not undone below
    (folder := tmp_path / "kernels").mkdir()

    def run_with(old, new):
        for name, text in PACKAGE.items():
            (folder / f"{name}.py").write_text(text.replace(old, new))
        importlib.invalidate_caches()
        with patch.dict(sys.modules):
            whole = importlib.import_module("kernels.main").whole
            return whole(1), whole.stats.cache_hits.total()

    assert run_with("", "") == (4321, 0)
    assert run_with("UNUSED = 7", "UNUSED = 8") == (4321, 1)
    assert run_with("* 4000", "* 5000") == (5321, 0)
    assert run_with("SCALE = 300", "SCALE = 400") == (4421, 0)
    assert run_with("[20]", "[30]") == (4331, 0)
    assert run_with("STEP = 1", "STEP = 2") == (4322, 0)
