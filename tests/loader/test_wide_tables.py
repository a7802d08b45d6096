"""With thousands of columns, what each one costs beside its values is what fills memory."""

import gc

import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite import Dataset, Loader
from merlin_lite._sources.kept import Kept
from merlin_lite._sources.parquet import footer_cache
from merlin_lite._sources.parquet.page_decoder.decoder import PageDecoder
from merlin_lite.plan.budget import MANY_COLUMNS
from tests.support import read_columns


def write(path, columns, rows):
    pq.write_table(pa.table({f"x{i}": range(i, i + rows) for i in range(columns)}), path)
    return path


def test_columns_leave_nothing_for_the_garbage_collector(tmp_path):
    def garbage(columns):
        path = write(tmp_path / f"{columns}.parquet", columns, 4)
        gc.collect()
        with Loader(Dataset(path), 2, shuffle=True) as loader:
            assert len(list(loader)) == 2
        return gc.collect()

    gc.disable()
    try:
        garbage(1)  # which imports and compiles
        assert garbage(500) < 500
    finally:
        gc.enable()


def test_the_page_decoder_has_no_footer_parsed_and_none_read_twice(tmp_path, monkeypatch):
    for file in range(6):
        write(tmp_path / f"{file}.parquet", 3, 400)
    dataset, reads, read = Dataset(tmp_path), [], footer_cache.footer_bytes
    monkeypatch.setattr(footer_cache, "_STORED_BYTES", 0)
    monkeypatch.setattr(footer_cache, "footer_bytes", lambda file: reads.append(file) or read(file))
    monkeypatch.delattr(footer_cache, "parse_footer")
    loader = Loader(dataset, 100, shuffle=True, shuffle_window=200, memory_limit="64KiB")
    assert sorted(read_columns(loader)["x2"]) == sorted([*range(2, 402)] * 6)
    assert len(reads) == 6


def test_many_columns_are_decoded_some_at_a_time_and_keep_only_what_fits(tmp_path, monkeypatch):
    columns, widths, held = MANY_COLUMNS + 1, [], []
    decode, put = PageDecoder.__call__, Kept.put
    monkeypatch.setattr(PageDecoder, "__call__", lambda *a: widths.append(len(a[3])) or decode(*a))
    monkeypatch.setattr(Kept, "put", lambda k, *a: (put(k, *a), held.append(k.limit - k.nbytes))[0])
    dataset = Dataset(write(tmp_path / "a.parquet", columns, 512))
    with Loader(
        dataset, 16, shuffle=True, shuffle_window=64, lanes=2, memory_limit="2MiB"
    ) as loader:
        features, _ = next(loader)
    assert (features[f"x{columns - 1}"] - features["x0"]).tolist() == [columns - 1] * 16
    assert max(widths) <= MANY_COLUMNS
    assert min(held) >= 0
