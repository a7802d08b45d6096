"""The manual's samples run, its signatures are the code's, and its links lead somewhere."""

import inspect
import re

import pyarrow.compute as pc
import pytest
import torch

import merlin_lite
from merlin_lite import Dataset, Loader
from merlin_lite.dataloader.loader_base import LoaderBase
from tests.distributed.launching import Launch, torchrun
from tests.manual import PAGES, run, samples, write_inputs, write_movielens
from tests.support import ROOT

# Those that need a server or a framework are run beside the other tests of it.
ELSEWHERE = {"docs/api.md", "docs/frameworks.md", "docs/object-stores.md"}
TUTORIAL = "docs/tutorial.md"
NEEDS = {
    "docs/exploring.md": "matplotlib",
    "docs/frames.md": "dask.dataframe",
    "docs/recommenders.md": "polars",
    "docs/schema.md": "google.protobuf",
}


def taken_for_granted():
    names = {name: getattr(merlin_lite, name) for name in merlin_lite.__all__}
    names |= {"pc": pc, "torch": torch, "LoaderBase": LoaderBase}
    dataset = Dataset("train/", columns=["user", "item", "age", "price", "history", "label"])
    names |= {"dataset": dataset, "loader": Loader(dataset, 4096, targets="label")}
    return names | {"model": torch.nn.Linear(1, 1), "path": "run.pt", "epochs": 2}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if samples(page) and page not in ELSEWHERE]
)
def test_samples_run(page, tmp_path, monkeypatch):
    if page in NEEDS:
        pytest.importorskip(NEEDS[page])
    monkeypatch.chdir(tmp_path)
    if page == TUTORIAL:
        write_movielens()
    else:
        write_inputs(text_columns=page == "docs/data-types.md")
    names = {} if page in ("README.md", TUTORIAL) else taken_for_granted()
    given = dict(names)
    for code in samples(page):
        if "jax" not in code:
            run(code, names)

    # What a page has set up must also deliver.
    for name, value in names.items():
        if value is not given.get(name) and isinstance(value, Dataset | LoaderBase):
            loader = Loader(value, 4096) if isinstance(value, Dataset) else value
            with loader:
                assert len(list(loader)) == len(loader) > 0


@pytest.mark.slow
def test_the_tutorial_s_job_learns_and_resumes_on_fewer_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_movielens()
    run("".join(samples(TUTORIAL)), {})
    (script,) = samples(TUTORIAL, language="py")
    (tmp_path / "train.py").write_text(script + "print(train.stats())")

    # The last checkpoint comes after 20 steps of an epoch of 21,600 rows.
    for ranks, rows in (2, 3 * 21_600 // 2), (1, 21_600 - 20 * 2 * 512):
        with Launch(*torchrun(ranks), "train.py") as job:
            output = job.finish()
        assert f"'rows': {rows}," in output
        assert float(re.search(r"RMSE (\d+\.\d\d)", output)[1]) < 0.5


@pytest.mark.parametrize("code", samples("docs/api.md"), ids=lambda code: code.split("(")[0])
def test_signatures_are_the_code_s(code):
    name = code.split("(")[0]
    documented = inspect.signature(run(f"def {code.strip()}: ...", {})[name])
    actual = inspect.signature(getattr(merlin_lite, name))
    bare = [p.replace(annotation=p.empty) for p in actual.parameters.values()]
    assert list(documented.parameters.values())[1:] == bare[1:]


def anchors(path):
    titles = re.findall(r"(?m)^#+ (.+)", re.sub(r"(?ms)^```.+?^```", "", path.read_text()))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md", "CONTRIBUTING.md"])
def test_links_lead_somewhere(page):
    broken, path = [], ROOT / page
    prose = re.sub(r"(?ms)^```.+?^```|`[^`\n]+`", "", path.read_text())
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = path.parent / file if file else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"]({page})" not in readme] == []
