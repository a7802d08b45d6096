"""The page decoder gives what Arrow gives."""

import zlib

import numba
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import DataError, Dataset, Hash, Loader, Vocabulary
from merlin_lite._sources.parquet import thrift
from merlin_lite._sources.parquet.page_decoder import codecs, snappy
from merlin_lite._sources.parquet.page_decoder.checksums import CHECKSUM_ROOM
from merlin_lite._sources.parquet.page_decoder.decoder import PageDecoder
from merlin_lite._sources.parquet.page_decoder.headers import _crc32
from merlin_lite._sources.parquet.page_decoder.memory import padded, region_of
from tests.io.random_pages import KINDS, random_column, random_options
from tests.support import run_python


@pytest.fixture
def served(monkeypatch):
    """The columns that the page decoder gave, for each call."""
    calls, decode = [], PageDecoder.__call__

    def recording(self, piece, rows, fields, memo):
        columns = decode(self, piece, rows, fields, memo)
        calls.append({field.name for field, own in zip(fields, columns, strict=True) if own})
        return columns

    monkeypatch.setattr(PageDecoder, "__call__", recording)
    return calls


def load(path, decoder, **options):
    dataset = Dataset(path, device="cpu", decoder=decoder, **options)
    return [
        {key: (str(value.dtype), value.shape, value.numpy().tobytes()) for key, value in x.items()}
        for x, _ in Loader(dataset, 10_000, targets=[])
    ]


def conversions(path):
    leaves = Dataset(path)._data.leaves()
    strings = [
        leaf.name for leaf in leaves if "string" in str(leaf.type) or "binary" in str(leaf.type)
    ]
    return {"fill_null": 1, "encode": dict.fromkeys(strings, Hash(2**30))}


def assert_alike(path, served, columns, table=None):
    options = conversions(path)
    assert load(path, "pages", **options) == load(table or path, "arrow", **options)
    assert served
    assert set().union(*served) == set(columns)


@pytest.mark.parametrize("seed", range(40))
def test_files_by_pyarrow(tmp_path, served, seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([1, 7, 64, 300, 3000]))
    fields, arrays = zip(*(random_column(rng, name, rows) for name in KINDS), strict=True)
    table = pa.Table.from_arrays(list(arrays), schema=pa.schema(fields))
    group = int(rng.integers(rows // 3 + 1, rows + 2))
    pq.write_table(table, tmp_path / "a.parquet", group, **random_options(rng, table.schema))
    # Compared with the table itself, since pyarrow 27 misreads some v2 pages of only null bools.
    assert_alike(tmp_path, served, KINDS, table)


def by_polars(table, path):
    pytest.importorskip("polars").from_arrow(table).write_parquet(path, data_page_size=2000)


def by_duckdb(table, path):
    pytest.importorskip("duckdb").connect().from_arrow(table).write_parquet(str(path))


def by_fastparquet(table, path):
    frame = table.to_pandas(
        types_mapper={pa.bool_(): pytest.importorskip("pandas").BooleanDtype()}.get
    )
    pytest.importorskip("fastparquet").write(str(path), frame, compression="SNAPPY")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("write", [by_polars, by_duckdb, by_fastparquet])
def test_files_by_other_writers(tmp_path, served, write, seed):
    rng, names = (
        np.random.default_rng(seed),
        ["bool", "int8", "int32", "int64", "float32", "string"],
    )
    lists = write is not by_fastparquet  # which stores them as JSON
    table = pa.table({name: random_column(rng, name, 5000, lists)[1] for name in names})
    write(table, tmp_path / "a.parquet")
    assert_alike(tmp_path, served, names)


@pytest.mark.filterwarnings("ignore:This epoch has no batches")
@pytest.mark.slow
def test_public_files(shared_data, served):
    compared = 0
    for path in sorted(shared_data.rglob("*.parquet")):
        options = conversions(path)
        for name in Dataset(path).schema.column_names:
            own = {"columns": [name], "fill_null": 1}
            own["encode"] = {key: value for key, value in options["encode"].items() if key == name}
            try:
                expected = load(path, "arrow", **own)
            except DataError:
                continue
            assert load(path, "pages", **own) == expected, (path, name)
            compared += 1
    assert compared > sum(map(bool, served)) // 2 > 40


def test_what_it_does_not_serve_goes_to_arrow(tmp_path, served):
    table = pa.table(
        {
            "plain": [1, 2],
            "delta": [3, 4],
            "half": np.float16([1, 2]),
            "struct": [{"a": 1}, {"a": 2}],
            "nested": [[[1]], [[2, 3]]],
            "fixed": pa.array([[1, 2], [3, 4]], pa.list_(pa.int32(), 2)),
        }
    )
    pq.write_table(
        table,
        tmp_path / "a.parquet",
        use_dictionary=False,
        column_encoding={"delta": "DELTA_BINARY_PACKED"},
    )
    assert_alike(tmp_path, served, ["plain", "fixed"])


@pytest.mark.parametrize("writer", ["early DuckDB", "early pyarrow"])
def test_old_writers_that_misstate_their_pages_go_to_arrow(tmp_path, served, writer):
    path = tmp_path / "a.parquet"
    pq.write_table(
        pa.table({"x": [f"{i:040}" for i in range(1000)]}), path, data_page_version="1.0"
    )
    data = bytearray(path.read_bytes())
    footer = len(data) - 8 - pq.read_metadata(path).serialized_size
    if writer == "early pyarrow":
        data = data.replace(b"parquet-cpp-arrow version", b"parquet-cpp version 1.5.1")
    else:
        size = thrift.find(bytes(data[footer:]), [thrift.path(4, 0, 1, 0, 3, 6)])
        start, stop = footer + int(size.starts[0]), footer + int(size.stops[0])
        data[start:stop] = b"\x80" * (stop - start - 1) + b"\0"
    path.write_bytes(data)
    assert_alike(path, served, [])


def test_a_column_that_one_file_has_as_its_unnamed_index(tmp_path):
    frame = pa.table({"x": [1, 2]}).to_pandas().set_axis([7, 3])
    frame.to_parquet(tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": [3], "__index_level_0__": [5]}), tmp_path / "b.parquet")
    assert load(tmp_path, "pages", fill_null=0) == load(tmp_path, "arrow", fill_null=0)


def test_a_null_list_of_declared_length_is_filled(tmp_path):
    pq.write_table(pa.table({"x": [[1, 2], None]}), tmp_path / "a.parquet")
    dataset = Dataset(tmp_path, device="cpu", decoder="pages", fill_null=7)
    dataset.schema["x"] = dataset.schema["x"].with_shape((None, 2))
    assert next(Loader(dataset, 2))[0]["x"].tolist() == [[1, 2], [7, 7]]


@pytest.mark.parametrize(
    ("decoder", "expected"), [("auto", {"flat", "list", "text"}), ("arrow", set())]
)
def test_it_is_the_default(tmp_path, served, decoder, expected):
    pq.write_table(pa.table({"flat": [1], "list": [[1]], "text": ["a"]}), tmp_path / "a.parquet")
    load(tmp_path, decoder, encode={"text": Hash(9)})
    assert set().union(*served) == expected


def test_strings_are_encoded_once_for_each_entry_of_the_dictionary(tmp_path, monkeypatch):
    pq.write_table(pa.table({"x": ["b", None, "a", "c"] * 500}), tmp_path / "a.parquet")
    vocabulary, seen, encode = Vocabulary(["a", "b"]), [], Vocabulary._encode
    monkeypatch.setattr(
        Vocabulary, "_encode", lambda self, keys: seen.append(len(keys)) or encode(self, keys)
    )
    dataset = Dataset(tmp_path, device="cpu", decoder="pages", encode={"x": vocabulary})
    assert next(Loader(dataset, 2000))[0]["x"].tolist() == [2, 0, 1, 0] * 500
    assert seen == [3]


def test_damage_names_the_file_the_row_group_and_the_column(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": np.arange(2000)}), path, 1000, write_page_checksum=True)
    data = bytearray(path.read_bytes())
    data[pq.read_metadata(path).row_group(1).column(0).data_page_offset - 9] ^= 1
    path.write_bytes(data)
    with pytest.raises(DataError, match=r"row group 1 of .*a\.parquet: in column 'x', .*checksum"):
        load(path, "pages")


@pytest.mark.parametrize("size", [0, 1, 3, 9, 1199, 1207, 1208, 1209, 2400, 2405, 70_001])
def test_checksums_are_zlib_s(size):
    data = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    room = np.full(size + CHECKSUM_ROOM, 255, np.uint8)
    assert _crc32(region_of(data), size, region_of(room)) == zlib.crc32(data)


decompress = numba.njit(snappy.decompress)


def inflate(packed, size, cuts=()):
    """Having stopped at each of `cuts` in the source. None if it is damaged."""
    source, target = padded(packed), padded(bytes(size))
    position, out, left = next(i + 1 for i, byte in enumerate(packed) if byte < 128), 0, 0
    for stop in *cuts, len(packed):
        position, out, left = decompress(
            region_of(source), position, stop, region_of(target), out, size, left
        )
    return target[:out].tobytes() if (position, left) == (len(packed), 0) else None


@pytest.mark.parametrize("period", [*range(1, 19), 63, 64, 65, 3000, 70_000])
def test_snappy_repeats_with_any_period(period):
    rng = np.random.default_rng(period)
    data = b"".join(
        rng.bytes(period) * int(rng.integers(1, 2 + 200 // period)) * 2 for _ in range(9)
    )
    packed = pa.compress(data, "snappy", asbytes=True)
    assert inflate(packed, len(data)) == data
    assert inflate(packed, len(data), np.sort(rng.integers(0, len(packed), 20))) == data


def test_snappy_s_far_copy_which_few_writers_use():
    assert inflate(b"\x07\x08abc\x0f\x03\0\0\0", 7) == b"abcabca"
    assert inflate(b"\x07\x08abc\x0f\x04\0\0\0", 7) is None


def test_an_lz4_page_must_fill_its_buffer():
    rng, codec = np.random.default_rng(0), codecs.NAMES.index("LZ4_RAW")
    for literals, copied in (1, 0), (15, 19), (270, 274), (3000, 70_000):
        data = rng.bytes(literals) + bytes(copied) + rng.bytes(literals)
        packed = pa.compress(data, "lz4_raw")
        assert codecs.inflate(codec, packed, len(data)).to_pybytes() == data
        assert codecs.inflate(codec, packed, len(data) + 1) is None
        assert codecs.inflate(codec, packed[:-1], len(data)) is None
    for back, expected in (1, b"a" * 5 + b"b" * 12), (0, None):
        block = pa.py_buffer(b"\x10a" + bytes([back, 0]) + b"\xc0" + b"b" * 12)
        assert codecs.inflate(codec, block, 17) == (expected and pa.py_buffer(expected))


@pytest.mark.slow
def test_damaged_pages_stay_within_their_buffers(tmp_path):
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert "10,000 cases" in run_python("-m", "tests.io.fuzz_pages", 10_000, **checked).stdout
