import pickle
from pathlib import Path

import pandas as pd
import pytest

from merlin_lite._parallel import once
from tests.distributed.launching import Launch, read_records, torchrun


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    frame = pd.DataFrame({"id": range(400), "user": [i % 50 for i in range(400)]})
    for name in "parquet", "csv":
        (folder / name).mkdir()
    frame[:300].to_parquet(folder / "parquet/0.parquet", row_group_size=50)
    for file in range(4):
        frame[300 + 25 * file :][:25].to_csv(folder / f"csv/{file}.csv.gz", index=False)
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    pytest.importorskip("dask.dataframe")
    with Launch(
        *torchrun(2), Path(__file__).with_name("viewing.py"), folder, OMP_NUM_THREADS="1"
    ) as job:
        job.finish()
    return read_records(folder)


@pytest.mark.slow
def test_ranks_share_the_rows_of_a_view_across_a_resume(ranks, folder):
    from tests.distributed.viewing import views

    expected = views(folder).compute()["id"].tolist()
    assert [len(rank["ids"]) for rank in ranks] == [120, 120]
    assert sorted(ranks[0]["ids"] + ranks[1]["ids"]) == sorted(expected)


@pytest.mark.slow
def test_counting_is_done_once_for_the_job(ranks):
    total = {name: sum(rank["work"].get(name, 0) for rank in ranks) for name in ("scan", "survey")}
    # Six row groups for the split and one for the filter; four files.
    assert total == {"scan": 7, "survey": 4}
    # Every rank also computes the first partition.
    assert sorted(rank["work"]["_summarise"] for rank in ranks) == [1, 11]
    assert [rank["dask rows"] for rank in ranks] == [120, 120]


@pytest.mark.slow
def test_a_rank_that_opens_something_else_gets_its_own_counts(ranks):
    assert [rank["own rows"] for rank in ranks] == [[293, 100, 120], [299, 96, 60]]
    assert ranks[1]["alone"] == 6


@pytest.mark.slow
def test_work_that_a_rank_drops_is_taken_over(ranks):
    assert ranks[0]["failed"]
    assert [rank["taken over"] for rank in ranks] == [["0", "1", "2"]] * 2


def test_only_the_expected_types_are_taken_from_the_store():
    data = pickle.dumps(range(3))
    assert once._loaded(data, [None], [range], []) == [range(3)]
    with pytest.raises(pickle.UnpicklingError, match=r"builtins\.range"):
        once._loaded(data, [None], [], [])
