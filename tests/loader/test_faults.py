"""Files that are damaged, or that change under a running loader."""

import itertools
import os
import shutil

import pyarrow.parquet as pq
import pytest

from merlin_lite import DataError, Dataset, Loader
from merlin_lite._sources.parquet import thrift
from tests.forked import in_fresh_process
from tests.support import batch_ids, flat, numbered_table, read_columns, write_layout


def read_until_error(batches, message):
    delivered = []
    with pytest.raises(DataError, match=message):  # noqa: PT012
        for batch in batches:
            delivered += batch_ids([batch])[0]
    return delivered


def truncate(path):
    os.truncate(path, 100)


def replace(path):
    pq.write_table(numbered_table(40, start=1000), path.with_suffix(".new"), row_group_size=20)
    path.with_suffix(".new").replace(path)


def overwrite_in_place(path):
    modified = path.stat().st_mtime_ns
    with path.open("r+b") as file:
        file.seek(40)
        file.write(b"\xff")
    os.utime(path, ns=(modified, modified + 10**9))


def flip_last_byte(path, row_group, column):
    chunk = pq.read_metadata(path).row_group(row_group).column(column)
    data = bytearray(path.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size - 1] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [truncate, replace, overwrite_in_place, os.unlink])
def test_a_changed_file_is_reported_after_the_batches_before_it(target, tmp_path, harm):
    loader = Loader(target.dataset(write_layout(tmp_path, [[20, 20]] * 4)), 10)
    harm(tmp_path / "part_2.parquet")
    assert read_until_error(loader, r"row group 0 of .*part_2\.parquet") == list(range(80))


@pytest.mark.parametrize("harm", [truncate, replace, os.unlink])
@pytest.mark.parametrize("row_groups", [[100] * 30, [3000]])
def test_a_change_in_mid_epoch_is_reported(tmp_path, harm, row_groups):
    dataset = Dataset(write_layout(tmp_path, [[1000], row_groups]), device="cpu")
    iterator = iter(Loader(dataset, 50, memory_limit="64KiB"))
    first = batch_ids([next(iterator)])[0]
    harm(tmp_path / "part_1.parquet")
    assert first + read_until_error(iterator, r"row group 0 of .*part_1") == list(range(1000))


def test_a_pass_goes_on_where_it_failed_once_the_file_is_back(tmp_path):
    folder = write_layout(tmp_path / "data", [[20]] * 5)
    options = {"batch_size": 6, "shuffle": True, "shuffle_window": 10}
    expected = flat(batch_ids(Loader(Dataset(folder, device="cpu"), **options)))
    iterator = iter(Loader(Dataset(folder, device="cpu"), **options))
    victim = folder / f"part_{expected[50] // 20}.parquet"
    shutil.move(victim, tmp_path)
    before = read_until_error(iterator, victim.name)
    # Whole batches, up to the first window that needs the file.
    first = min(expected.index(row) for row in range(100) if row // 20 == expected[50] // 20)
    assert before == expected[: first // 10 * 10 // 6 * 6] != []
    shutil.move(tmp_path / victim.name, victim)
    assert before + flat(batch_ids(iterator)) == expected


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("memory_limit", ["2GiB", "64KiB"])
def test_page_checksums_are_verified(target, tmp_path, version, memory_limit):
    options = {"compression": "none", "use_dictionary": ["items"], "data_page_version": version}
    options |= {"write_page_checksum": True, "data_page_size": 512, "write_batch_size": 50}
    write_layout(tmp_path, [[400, 400]], **options)
    assert len(batch_ids(Loader(target.dataset(tmp_path), 100, memory_limit=memory_limit))) == 8

    flip_last_byte(tmp_path / "part_0.parquet", row_group=1, column=1)
    loader = Loader(target.dataset(tmp_path), 100, memory_limit=memory_limit)
    assert read_until_error(loader, r"row group 1 of .*checksum")[:400] == list(range(400))


@pytest.mark.parametrize(
    "content", [b"", b"PAR1", b"id,half\n1,2\n", b"PAR1" + b"\xff" * 99 + b"PAR1"]
)
def test_an_unreadable_file_is_named(tmp_path, content):
    (tmp_path / "a.parquet").write_bytes(content)
    with pytest.raises(DataError, match=r"a\.parquet as Parquet.*Restore the file"):
        Dataset(tmp_path / "a.parquet")


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        Dataset(tmp_path / "nowhere")


def chunk_of_each_byte(path):
    """By position: the number of the column chunk whose pages or description lie there."""
    data, group = path.read_bytes(), Dataset(path)._data.source.row_group
    pages = [group(i).byte_ranges(name)[0] for i in (0, 1) for name in ("id", "half", "items")]
    footer = len(data) - 8 - group(0).footer.serialized_size
    found = thrift.find(data[footer:], [thrift.path(4, thrift.EACH, 1, thrift.EACH)])
    described = zip(footer + found.starts, footer + found.stops, strict=True)
    places = [*enumerate(pages), *enumerate(described)]
    return {position: chunk for chunk, span in places for position in range(*span)}


def damage_every_byte(path):
    """Returns how many of the damaged files were refused, and how many were read."""
    intact, chunk_of, refused, read = path.read_bytes(), chunk_of_each_byte(path), 0, 0
    expected = list(numbered_table(24).to_pydict().values())
    for position, change in itertools.product(range(len(intact)), (0x02, 0xD5)):
        if chunk_of.get(position, 0) >= 3:  # the second row group's, which are like the first's
            continue
        damaged = bytearray(intact)
        damaged[position] ^= change
        path.write_bytes(damaged)
        try:
            dataset = Dataset(path, device="cpu")
            loader = Loader(dataset, 64, threads=1)
            columns = read_columns(loader).values()  # whose names may be damaged
        except DataError:
            refused += 1
            continue
        read += 1
        assert (dataset.num_rows, len(loader)) == (24, 1), (position, change)
        for chunk, (found, wanted) in enumerate(zip(columns, expected, strict=True)):
            # Without checksums, the damaged chunk may hold other values. No other may.
            first = 12 if chunk == chunk_of.get(position) else 0
            assert found[first:] == wanted[first:], (position, change)
    return refused, read


@pytest.mark.slow
def test_no_damaged_byte_kills_the_process_or_loses_a_row(tmp_path):
    write_layout(tmp_path, [[12, 12]], store_schema=False)
    refused, read = in_fresh_process(damage_every_byte, tmp_path / "part_0.parquet")
    assert refused > 500
    assert read > 500
