"""The notebooks, and the views, in a real kernel."""

import ast
import re
import sys

import pytest

from tests.support import ROOT, child_environment

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
pytest.importorskip("ipykernel")
pytest.importorskip("matplotlib")

NOTEBOOKS = ROOT / "notebooks"
anywhere = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def execute(notebook, tmp_path, device="cpu"):
    """Each code cell's outputs."""
    import torch
    from jupyter_client import AsyncKernelManager
    from jupyter_client.kernelspec import KernelSpecManager

    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    # With no folders of kernels to search, the kernel is this very Python.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    environment = child_environment(
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
        IPYTHONDIR=str(tmp_path / "ipython"),
        TMPDIR=str(tmp_path),
    )
    client = nbclient.NotebookClient(notebook, manager, timeout=200)
    client.execute(cwd=NOTEBOOKS, env=environment, cleanup_kc=True)
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def printed(cells):
    return "".join(out.text for cell in cells for out in cell if out.get("name") == "stdout")


def shown(cells, kind):
    return [out.data[kind] for cell in cells for out in cell if kind in out.get("data", ())]


def test_notebooks_are_kept_without_outputs():
    paths = sorted(NOTEBOOKS.glob("*.ipynb"))
    assert {path.stem for path in paths} == {"criteo", "first-look", "several-gpus"}  # each is run
    for path in paths:
        for cell in nbformat.read(path, 4).cells:
            assert not cell.get("outputs")
            assert cell.get("execution_count") is None


@anywhere
@pytest.mark.slow
def test_the_first_look_ends_in_a_model_that_has_learnt(tmp_path, device):
    cells = execute(nbformat.read(NOTEBOOKS / "first-look.ipynb", 4), tmp_path, device)
    untrained, *_, trained = map(float, re.findall(r"validation loss (\S+)", printed(cells)))
    # Knowing only the share of clicks gives 0.64.
    assert trained < 0.5 < untrained
    assert len(shown(cells, "image/png")) == 1
    pages = shown(cells, "text/html")
    titles = re.findall("<b>(.*?)</b>", "".join(pages))
    assert set(titles) == {"Dataset", "Description", "Schema", "Loader"}
    assert f"<div>{device}" in pages[-1]


@anywhere
@pytest.mark.slow
def test_the_job_on_several_ranks_resumes_with_each_row_once(tmp_path, device):
    cells = execute(nbformat.read(NOTEBOOKS / "several-gpus.ipynb", 4), tmp_path, device)
    assert f"rank 0 on {device}" in printed(cells)
    first, second = re.findall(r"trained on (\S+) rows", printed(cells))
    assert int(first.replace(",", "")) + int(second.replace(",", "")) == 50_000


@pytest.mark.slow
def test_the_criteo_notebook_beats_its_baseline(tmp_path):
    cells = execute(nbformat.read(NOTEBOOKS / "criteo.ipynb", 4), tmp_path)
    chance, auc = map(float, re.findall(r"AUC (\S+),", printed(cells)))
    assert (chance, auc > 0.7) == (0.5, True)
    assert len(shown(cells, "image/png")) == 4


SETUP = """
import gc, pathlib, sys, tempfile, threading
from merlin_lite import Dataset, Loader
from merlin_lite._parallel import bars

display(Dataset({"x": [1]}), Dataset({"x": [1]}).describe(progress=False))
assert "matplotlib" not in sys.modules
import matplotlib.figure, psutil, shop

bars._DELAY_SECONDS = 0
get_ipython().displayhook.cache_size = 0  # or IPython itself would keep every result
folder = shop.write_log(pathlib.Path(tempfile.mkdtemp()), rows=2000)

def held():
    gc.collect()
    figures = sum(issubclass(type(o), matplotlib.figure.Figure) for o in gc.get_objects())
    return [threading.active_count(), psutil.Process().num_fds(), figures]
"""
CELL = """
dataset = Dataset(folder, columns=["history", "price"])
loader = Loader(dataset, 10, shuffle=True)
next(loader)
display(dataset, dataset.schema, dataset.head(), dataset.describe(), loader)
dataset.plot("price")
"""


@pytest.mark.slow
def test_a_plot_shows_once_and_running_a_cell_again_leaks_nothing(tmp_path):
    pytest.importorskip("psutil")
    count = "loader.stop()\nprint(held())"
    # Once pyplot has made a figure, IPython shows figures by other means.
    pyplot = "import matplotlib.pyplot as plt\nplt.close(plt.figure())"
    sources = [SETUP, CELL, pyplot, CELL, count, CELL, CELL, CELL, count]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    cells = execute(notebook, tmp_path)
    for source, outputs in zip(sources, cells, strict=True):
        assert len(shown([outputs], "image/png")) == (source is CELL)
        bars = "".join(out.text for out in outputs if out.get("name") == "stderr")
        assert ("Describing: 100%" in bars) == (source is CELL)
    before, after = map(ast.literal_eval, printed(cells).splitlines())
    assert after == before
