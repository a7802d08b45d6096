import pickle
import sys
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from torch.utils.data import DataLoader, IterableDataset

from merlin_lite import CheckpointError, DataError, Dataset, Loader, Vocabulary
from tests.forked import in_fresh_process
from tests.io.clusters import local_cluster
from tests.simulator import simulate
from tests.support import batch_ids, flat, numbered_table, read_columns, write_layout

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")


@pytest.fixture(autouse=True)
def objects_stay_objects():
    with dask.config.set({"dataframe.convert-string": False}):
        yield


def logged_frame(log, sizes):
    """Partitions of `numbered_table`, which write down where they are computed."""

    def partition(index):
        with log.open("a") as file:
            file.write(f"{index} {threading.current_thread().name}\n")
        return numbered_table(sizes[index], sum(sizes[:index])).to_pandas()

    return dd.from_map(partition, range(len(sizes)), meta=numbered_table(0).to_pandas())


def computed(log):
    """The partitions since the last call."""
    lines = log.read_text().splitlines()
    log.write_text("")
    return sorted(int(line.split()[0]) for line in lines)


def of_partitions(*frames):
    return dd.from_map(frames.__getitem__, range(len(frames)), meta=frames[0][:0])


def load(frame, **options):
    return read_columns(Loader(Dataset(frame, device="cpu", **options), 2))


def test_shuffled_ranks_get_every_row_once(target, tmp_path):
    dataset = target.dataset(logged_frame(tmp_path / "log", [0, 7, 1, 0, 12]))
    loaders = [Loader(dataset, 4, True, global_size=2, global_rank=rank) for rank in range(2)]
    assert sorted(flat(flat(map(batch_ids, loaders)))) == list(range(20))


def test_a_rank_computes_its_own_partitions_once(tmp_path):
    log = tmp_path / "log"
    dataset = Dataset(logged_frame(log, [5] * 4), device="cpu")
    assert (dataset.num_rows, computed(log)) == (20, [0, 1, 2, 3])
    loader = Loader(dataset, 3, global_size=2, global_rank=1, threads=4)
    assert flat(batch_ids(loader)) == list(range(10, 20))
    assert computed(log) == [2, 3]


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
@pytest.mark.slow
def test_partitions_are_computed_on_the_client(tmp_path):
    log = tmp_path / "log"
    with local_cluster(tmp_path, workers=1, threads=2):
        frame = logged_frame(log, [5, 3, 4])
        assert flat(batch_ids(Loader(Dataset(frame, device="cpu"), 5))) == list(range(12))
        assert log.read_text().count("Dask-Default-Threads") == len(computed(log)) == 6

        persisted = Dataset(frame.persist(), device="cpu", filters=[("id", ">", 3)])
        assert flat(batch_ids(Loader(persisted, 5))) == list(range(4, 12))
        assert computed(log) == [0, 1, 2]

        options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 90}
        in_worker = DataLoader(Loader(Dataset(frame, device="cpu"), 5), None, **options)
        assert flat(batch_ids(in_worker)) == list(range(12))
        with pytest.raises(DataError, match="persisted on a cluster"):
            list(DataLoader(Loader(persisted, 5), None, **options))
    with pytest.raises(DataError, match="Keep the client open"):
        list(Loader(persisted, 5))


class OpensAFrame(IterableDataset):
    def __iter__(self):
        return iter(Loader(Dataset(dd.from_dict({"id": range(6)}, 2), device="cpu"), 6))


def ids_from_a_forked_worker(folder):
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    with local_cluster(folder, workers=0):
        return [x["id"].tolist() for x, _ in DataLoader(OpensAFrame(), None, **options)]


@pytest.mark.slow
def test_a_frame_first_opened_after_a_fork_does_not_wait_on_the_parents_client(tmp_path):
    assert in_fresh_process(ids_from_a_forked_worker, tmp_path) == [[0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize("first", [0, 6, 12])
def test_to_ddf_extends_the_frames_graph_and_computes_nothing_inside_a_task(tmp_path, first):
    def scheduler(graph, keys, **options):
        graphs.append(graph)
        return dask.get(graph, keys, **options)

    log, graphs = tmp_path / "log", []
    dataset = Dataset(logged_frame(log, [5, 0, 3, 4]), filters=[("id", ">=", first)])
    frame = dataset.repartition(5).to_ddf(["items", "id"])
    computed(log)
    with dask.config.set(scheduler=scheduler):
        rows = frame.compute()
    expected = numbered_table(12)[first:].select(["items", "id"])
    assert pa.Table.from_pandas(rows, preserve_index=False).to_pydict() == expected.to_pydict()
    assert rows.dtypes.equals(frame.dtypes)
    assert len(graphs) == 1
    assert computed(log) == {0: [0, 2, 3], 6: [2, 3], 12: []}[first]


def test_cudf_partitions_are_computed_on_the_gpu_that_was_current():
    # A subclass of Dask's frame with cuDF partitions, as dask-cuDF's is.
    class DataFrame(dd.DataFrame):
        __module__ = "dask_cudf._expr.collection"

    def partition(index):
        return sys.modules["cudf"].DataFrame.from_arrow(numbered_table(3, 3 * index))

    frame = DataFrame(dd.from_map(partition, range(3), meta=numbered_table(0).to_pandas()).expr)
    with simulate(gpus=2) as machine:
        sys.modules["cupy"].cuda.Device(1).use()
        assert flat(batch_ids(Loader(Dataset(frame, device="cpu"), 4))) == list(range(9))
        assert machine.contexts == {1}


def test_partitions_are_not_merged_when_few_columns_are_read(tmp_path):
    frame = dd.read_parquet(write_layout(tmp_path, [[3]] * 8))
    assert Dataset(frame, columns="half").npartitions == frame.npartitions == 8
    assert flat(batch_ids(Loader(Dataset(frame, device="cpu"), 5))) == list(range(24))


def test_a_frame_with_a_shuffle_in_its_graph():
    frame = dd.from_pandas(pd.DataFrame({"k": np.arange(40) % 7, "n": 1}), 4)
    sums = load(frame.groupby("k").sum(split_out=2).reset_index())
    assert dict(zip(sums["k"], sums["n"], strict=True)) == {k: 6 if k < 5 else 5 for k in range(7)}


def test_object_columns_get_the_type_of_all_their_values():
    frame = of_partitions(
        pd.DataFrame({"items": [[], None], 7: [np.array([]), np.array([])]}),
        pd.DataFrame({"items": [[2**53 + 1], []], 7: [np.int32([1]), np.int32([2, 3])]}),
    )
    assert [column.dtype.name for column in Dataset(frame).schema] == ["int64", "int32"]
    assert load(frame) == {"items": [[], [], [2**53 + 1], []], "7": [[], [], [1], [2, 3]]}


def test_partitions_that_conflict_are_named():
    frame = of_partitions(*(pd.DataFrame({"v": pd.Series([v], dtype=object)}) for v in ([1], "a")))
    with pytest.raises(DataError, match=r"'v' is list.* in partition 0 .* in partition 1"):
        Dataset(frame)


def test_a_partition_that_lacks_a_column_is_named():
    frame = of_partitions(pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"a": [3]}))
    with pytest.raises(DataError, match=r"partition 1 .* in 'b'"):
        Dataset(frame)


def test_nulls_are_reported_before_the_first_batch():
    frame = dd.from_pandas(pd.DataFrame({"n": pd.array([1, 2, None], "Int8")}), 3)
    with pytest.raises(DataError, match="nulls in 'n'"):
        Loader(Dataset(frame), 1)


def test_lists_that_dask_made_strings_of_are_refused():
    with dask.config.set({"dataframe.convert-string": None}):
        frame = dd.from_pandas(pd.DataFrame({"items": [[1, 2], None], "s": ["[a]", "b"]}), 2)
        with pytest.raises(DataError, match=r"'items'.*convert-string"):
            Dataset(frame)
        assert load(frame, columns="s", encode={"s": Vocabulary(["b"])}) == {"s": [0, 1]}


@pytest.mark.parametrize(
    ("later", "message"), [([1], "from 2 rows to 1"), ([1, 2, 3], "to 3"), ([0.5, 1], "types")]
)
def test_a_partition_that_has_changed_is_an_error(later, message):
    values = [1, 2]
    meta = pd.DataFrame({"v": values})[:0]
    # With equal arguments, Dask would hand back an earlier case's frame while that lives.
    frame = dd.from_map(lambda _: pd.DataFrame({"v": values}), [message], meta=meta)
    dataset = Dataset(frame, device="cpu")
    values[:] = later
    with pytest.raises(DataError, match=f"partition 0 of the Dask frame has changed .*{message}"):
        list(Loader(dataset, 2))
    with pytest.raises(DataError, match=message):
        dataset.to_ddf().compute()


def test_a_checkpoint_fits_a_copy_of_the_frame_but_not_other_values():
    def loader(shift):
        frame = dd.from_pandas(pd.DataFrame({"id": range(12)}), 3)
        dataset = Dataset(frame.map_partitions(lambda rows: rows + shift), device="cpu")
        return Loader(pickle.loads(pickle.dumps(dataset)), 4, shuffle=True)

    first, second = loader(0), loader(0)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert read_columns(second) == read_columns(batches)
    with pytest.raises(CheckpointError):
        loader(1).load_state_dict(first.state_dict())


@pytest.mark.parametrize("by_index", [False, True])
def test_two_rows_that_change_places_are_an_error(by_index):
    ids = np.arange(200_000)

    def partition(_):
        rows = pd.DataFrame({"id": ids.copy(), "x": 0})
        return rows.set_index("id") if by_index else rows

    dataset = Dataset(dd.from_map(partition, [by_index], meta=partition(0)[:0]), device="cpu")
    ids[[2000, 2500]] = 2500, 2000  # between the stretches that a fingerprint samples
    with pytest.raises(DataError, match=r"partition 0 .* the order of its rows.*persist"):
        list(Loader(dataset, 1000, global_size=2, global_rank=1))
