import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, Subset, get_worker_info

from merlin_lite import DataError, Dataset, Hash, Loader
from merlin_lite import _map_style as rows_module
from tests.support import batch_ids, flat, loader_threads, numbered_table, write_layout

COUNT = 23
TABLE = pa.table(
    {
        "flag": [i % 3 == 0 for i in range(COUNT)],
        "big": pa.array([2**64 - 1 - i for i in range(COUNT)], pa.uint64()),
        "word": [f"w{i}" for i in range(COUNT)],
        "items": pa.array([[i] * (i % 4) for i in range(COUNT)], pa.list_(pa.int16())),
        "items__offsets_1": range(COUNT),  # a scalar, whatever it is called
        "nothing": pa.array([[]] * COUNT, pa.list_(pa.int8())),
        "visits": [[[i + 0.5] * (j % 3) for j in range(i % 5)] for i in range(COUNT)],
        "pair": pa.array([[i, -i] for i in range(COUNT)], pa.list_(pa.float32(), 2)),
        "path": pa.array(
            [[[i, j] for j in range(i % 3)] for i in range(COUNT)],
            pa.list_(pa.list_(pa.int32(), 2)),
        ),
        "user": [{"age": i, "tags": [i] * (i % 2)} for i in range(COUNT)],
    }
)


def varied(table=TABLE):
    return Dataset(table, device="cpu", encode={"word": Hash(1000)})


def described(batch):
    if isinstance(batch, dict):
        return [(key, described(tensor)) for key, tensor in batch.items()]
    if isinstance(batch, tuple):
        return tuple(map(described, batch))
    return batch if batch is None else (batch.dtype, batch.shape, batch.tolist())


@pytest.mark.parametrize("targets", [None, "flag", "pair", "items", ["user.age", "big"]])
@given(indices=st.lists(st.integers(0, COUNT - 1), min_size=1, max_size=30))
@pytest.mark.slow
def test_any_rows_make_the_batch_that_a_loader_would(targets, indices):
    rows = varied().rows(targets)
    (batch,) = Loader(varied(TABLE.take(indices)), len(indices), targets=targets)
    at_once = rows.collate_fn(rows.__getitems__(indices))
    one_by_one = rows.collate_fn([rows[index] for index in indices])
    assert described(at_once) == described(one_by_one) == described(batch)
    assert type(at_once) is type(one_by_one) is tuple


def test_tagged_columns_are_the_targets():
    dataset = Dataset(numbered_table(5))
    dataset.schema["half"] = dataset.schema["half"].with_tags("target")
    features, half = dataset.rows()[3]
    assert list(features) == ["id", "items__values", "items__offsets"]
    assert half.tolist() == [1.5]
    assert dataset.rows(targets=[])[3][1] is None
    with pytest.raises(DataError, match="Did you mean 'half'"):
        dataset.rows("halve")


def test_it_holds_every_row_on_the_cpu_whatever_the_rank_and_device(target, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(rows_module, "_ROWS_PER_READ", 8)
    dataset = target.dataset(write_layout(tmp_path, [[10, 3], [], [17]]))
    rows = dataset.rows()
    assert not loader_threads()
    assert dataset.device == target.device
    for path in tmp_path.iterdir():
        path.unlink()  # so that any further decoding would fail

    assert len(rows) == 30
    assert flat(batch_ids(rows)) == list(range(30))
    assert {tensor.device.type for tensor in rows[0][0].values()} == {"cpu"}


@pytest.mark.parametrize(
    ("index", "ids"),
    [
        (-1, [299]),
        (np.int8(-100), [200]),
        (np.array([255, 2], np.uint8), [255, 2]),
        (torch.tensor([7, -300, 7]), [7, 0, 7]),
        (range(2, 5), [2, 3, 4]),
        (slice(297, 999), [297, 298, 299]),
        (slice(2, None, -1), [2, 1, 0]),
        ([], []),
    ],
)
def test_indices_work_as_in_numpy(index, ids):
    assert batch_ids([Dataset(numbered_table(300)).rows()[index]]) == [ids]


@pytest.mark.parametrize("index", [10, -11, [0, 10], np.array([2**64 - 1], np.uint64)])
def test_a_row_that_is_not_there_is_refused(index):
    with pytest.raises(IndexError, match=r"There is no row -?\d+: the dataset has 10"):
        Dataset(numbered_table(10)).rows()[index]


@pytest.mark.parametrize("index", [1.0, "id", None, True, [True, False], [[0, 1]]])
def test_what_is_no_index_is_refused(index):
    with pytest.raises(TypeError, match="an integer, a slice or a flat list"):
        Dataset(numbered_table(10)).rows()[index]


def test_an_empty_dataset_is_refused():
    with pytest.raises(DataError, match="no rows"):
        Dataset(numbered_table(0)).rows()


def test_collating_refuses_what_does_not_fit():
    dataset = Dataset(numbered_table(10))
    rows = dataset.rows()
    with pytest.raises(TypeError, match="unchanged"):
        rows.collate_fn([rows[0], (rows[1][0], None)])
    with pytest.raises(ValueError, match="different columns or targets"):
        rows.collate_fn([rows[0], dataset.rows("half")[1]])


def test_writing_into_a_batch_leaves_the_rows_alone():
    rows = Dataset(numbered_table(10)).rows()
    for tensor in rows[:][0].values():
        tensor.zero_()
    assert batch_ids([rows[:]]) == [list(range(10))]


def test_a_pickle_holds_the_data_once():
    rows = Dataset(numbered_table(10_000)).rows()
    size = sum(tensor.nbytes for tensor in rows[:][0].values())
    pickled = pickle.dumps((rows, rows.collate_fn, rows[3]))
    copy, collate_fn, row = pickle.loads(pickled)
    assert len(pickled) < 1.05 * size
    assert batch_ids([collate_fn([row, copy[9_999]])]) == [[3, 9_999]]


def test_torchs_wrappers_and_default_collation_work():
    first, second = (Dataset(numbered_table(4, start)).rows() for start in (0, 4))
    assert batch_ids(DataLoader(first, 3)) == [[0, 1, 2], [3]]
    assert batch_ids(DataLoader(Subset(first, [3, 1]), 3)) == [[3, 1]]
    assert batch_ids(DataLoader(ConcatDataset([first, second]), 6)) == [[*range(6)], [6, 7]]


class OpenedInWorkers(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, _):
        return varied().rows()[:][0]["items__offsets_1"].tolist()


def test_rows_that_a_worker_opens_are_all_there(monkeypatch):
    monkeypatch.setattr(rows_module, "_ROWS_PER_READ", 5)
    opened = DataLoader(OpenedInWorkers(), None, num_workers=2, multiprocessing_context="fork")
    assert list(opened) == [list(range(COUNT))] * 2


def with_workers_memory(batches):
    """A collate function that also tells where the worker finds the data."""
    rows = get_worker_info().dataset
    memory = rows._store._bytes
    return rows.collate_fn(batches), memory.data_ptr(), memory.is_shared()


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("start_method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_share_one_copy(start_method):
    rows = Dataset(numbered_table(50)).rows()
    results = DataLoader(
        rows,
        batch_size=8,
        sampler=range(49, -1, -1),
        num_workers=2,
        collate_fn=with_workers_memory,
        multiprocessing_context=start_method,
    )
    batches, addresses, shared = zip(*results, strict=True)
    assert flat(batch_ids(batches)) == list(range(49, -1, -1))
    if start_method == "fork":
        assert set(addresses) == {rows._store._bytes.data_ptr()}
    else:
        assert all(shared)
    assert batch_ids([rows[7]]) == [[7]]
