"""What cuDF decodes is converted on the GPU, with the host's results and the host's errors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import DataError, Dataset, Hash, Loader, Stack
from merlin_lite._columns.flatten import flatten
from merlin_lite._sources.parquet.cudf import decode_with_cudf
from merlin_lite.schema import ColumnSchema, Schema
from tests.support import read_columns

pytestmark = pytest.mark.parametrize(
    "target",
    ["simulated-cudf", pytest.param("hardware-cudf", marks=pytest.mark.gpu)],
    indirect=True,
)

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
STORED = ["bool", *INTEGERS, "float32", "float64"]
KEYS = [
    *("", "a", "ab", "abc", "abcd", "abcde", "68fd1e64", "é\0日本" * 9, None),
    *("0", "7", "-7", "07", "-0", "+7", "-", " 7", "7 ", "7.0", "1" * 25, "\u0667"),
    *(str(sign * 2**power + step) for sign in (1, -1) for power in (63, 64) for step in (-1, 0, 1)),
]


@pytest.fixture
def on_gpu_alone(monkeypatch):
    """Runs a loader, and fails if any of its columns comes from the host."""

    def read(loader):
        with monkeypatch.context() as patch:
            patch.delattr("merlin_lite.backends.cuda.backend.CudaBackend.adopt")
            return read_columns(loader)

    return read


def write(folder, columns, name="a.parquet", **options):
    pq.write_table(pa.table(columns), folder / name, **options)
    return folder


def edge_values(dtype):
    """Those at which some cast starts to fail."""
    whole = [sign * 2**power + step for power in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
             for sign in (1, -1) for step in (-1, 0, 1)]  # fmt: skip
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return np.unique(np.array([n for n in whole if limits.min <= n <= limits.max], dtype))
    odd = [-0.0, 0.5, -0.5, 65504, 65519, 65520, 1e-40, 2**128 - 2**103, 1e300, np.inf, -np.inf]
    with np.errstate(over="ignore"):
        return np.array([*whole, *odd, np.nan], np.float64).astype(dtype)


def decoded_apart(target, dataset):
    """The bytes that the GPU makes of each row group and column, or None where it refuses."""
    from merlin_lite.backends.cuda.gpu import working_on

    source, fields = dataset._data.source, dataset._data.fields(dataset.schema.column_names, ())
    groups = list(map(source.row_group, range(len(source.piece_rows))))
    with working_on(target.device.index):
        found = decode_with_cudf(groups, fields)
        return fields, [[own and own.values.get().tobytes() for own in part] for part in found]


def on_host(values, field):
    try:
        return flatten(pa.chunked_array([values]), field).values.tobytes()
    except DataError:
        return None


@pytest.mark.parametrize("stored", STORED)
def test_each_cast_gives_and_refuses_what_the_hosts_does(target, tmp_path, stored):
    values, casts = edge_values(stored), [*STORED, "float16"]
    # A row group for each value, so that each gets its own verdict.
    write(tmp_path, dict.fromkeys(casts, values), row_group_size=1)
    with ThreadPoolExecutor(1) as thread:
        dataset = target.dataset(tmp_path, dtypes={name: name for name in casts})
        fields, found = thread.submit(decoded_apart, target, dataset).result()
    expected = [[on_host(values[i : i + 1], f) for f in fields] for i in range(len(values))]
    assert found == expected


def test_floats_round_as_numpys_do(target, tmp_path, on_gpu_alone):
    halves = np.arange(0, 0x7BFF, 29, dtype=np.uint16)
    singles = np.random.default_rng(0).integers(0x7F7FFFFF, size=len(halves), dtype=np.uint32)
    singles[:200] >>= 8  # subnormal ones
    columns, casts = {}, {}
    for bits, narrow in (halves, "float16"), (singles, "float32"):
        low, high = (own.view(narrow).astype(np.float64) for own in (bits, bits + 1))
        ties = (low + high) / 2
        values = np.concatenate([low, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        columns |= {narrow: values, f"single_{narrow}": values.astype(np.float32)}
        casts |= {
            narrow: narrow,
            f"single_{narrow}": "float16" if narrow == "float16" else "float64",
        }
    found = on_gpu_alone(Loader(target.dataset(write(tmp_path, columns), dtypes=casts), 5000))
    assert found == {name: columns[name].astype(casts[name]).tolist() for name in columns}


@pytest.mark.parametrize("buckets", [2, 1000, 2**40])
@pytest.mark.parametrize("use_dictionary", [False, True])
def test_hashes_are_the_hosts(target, tmp_path, on_gpu_alone, buckets, use_dictionary):
    rows = len(KEYS)
    columns = {
        "text": KEYS,
        "binary": pa.array(KEYS).cast(pa.large_binary()),
        "category": pa.array(KEYS).dictionary_encode(),
        "lists": [KEYS[i : i + i % 4] if i % 5 else None for i in range(rows)],
        "nested": [[KEYS[:i], [], None] for i in range(rows)],
        "blank": [""] * rows,
        "missing": pa.nulls(rows, pa.string()),
        "no_items": pa.array([[]] * rows, pa.list_(pa.string())),
    }
    for dtype in INTEGERS:
        columns[dtype] = pa.array(np.resize(edge_values(dtype), rows), mask=np.arange(rows) == 3)
    write(tmp_path, columns, row_group_size=10, use_dictionary=use_dictionary)
    options = {"encode": dict.fromkeys(columns, Hash(buckets)), "dtypes": {"text": "float64"}}
    expected = read_columns(Loader(Dataset(tmp_path, device="cpu", **options), 7))
    assert on_gpu_alone(Loader(target.dataset(tmp_path, **options), 7)) == expected


def test_nulls_are_filled_after_widening_and_before_casts(target, tmp_path, on_gpu_alone):
    for name, kind in ("a.parquet", pa.int8()), ("b.parquet", pa.int32()):
        flat, lists = pa.array([-1, None], kind), pa.array([[None, 2], None], pa.list_(kind))
        write(tmp_path, {"flat": flat, "lists": lists}, name)
    dataset = target.dataset(tmp_path, fill_null=-300, dtypes={"flat": "int16", "lists": "float32"})
    expected = {"flat": [-1, -300] * 2, "lists": [[-300.0, 2.0], []] * 2}
    assert on_gpu_alone(Loader(dataset, 3)) == expected


def ids(least, most, dtype="int64"):
    domain = {"domain": {"min": least, "max": most}}
    return Schema([ColumnSchema("a", dtype=dtype, properties=domain)])


@pytest.mark.parametrize(
    ("values", "schema"),
    [
        ([-3, 0, 5], ids(-3, 5)),
        (np.int8([-128, 127]), ids(-1000, 1000)),
        (np.uint64([0, 2**64 - 1]), ids(-1, None)),
        ([[1], [], [5, 0]], ids(1, 5)),
    ],
)
def test_ids_are_checked_on_the_gpu(target, tmp_path, on_gpu_alone, values, schema):
    write(tmp_path, {"a": values}, write_statistics=False)
    assert on_gpu_alone(Loader(target.dataset(tmp_path, schema=schema), 3)) == {"a": list(values)}


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_ids_may_be_stacked_as_other_types(target, tmp_path, dtype):
    dataset = target.dataset(write(tmp_path, {"a": [1, 0, 1]}), schema=ids(0, 5))
    loader = Loader(dataset, 3, transforms=[Stack("s", ["a"], dtype)])
    assert read_columns(loader) == {"s": [[1], [0], [1]]}


@pytest.mark.parametrize(
    ("values", "options", "stack"),
    [
        ([1, 2, 3, 300], {"dtypes": {"a": "int8"}}, None),
        ([[1.0], [], [2.0], [3.0, 0.5]], {"dtypes": {"a": "int32"}}, None),
        ([1, 2, 3, 300], {"dtypes": {"a": "int8"}}, "float32"),
        ([1, 2, 3, 2**24 + 1], {"dtypes": {"a": "int32"}}, "float32"),
        ([1, 2, 3, None], {"dtypes": {"a": "uint8"}, "fill_null": -1}, None),
        ([[1], [2], [3], [None]], {}, None),
        ([[1], [2], [3], [None]], {"fill_null": 0.5}, None),
        (list("abcd"), {"encode": {"a": Hash(2**30)}, "dtypes": {"a": "int8"}}, None),
        ([1, 2, 3, 6], {"schema": ids(0, 5)}, None),
        ([1, 2, 3, 6], {"schema": ids(0, 5)}, "float32"),
        ([[1], [], [2], [3, -4]], {"schema": ids(-3, None)}, None),
        ([1, 2, 3, None], {"schema": ids(0, 5), "fill_null": 6}, None),
        ([-4, -4, -3, 0], {"schema": ids(-5, -2)}, None),
    ],
)
def test_errors_are_the_hosts(target, tmp_path, values, options, stack):
    write(tmp_path, {"a": values}, row_group_size=2)
    messages = []
    for dataset in Dataset(tmp_path, device="cpu", **options), target.dataset(tmp_path, **options):
        transforms = [Stack("s", ["a"], stack)] if stack else []
        with pytest.raises(DataError, match=r"a\.parquet") as caught:
            list(Loader(dataset, 4, transforms=transforms, threads=1))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
