"""Each kind of column, and `encode`, `fill_null` and `dtypes`."""

import datetime as dt
import math
import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from merlin_lite import ColumnSchema, DataError, Dataset, Hash, Loader, Schema, Vocabulary
from tests.fitting.definitions import hashed, murmur3
from tests.support import read_columns


@pytest.fixture(params=["frame", "parquet"])
def store(request, tmp_path):
    def store(**columns):
        if request.param == "frame":
            return pa.table(columns)
        pq.write_table(pa.table(columns), tmp_path / "a.parquet")
        return tmp_path / "a.parquet"

    return store


def batch(dataset, **options):
    with Loader(dataset, 100, **options) as loader:
        return next(loader)[0]


def plain(dataset, **options):
    return {key: tensor.tolist() for key, tensor in batch(dataset, **options).items()}


def frame(**columns):
    return pa.table(columns)


def test_nested_columns(target, store):
    source = store(
        deep=[[[1], []], [], [[2, 3]]],
        point=[
            {"x": 1, "inner": {"y": [1.5]}},
            {"x": 2, "inner": None},
            {"x": 3, "inner": {"y": []}},
        ],
        events=[[{"id": 1, "on": True}], None, [{"id": 2, "on": False}, {"id": 3, "on": True}]],
        counts=pa.array([[(1, 2.0)], [], [(3, 4.0)]], pa.map_(pa.int8(), pa.float32())),
    )
    assert list(plain(target.dataset(source)).items()) == [
        ("deep__values", [1, 2, 3]),
        ("deep__offsets", [0, 2, 2, 3]),
        ("deep__offsets_1", [0, 1, 1, 3]),
        ("point.x", [1, 2, 3]),
        ("point.inner.y__values", [1.5]),
        ("point.inner.y__offsets", [0, 1, 1, 1]),
        ("events.id__values", [1, 2, 3]),
        ("events.id__offsets", [0, 1, 1, 3]),
        ("events.on__values", [True, False, True]),
        ("events.on__offsets", [0, 1, 1, 3]),
        ("counts.key__values", [1, 3]),
        ("counts.key__offsets", [0, 1, 1, 2]),
        ("counts.value__values", [2.0, 4.0]),
        ("counts.value__offsets", [0, 1, 1, 2]),
    ]


def test_fixed_lists(target, store):
    grid = np.arange(24).reshape(2, 3, 4).tolist()
    source = store(
        typed=pa.array(grid, pa.list_(pa.list_(pa.int32(), 4), 3)),
        declared=grid,
        folded=np.reshape(grid, (2, 12)).tolist(),
        vectors=pa.array([grid[0], []], pa.list_(pa.list_(pa.int16(), 4))),
    )
    shapes = {
        "typed": (None,),
        "declared": (None, 3, 4),
        "folded": (None, 3, 4),
        "vectors": (None,),
    }
    schema = Schema([ColumnSchema(name, dims=dims) for name, dims in shapes.items()])
    assert plain(target.dataset(source, schema=schema)) == {
        **dict.fromkeys(["typed", "declared", "folded"], grid),
        "vectors__values": grid[0],
        "vectors__offsets": [0, 3, 3],
    }


@pytest.mark.parametrize(
    ("values", "dims", "message"),
    [
        ([[1, 2, 3], [4]], (None, 2), "'a' is declared to have lists of 2 items, but one has 3"),
        ([[[1], [2, 3]]], (None, 2, 1), "lists of 1 items, but one has 2"),
        ([[[1], [2]], [[3]]], (None, 2, None), "lists of 2 items, but one has 1"),
        ([1, 2], (None, 2), "'a' the shape .* 0 levels of lists"),
    ],
)
def test_declared_lengths_are_checked(target, store, values, dims, message):
    with pytest.raises(DataError, match=message):
        batch(target.dataset(store(a=values), schema=Schema([ColumnSchema("a", dims=dims)])))


def test_times_decimals_and_dictionaries(target, store):
    source = store(
        at=pa.array([dt.datetime(1970, 1, 1, 0, 0, 2)], pa.timestamp("ms", "UTC")),
        took=pa.array([dt.timedelta(seconds=3)], pa.duration("us")),
        day=[dt.date(1969, 12, 30)],
        time=pa.array([dt.time(0, 1)], pa.time32("ms")),
        whole=pa.array([Decimal(2**63 - 1)], pa.decimal128(38, 0)),
        price=pa.array([Decimal("1234.57")], pa.decimal128(9, 2)),
        coded=pa.array([70], pa.int16()).dictionary_encode(),
    )
    assert [(tensor.item(), tensor.dtype) for tensor in batch(target.dataset(source)).values()] == [
        (2000, torch.int64),
        (3_000_000, torch.int64),
        (-2, torch.int32),
        (60_000, torch.int32),
        (2**63 - 1, torch.int64),
        (1234.57, torch.float64),
        (70, torch.int16),
    ]


def test_a_decimal_beyond_int64_is_refused():
    with pytest.raises(DataError, match="'a' has a decimal that does not fit int64"):
        batch(Dataset(frame(a=[Decimal(2**63)])))


class TestNulls:
    def test_floats_become_nan_and_lists_empty(self, target, store):
        pairs = pa.array([[1, 2], [3, None]], pa.list_(pa.float32(), 2))
        found = plain(target.dataset(store(x=[1.5, None], xs=[None, [None, 2.5]], pairs=pairs)))
        assert str(found) == str(
            {
                "x": [1.5, math.nan],
                "xs__values": [math.nan, 2.5],
                "xs__offsets": [0, 0, 2],
                "pairs": [[1.0, 2.0], [3.0, math.nan]],
            }
        )

    def test_one_fill_serves_all_and_integers_stay_exact(self, target, store):
        source = store(n=[2**62 + 1, None], ns=[[None], [5]], x=[None, 0.5], s=[{"b": False}, None])
        found = batch(target.dataset(source, fill_null=1))
        assert [tensor.tolist() for tensor in found.values()] == [
            [2**62 + 1, 1],
            [1, 5],
            [0, 1, 2],
            [1.0, 0.5],
            [False, True],
        ]

    def test_a_null_fixed_list_is_that_many_nulls(self):
        pairs = pa.array([None, [1, 2], None], pa.list_(pa.int8(), 2))
        assert plain(Dataset(frame(a=pairs), fill_null=9)) == {"a": [[9, 9], [1, 2], [9, 9]]}

    def test_one_fill_never_applies_to_targets(self, store):
        source = store(x=[1, 2], y=[1, None], z=[None, 1.0])
        with pytest.raises(DataError, match=r"nulls in 'y'.*does not apply to targets"):
            Loader(Dataset(source, fill_null=0), 2, targets="y")
        with pytest.raises(DataError, match=r"nulls in 'z'.*does not apply to targets"):
            Loader(Dataset(source, fill_null=0), 2, targets="z")
        assert next(Loader(Dataset(source, fill_null={"y": 7}), 2, targets="y"))[1].tolist() == [
            1,
            7,
        ]

    def test_nulls_inside_lists_are_found_on_reading(self, target, store):
        with pytest.raises(DataError, match=r"In (the frame|row group 0).*nulls in 'a'.*fill_null"):
            batch(target.dataset(store(a=[[1, None]])))

    def test_all_problems_are_reported_at_once(self, store):
        source = store(s=["a", "b"], b=[[b"x"], []], n=[1, None], m=[None, True], ok=[1, 2])
        with pytest.raises(DataError, match=r"(?s)strings in 's', 'b'.*encode=.*nulls in 'n', 'm'"):
            Loader(Dataset(source), 2)
        assert plain(Dataset(source, columns="ok")) == {"ok": [1, 2]}

    @pytest.mark.parametrize("fill", [-1, 0.5, 256, math.nan])
    def test_a_fill_that_does_not_fit_is_refused_where_it_is_needed(self, fill):
        table = frame(a=pa.array([1, None], pa.uint8()), b=pa.array([1, 2], pa.uint8()))
        with pytest.raises(DataError, match="column 'a', which holds uint8"):
            Dataset(table, fill_null={"a": fill})
        with pytest.raises(DataError, match="column 'a', which holds uint8"):
            batch(Dataset(table, fill_null=fill))
        assert plain(Dataset(table, columns="b", fill_null=fill)) == {"b": [1, 2]}


class TestCasts:
    def test_they_apply_after_filling_and_inside_lists(self, target, store):
        source = store(a=[300, None], b=[[0.1], []], c=[2.0, -3.0])
        casts = {"a": "int16", "b": torch.float16, "c": np.int8}
        dataset = target.dataset(source, dtypes=casts, fill_null=-1)
        found = batch(dataset)
        assert [found[key].dtype for key in ("a", "b__values", "c")] == [
            torch.int16,
            torch.float16,
            torch.int8,
        ]
        assert (found["a"].tolist(), found["c"].tolist()) == ([300, -1], [2, -3])
        assert dataset.schema["a"].dtype == np.int16

    @pytest.mark.parametrize(
        ("value", "stored", "cast"),
        [
            (128, "int64", "int8"),
            (-1, "int64", "uint64"),
            (2**63, "uint64", "int64"),
            (2**24 + 1, "int32", "float32"),
            (2**63 - 1, "int64", "float64"),
            (70_000, "int32", "float16"),
            (2, "int8", "bool"),
            (0.5, "float32", "int32"),
            (2.0**63, "float64", "int64"),
            (math.nan, "float32", "int8"),
            (1e300, "float64", "float32"),
        ],
    )
    def test_one_that_would_change_a_value_is_refused(self, value, stored, cast):
        with pytest.raises(DataError, match=f"'a' has the value .*which {cast} cannot hold"):
            batch(Dataset(frame(a=np.array([0, value], stored)), dtypes={"a": cast}))


class TestEncoders:
    def test_hash_matches_published_values(self):
        known = {
            "": 0,
            "hello": 0x248BFA47,
            "The quick brown fox jumps over the lazy dog": 0x2E4FF723,
        }
        dataset = Dataset(frame(a=list(known)), encode={"a": Hash(2**40)})
        assert plain(dataset)["a"] == [1 + value for value in known.values()]

    @given(st.lists(st.none() | st.text(), min_size=1), st.integers(2, 10**10))
    def test_hash_of_strings(self, words, buckets):
        table = frame(a=pa.array(["cut off", *words], pa.string())).slice(1)
        expected = [hashed(word, buckets) for word in words]
        assert plain(Dataset(table, encode={"a": Hash(buckets)}))["a"] == expected

    def test_hash_of_integers_and_inside_lists(self, target, store):
        source = store(
            small=pa.array([-1, None], pa.int8()),
            huge=pa.array([2**64 - 1, 2**64 - 1], pa.uint64()),
            tags=[[b"a", None], None],
            coded=pa.array(["a", None]).dictionary_encode(),
        )
        encode = dict.fromkeys(["small", "huge", "tags", "coded"], Hash(1000))
        dataset = target.dataset(source, encode=encode, fill_null=5)
        ones, a = (1 + murmur3(data) % 999 for data in (struct.pack("<q", -1), b"a"))
        expected = {"small": [ones, 0], "huge": [ones, ones], "tags": [[a, 0], []], "coded": [a, 0]}
        assert read_columns(Loader(dataset, 2)) == expected
        assert dataset.schema["tags"].int_domain.max == 999

    @given(
        st.lists(st.text("ab", max_size=5), min_size=1, unique=True),
        st.lists(st.none() | st.text("ab", max_size=5), min_size=1),
    )
    def test_vocabulary_of_strings(self, known, words):
        dataset = Dataset(frame(a=pa.array(words, pa.string())), encode={"a": Vocabulary(known)})
        assert plain(dataset)["a"] == [known.index(w) + 1 if w in known else 0 for w in words]

    def test_vocabulary_of_integers(self, target, store):
        source = store(a=[[7, 0, None, -1]], b=pa.array([2**64 - 1], pa.uint64()))
        dataset = target.dataset(source, encode=dict.fromkeys("ab", Vocabulary(np.array([-1, 0]))))
        assert read_columns(Loader(dataset, 1)) == {"a": [[0, 2, 0, 1]], "b": [0]}

    @pytest.mark.parametrize(
        ("make", "kind", "message"),
        [
            (lambda: Hash(1), ValueError, "2 or more"),
            (lambda: Vocabulary(["a", "b", "a"]), ValueError, "lists 'a' twice"),
            (lambda: Vocabulary({"a"}), TypeError, "in the order of their ids"),
            (lambda: Vocabulary(["a", None]), TypeError, "no None"),
            (lambda: Vocabulary([]), ValueError, "empty"),
            (lambda: Dataset(frame(a=[0.5]), encode={"a": Hash(9)}), DataError, "holds double"),
            (lambda: Dataset(frame(a=[1]), encode={"a": 9}), TypeError, "Give Hash"),
            (lambda: Dataset(frame(a=[1]), encode={"b": Hash(9)}), DataError, "encode names 'b'"),
            (lambda: Dataset(frame(a=[1]), dtypes={"a": str}), TypeError, "for column 'a'"),
            (lambda: Dataset(frame(a=[1]), fill_null="none"), TypeError, "takes numbers"),
        ],
    )
    def test_bad_arguments(self, make, kind, message):
        with pytest.raises(kind, match=message):
            make()


def test_an_unsupported_type_is_named():
    table = frame(a=[pa.MonthDayNano([1, 2, 3])])
    with pytest.raises(DataError, match=r"a \(month_day_nano_interval\).*columns="):
        Loader(Dataset(table), 1)


@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: [{"n": 1, "t": t}]])
def test_int96_timestamps_never_wrap(tmp_path, wrap):
    def dataset(year):
        table = frame(a=[wrap(dt.datetime(year, 1, 1))])
        pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
        return Dataset(tmp_path)

    assert [365 * 86_400 * 10**9] in plain(dataset(1971)).values()
    for year in (1, 9999):
        with pytest.raises(DataError, match="INT96 timestamp outside the years"):
            batch(dataset(year))


def test_offsets_that_go_backwards_are_refused():
    offsets = pa.array([0, 5, 2, 6], pa.int32())
    with pytest.raises(DataError, match="'a' has list offsets that go backwards"):
        batch(Dataset(frame(a=pa.ListArray.from_arrays(offsets, pa.array(range(6))))))
    words = pa.StringArray.from_buffers(3, offsets.buffers()[1], pa.py_buffer(b"abcdef"))
    with pytest.raises(DataError, match="offsets are damaged"):
        batch(Dataset(frame(a=words), encode={"a": Hash(9)}))


def test_chunks_whose_dictionaries_cannot_be_joined():
    indices = pa.array(range(100), pa.int8())
    chunks = [pa.DictionaryArray.from_arrays(indices, range(at, at + 100)) for at in (0, 100)]
    loader = Loader(Dataset(frame(a=pa.chunked_array(chunks))), 200)
    assert read_columns(loader) == {"a": list(range(200))}
    assert loader.state_dict()["rows"] == 200
