import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import ColumnSchema, DataError, Dataset, Loader, Schema, Stack
from merlin_lite._sources import reader
from merlin_lite._sources.parquet.page_decoder import conversions
from tests.simulator import simulate
from tests.support import read_columns


def schema(**domain):
    return Schema([ColumnSchema("a", properties={"domain": domain})])


@pytest.fixture
def write(tmp_path):
    def write(values, **options):
        pq.write_table(pa.table({"a": values}), tmp_path / "f.parquet", row_group_size=4, **options)
        return tmp_path / "f.parquet"

    return write


@pytest.mark.parametrize("wrap", [lambda v: v, lambda v: [1, v], lambda v: [[], [2, v]]])
@pytest.mark.parametrize("stray", [256, -1])
def test_a_stray_id_is_named_with_its_file_and_row(target, write, wrap, stray):
    path = write([wrap(value) for value in [1, 255, 0, 3, 4, 5, stray, 7]])
    dataset = target.dataset(path, schema=schema(min=1, max=255))
    message = rf"row 6 of .*f\.parquet.*Column 'a' has the value {stray}, .* 0 to 255"
    with pytest.raises(DataError, match=message):
        list(Loader(dataset, 2, shuffle=True, targets="a"))
    assert len(list(Loader(dataset, 2, check_ids=False))) == 4


def test_the_row_is_right_in_a_shuffled_frame_and_in_a_row_group_read_in_parts(tmp_path):
    table = pa.table({"a": [9 if row == 4321 else 0 for row in range(6000)]})
    pq.write_table(table, tmp_path / "f.parquet")
    for source in (table, tmp_path):
        loader = Loader(
            Dataset(source, schema=schema(max=8)), 9, True, shuffle_window=999, memory_limit="64KiB"
        )
        with pytest.raises(DataError, match="In row 4321 of"):
            list(loader)


def test_a_negative_minimum_allows_negative_ids(write):
    dataset = Dataset(write([-5, 3]), schema=schema(min=-5, max=3))
    assert read_columns(Loader(dataset, 2)) == {"a": [-5, 3]}


def test_a_fill_is_held_to_the_domain_too(target, write):
    dataset = target.dataset(write([1, None]), schema=schema(max=5), fill_null=6)
    with pytest.raises(DataError, match=r"row 1 .* the value 6"):
        next(Loader(dataset, 2))


def test_stacked_ids_are_checked(write):
    dataset = Dataset(write([1, 6]), schema=schema(max=5))
    with pytest.raises(DataError, match="the value 6"):
        next(Loader(dataset, 2, transforms=Stack("s", ["a"], "float32")))


@pytest.mark.parametrize("values", [[1, 2, 3], [[1, 2], [], [3]]])
@pytest.mark.parametrize("statistics", [False, True])
def test_statistics_spare_the_scan(write, monkeypatch, values, statistics):
    scans = []
    for module in reader, conversions:
        monkeypatch.setattr(module, "first_stray", lambda *arguments: scans.append(arguments))
    path = write(values, write_statistics=statistics)
    with simulate(gpus=1) as machine:
        for device in ("cpu", 0):
            dataset = Dataset(path, schema=schema(max=3), device=device)
            assert read_columns(Loader(dataset, 3)) == {"a": values}
        assert (len(scans), len(machine.parquet_reads)) == (0 if statistics else 1, 1)
