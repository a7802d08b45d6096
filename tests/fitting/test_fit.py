import datetime
import decimal
import math
import pickle
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from merlin_lite import (
    Bucketize,
    Categorify,
    CheckpointError,
    DataError,
    Dataset,
    Hash,
    Loader,
    Normalize,
    Tags,
    Vocabulary,
)
from merlin_lite._columns.keys import Keys, key_type
from merlin_lite._fitting import numbers, scan
from merlin_lite._fitting.counter import Counter
from tests.fitting import definitions as plain
from tests.io.clusters import local_cluster
from tests.support import flat, read_columns

WORDS = st.text("ab\0é", max_size=3) | st.text("ab", max_size=2).map("a long start ".__add__)
NUMBERS = st.none() | st.just(math.nan) | st.integers(-5000, 5000) | st.floats(-1e6, 1e6, width=32)
SPEC = {
    ("item", "history"): Categorify(min_count=2, unknown_ids=3),
    "user": Categorify(max_size=40),
    "price": Normalize(log=True),
    "age": Bucketize(5),
}


def fit(values, how, **options):
    return Dataset({"a": values}).fit({"a": how}, **options)["a"]


def apply(values, encoder):
    return read_columns(Loader(Dataset({"a": values}, encode={"a": encoder}), 999))["a"]


def known(vocabulary):
    return [v for v in vocabulary.decode(range(vocabulary.num_embeddings)) if v is not None]


def events(rows, seed=0):
    rng = np.random.default_rng(seed)

    def with_nulls(values):
        return [None if rng.random() < 0.1 else value for value in values]

    def items(count):
        return with_nulls(f"item {n}" for n in rng.zipf(1.3, count))

    return {
        "item": items(rows),
        "history": with_nulls(items(count) for count in rng.integers(4, size=rows)),
        "user": with_nulls(rng.integers(-50, 50, rows).tolist()),
        "price": with_nulls(rng.normal(3, 50, rows).tolist()),
        "age": with_nulls(rng.integers(90, size=rows).tolist()),
    }


def write(path, columns, rows=100):
    pq.write_table(pa.table(columns), path, row_group_size=rows)
    return path


def assert_same(found, expected):
    assert found == expected
    for name in "item", "user":
        assert found[name].counts.tolist() == expected[name].counts.tolist()


def test_batches_match_the_definitions(target, tmp_path):
    train, valid = events(300), events(100, seed=1)
    encoders = target.dataset(write(tmp_path / "train.parquet", train)).fit(SPEC)
    dataset = target.dataset(write(tmp_path / "valid.parquet", valid), encode=encoders)
    found = read_columns(Loader(dataset, 64))

    seen = train["item"] + flat(filter(None, train["history"]))
    items, users = plain.categorified(seen, 2), plain.categorified(train["user"], max_size=40)
    assert found == {
        "item": plain.looked_up(valid["item"], items, 3),
        "history": [plain.looked_up(row or [], items, 3) for row in valid["history"]],
        "user": plain.looked_up(valid["user"], users, 1),
        "price": pytest.approx(plain.normalized(valid["price"], train["price"], log=True)),
        "age": plain.bucketized(valid["age"], plain.quantile_edges(train["age"], 5)),
    }
    assert encoders["item"] is encoders["history"]
    ids = plain.looked_up(seen, items, 3)
    assert encoders["item"].counts.tolist() == plain.counts_by_id(ids, len(items) + 4)
    assert dataset.schema["history"].int_domain.max == len(items) + 3
    assert dataset.schema["price"].dtype.to_numpy == np.float32


class TestCategorify:
    @given(
        st.lists(WORDS, min_size=1) | st.lists(st.integers(-(2**63), 9), min_size=1),
        st.integers(1, 3),
        st.none() | st.integers(1, 5),
        st.integers(0, 3),
        st.booleans(),
    )
    def test_ids_and_counts(self, values, min_count, max_size, unknown, as_dictionary):
        column = pa.array([*values, None, *values[::3]])
        given = column.dictionary_encode() if as_dictionary else column
        vocabulary = fit(given[1:], Categorify(min_count, max_size, unknown))
        values = column.to_pylist()[1:]
        expected = plain.categorified(values, min_count, max_size)
        ids = plain.looked_up(values, expected, unknown)
        assert known(vocabulary) == expected
        assert apply(given[1:], vocabulary) == ids
        assert vocabulary.counts.tolist() == plain.counts_by_id(ids, 1 + unknown + len(expected))

    @pytest.mark.parametrize("spell", [int, "{:x}".format, "a long start {}".format])
    def test_spilling_changes_nothing(self, tmp_path, monkeypatch, spell):
        values = list(map(spell, np.random.default_rng(0).zipf(1.05, 12_000).tolist()))
        dataset = Dataset(write(tmp_path / "a.parquet", {"a": values}, 4000))
        spec, files, opener = (
            {"a": Categorify(max_size=6000, unknown_ids=2)},
            [],
            tempfile.TemporaryFile,
        )
        monkeypatch.setattr(
            tempfile, "TemporaryFile", lambda **given: files.append(opener(**given)) or files[-1]
        )
        in_memory = dataset.fit(spec)["a"]
        assert not files
        spilled = dataset.fit(spec, memory_limit="600KB")["a"]
        assert [file.closed for file in files] == [True, True]
        assert known(spilled) == known(in_memory) == plain.categorified(values, max_size=6000)
        assert spilled.counts.tolist() == in_memory.counts.tolist()
        assert spilled.counts.sum() == len(values)

    def test_large_tables_and_large_counts(self):
        values = np.concatenate([np.arange(40_000), np.repeat([7, 5, 9], [70_000, 66_000, 71_000])])
        for column in pa.array(values), pa.array(values).cast(pa.string()):
            vocabulary = fit(column, Categorify())
            assert list(map(int, known(vocabulary)[:4])) == [9, 7, 5, 0]
            assert vocabulary.counts[:6].tolist() == [0, 0, 71_001, 70_001, 66_001, 1]
            assert (
                vocabulary.decode(apply(column[:40_000], vocabulary)) == column[:40_000].to_pylist()
            )

    @pytest.mark.parametrize("spell", [int, "a long start {}".format])
    def test_values_with_one_tag_are_told_apart(self, monkeypatch, spell):
        monkeypatch.setattr(Keys, "tags", lambda keys: np.full(keys.size, 2**32 - 1, np.uint32))
        values = [spell(n % 7) for n in range(30)]
        counter = Counter(key_type(pa.array(values).type))
        for part in values[:3], values[3:]:
            counter.add(pa.array(part))
        assert counter.export()["count"].to_pylist() == [5, 5, 4, 4, 4, 4, 4]
        assert apply(values, Vocabulary(values[2:6])) == plain.looked_up(values, values[2:6])

    def test_columns_of_other_types_share_a_vocabulary(self):
        columns = {"a": [7, 8], "b": ["7", "x"], "s": [{"c": [8, 7]}, None], "none": [None, None]}
        encoders = Dataset(columns).fit({("a", "b", "s.c", "none"): Categorify()})
        assert known(encoders["s.c"]) == ["7", "8", "x"]
        assert encoders["a"].counts.tolist() == [0, 0, 3, 2, 1]

    def test_decode(self):
        vocabulary = fit(["b", "a", "b"], Categorify())
        assert vocabulary.decode(torch.tensor([[2, 3], [0, 1]])) == [["b", "a"], [None, None]]
        assert (vocabulary.decode(np.uint8(3)), vocabulary.decode([])) == ("a", [])
        assert Vocabulary([2**64 - 1]).decode([1]) == [2**64 - 1]
        for ids in [4], [-1]:
            with pytest.raises(ValueError, match=f"no id {ids[0]}: its ids end at 3"):
                vocabulary.decode(ids)
        with pytest.raises(TypeError, match="integer ids"):
            vocabulary.decode([2.0])


class TestNumbers:
    @given(st.lists(NUMBERS), st.integers(-9, 9), st.booleans())
    def test_normalize(self, values, one, log):
        values = [None if x is None else float(x) for x in [*values, one]]
        column = pa.array([0.0, *values])[1:]
        found = apply(column, fit(column, Normalize(log)))
        assert found == pytest.approx(plain.normalized(values, values, log), abs=1e-5)

    @given(st.lists(NUMBERS | st.integers(0, 2)), st.integers(2, 12))
    def test_bucketize(self, values, buckets):
        values = [None if x is None else float(x) for x in [*values, -0.0]]
        encoder, edges = (
            fit(pa.array(values), Bucketize(buckets)),
            plain.quantile_edges(values, buckets),
        )
        assert (list(encoder.edges), encoder.num_embeddings) == (edges, len(edges) + 2)
        assert apply(pa.array(values), encoder) == plain.bucketized(values, edges)

    def test_quantiles_of_more_numbers_than_are_kept(self, tmp_path, monkeypatch):
        monkeypatch.setattr(numbers, "_MOST_BINS", 2048)
        values = 1.7e9 + np.random.default_rng(0).normal(0, 1000, 20_000)
        encoder = fit(values, Bucketize(4))
        assert np.bincount(apply(values, encoder))[1:] == pytest.approx([5000] * 4, rel=0.02)
        in_pieces = Dataset(write(tmp_path / "a.parquet", {"a": np.sort(values)}, 1500))
        assert in_pieces.fit({"a": Bucketize(4)})["a"] == encoder

    def test_a_constant_column(self, tmp_path):
        dataset = Dataset(write(tmp_path / "a.parquet", {"a": [0.1] * 1000, "b": [3] * 1000}, 77))
        encoders = dataset.fit({"a": Normalize(), "b": Bucketize(4)})
        assert apply([0.1, 1.1], encoders["a"]) == [0, 1]
        assert apply([2, 3, 4, None], encoders["b"]) == [1, 1, 1, 0]

    def test_infinities(self):
        values = [-math.inf, 1.0, 2.0, math.inf]
        assert apply(values, fit(values, Bucketize(4))) == [1, 2, 3, 4]
        for log in False, True:
            with pytest.raises(DataError, match=r"Column 'a' has an infinity.*filters="):
                fit(values[1:], Normalize(log))
            with pytest.raises(DataError, match=r"Column 'a' has the value -inf.*filters="):
                apply(values, Normalize(log, mean=0, std=1))

    def test_other_types_give_the_same_numbers(self):
        encoder = Normalize(mean=0, std=1)
        for one in True, decimal.Decimal("1.0"), np.float16(1), datetime.timedelta(seconds=1):
            assert apply(pa.array([None, one]), encoder) == [0, 1]
        days = pa.array([datetime.date(2024, 1, 1), datetime.date(2024, 1, 3)])
        for unit in "s", "ms", "ns":
            assert apply(days.cast(pa.timestamp(unit)), fit(days, Normalize())) == [-1, 1]

    @pytest.mark.parametrize("missing", [None, math.nan])
    def test_a_missing_target_never_becomes_the_mean(self, missing):
        def targets(**options):
            encode = {"y": Normalize(mean=1, std=2)}
            dataset = Dataset(
                pa.table({"x": [1, 2], "y": [5.0, missing]}), encode=encode, **options
            )
            return next(iter(Loader(dataset, 2, targets="y")))[1].tolist()

        with pytest.raises(DataError, match="nulls in 'y'"):
            targets()
        assert targets(fill_null={"y": -100}) == [2, -100]


class TestExtend:
    @given(st.lists(WORDS, min_size=1), st.lists(WORDS), st.none() | st.integers(1, 9))
    def test_old_ids_stay(self, first, second, max_size):
        old = Dataset({"a": first}).fit({"a": Categorify(unknown_ids=2)})
        before, column = old["a"].counts.tolist(), pa.array(second * 2 + ["z"], pa.string())
        new = fit(column, Categorify(2, max_size), extend=old)
        expected = plain.categorified(column.to_pylist(), 2, max_size, known(old["a"]))
        assert known(new) == expected
        ids = plain.looked_up(first + column.to_pylist(), expected, 2)
        assert new.counts.tolist() == plain.counts_by_id(ids, len(expected) + 3)
        assert old["a"].counts.tolist() == before

    def test_scales_and_other_columns_stay(self):
        old = Dataset(events(100)).fit(SPEC)
        spec = {"item": Categorify(), "price": Normalize(log=True), "age": Bucketize(5)}
        new = Dataset(events(100, seed=1)).fit(spec, extend=old)
        assert [name for name in old if new[name] == old[name]] == ["user", "price", "age"]
        assert new["history"] is new["item"]

    def test_a_column_may_stop_sharing(self):
        dataset = Dataset(events(20))
        new = dataset.fit({"history": Hash(9), "item": Categorify()}, extend=dataset.fit(SPEC))
        assert new["history"] == Hash(9)

    def test_integers_are_joined_by_text(self):
        new = fit(["x", "5"], Categorify(), extend={"a": Vocabulary([9, 5])})
        assert (known(new), new.counts.tolist()) == (["9", "5", "x"], [0, 0, 1, 1])

    @pytest.mark.parametrize(
        ("spec", "message"),
        [
            ({"item": Categorify(unknown_ids=1)}, "cannot extend Vocabulary.* of 'item'"),
            ({("item", "user"): Categorify()}, "cannot extend"),
            ({"price": Normalize()}, "cannot extend Normalize.* of 'price'"),
            ({"age": Categorify()}, "cannot extend Bucketize.* of 'age'"),
            ({"item": Categorify(), "history": Categorify()}, "share a vocabulary"),
        ],
    )
    def test_what_would_change_old_results(self, spec, message):
        dataset = Dataset(events(50))
        with pytest.raises(ValueError, match=message):
            dataset.fit(spec, extend=dataset.fit(SPEC))


def test_the_result_does_not_depend_on_files_or_tasks(tmp_path, monkeypatch):
    columns = events(1000)
    expected = Dataset(columns).fit(SPEC)
    monkeypatch.setattr(scan, "_TASK_BYTES", 5000)
    monkeypatch.setattr(scan, "_PART_BYTES", 3000)
    assert_same(Dataset(write(tmp_path / "a.parquet", columns, 170)).fit(SPEC), expected)
    assert_same(pickle.loads(pickle.dumps(expected)), expected)


@pytest.mark.parametrize("dictionary_bytes", [1, 300, 1 << 20])
def test_strings_are_counted_by_their_dictionaries(tmp_path, monkeypatch, dictionary_bytes):
    columns, path = events(600), tmp_path / "a.parquet"
    spec = {("item", "history"): Categorify(), "user": Hash(9)}
    options = {"dictionary_pagesize_limit": dictionary_bytes, "write_batch_size": 50}
    pq.write_table(pa.table(columns), path, 250, data_page_size=200, **options)
    expected, dataset = Dataset(columns).fit(spec)["item"], Dataset(path)
    monkeypatch.setattr(scan, "_LEAST_DECODED", 1)
    monkeypatch.setattr(scan, "_leaf_values", None)
    found = dataset.fit(spec)["item"]
    assert (found, found.counts.tolist()) == (expected, expected.counts.tolist())


@pytest.mark.slow
def test_a_cluster_gives_the_same(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", events(3000), 500)
    monkeypatch.setattr(scan, "_TASK_BYTES", 5000)
    expected = Dataset(path).fit(SPEC)
    monkeypatch.setattr(scan, "_read", None)  # only the workers have one
    with local_cluster(tmp_path / "cluster", workers=1, threads=2):
        assert_same(Dataset(path).fit(SPEC, memory_limit="100KB"), expected)


def test_it_sees_only_the_rows_that_the_dataset_holds(tmp_path):
    path = write(tmp_path / "a.parquet", {"a": list("aabcc"), "day": [1, 1, 1, 2, 2]}, 2)
    vocabulary = Dataset(path, filters=[("day", "<", 2)]).fit({"a": Categorify()})["a"]
    assert (known(vocabulary), vocabulary.counts.tolist()) == (["a", "b"], [0, 0, 2, 1])


def test_views_hide_their_rows_and_items_and_keep_encoders(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_LEAST_DECODED", 1)
    columns = {"n": range(40), "a": [[f"first {n}", f"last {n}"] for n in range(40)]}
    train, _ = Dataset(write(tmp_path / "a.parquet", columns, 10)).split([0.5, 0.5])
    earlier = train.without_last(1, "a")
    encoders = earlier.fit({"a": Categorify()})
    found = read_columns(Loader(Dataset.mix([earlier.encode(encoders)] * 2, [1, 1]), 7))
    assert known(encoders["a"]) == sorted(f"first {n}" for n in set(found["n"]))
    assert encoders["a"].decode(found["a"]) == [[f"first {n}"] for n in found["n"]]


def test_views_are_counted_by_their_dictionaries(tmp_path, monkeypatch):
    columns = events(600) | {"n": list(range(600))}
    columns["deep"] = [[row, row] for row in columns["history"]]
    columns["pair"] = pa.array([[f"{n}", "x"] for n in range(600)], pa.list_(pa.string(), 2))
    spec = {("item", "history", "deep", "pair"): Categorify()}
    part, _ = Dataset(write(tmp_path / "a.parquet", columns, 250)).split([0.7, 0.3])
    views = part, part.downsample(0.5, [("n", "<", 400)], "weight").filter([("n", ">", 99)])
    rows = [pa.table(columns).take(view.head(600)["n"].to_numpy()) for view in views]
    expected = [Dataset(table).fit(spec)["item"] for table in rows]
    monkeypatch.setattr(scan, "_LEAST_DECODED", 1)
    scanned, values = set(), scan._leaf_values
    monkeypatch.setattr(
        scan, "_leaf_values", lambda a, leaf: scanned.add(leaf.name) or values(a, leaf)
    )
    for view, own in zip(views, expected, strict=True):
        found = view.fit(spec)["item"]
        assert (found, found.counts.tolist()) == (own, own.counts.tolist())
    assert scanned.isdisjoint(["item", "history"])


def test_a_side_table_takes_the_encoders_that_it_has_columns_for():
    encoders = Dataset({"user": ["u"], "item": ["b"], "s": [{"x": "p"}]}).fit(
        {"user": Categorify(), "item": Categorify(), "s.x": Categorify()}
    )
    side = {"item": ["a", "b"], "s": [{"y": 5}, {"y": 6}]}
    for dataset in Dataset(side).encode(encoders), Dataset(side, encode=encoders):
        assert read_columns(Loader(dataset, 2)) == {"item": [1, 2], "s.y": [5, 6]}
    assert read_columns(Loader(Dataset(side, columns="s", encode=encoders), 2)) == {"s.y": [5, 6]}
    for table, own in (side, dict(encoders)), ({"other": [1]}, encoders):
        with pytest.raises(DataError, match="which is not a column"):
            Dataset(table).encode(own)
        with pytest.raises(DataError, match="which is not a column"):
            Dataset(table, encode=own)


def test_a_view_of_a_column_that_was_left_out(tmp_path):
    columns, later = {"a": [1, 2], "day": [1, 2]}, [("day", ">", 1)]
    stored = Dataset(write(tmp_path / "a.parquet", columns), columns="a")
    assert read_columns(Loader(stored.filter(later), 2)) == {"a": [2]}
    frame = Dataset(columns, columns="a")
    for act in (
        lambda: frame.filter(later),
        lambda: frame.downsample(0.5, later),
        lambda: frame.split([0.5, 0.5], by="day"),
    ):
        with pytest.raises(DataError, match=r"'day', but .* only 'a'\. If columns= left it out"):
            act()


def test_encode_makes_a_copy_and_keeps_the_rest():
    columns = {"a": ["x"], "b": [3], "c": pa.array([None], pa.int8())}
    raw = Dataset(columns, encode={"a": Vocabulary(["x"]), "b": Hash(9)}, fill_null=7)
    raw.schema["b"] = raw.schema["b"].with_tags("mine")
    encoded = raw.encode({"b": Normalize(mean=1, std=4)})
    assert read_columns(Loader(encoded, 1)) == {"a": [1], "b": [0.5], "c": [7]}
    assert set(encoded.schema["b"].tags) == {"mine", Tags.CONTINUOUS}
    assert "domain" not in encoded.schema["b"].properties
    assert read_columns(Loader(raw, 1))["b"] == [plain.hashed(3, 9)]


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (Vocabulary([1]), Vocabulary([1], unknown_ids=1)),
        (Vocabulary([-1]), Vocabulary([2**64 - 1])),
        (Normalize(mean=0, std=1), Normalize(mean=1e-9, std=1)),
        (Normalize(mean=0, std=1), Normalize(log=True, mean=0, std=1)),
        (Bucketize(range(9)), Bucketize([0, 1, 2, 3.5, 4, 5, 6, 7, 8])),
    ],
    ids=repr,
)
def test_a_checkpoint_refuses_other_encoders(saved, other):
    def loader(encoder):
        return Loader(Dataset({"a": [1, 2]}, encode={"a": encoder}), 1)

    state = loader(saved).state_dict()
    loader(pickle.loads(pickle.dumps(saved))).load_state_dict(state)
    with pytest.raises(CheckpointError, match="encode="):
        loader(other).load_state_dict(state)


@pytest.mark.parametrize(
    ("act", "kind", "message"),
    [
        (lambda: fit([None], Categorify()), DataError, "'a': there are only nulls.*Leave it out"),
        (lambda: fit(np.zeros(0), Normalize()), DataError, "'a': there are only nulls, or no rows"),
        (lambda: fit(pa.array([math.nan]), Bucketize(2)), DataError, "'a': there are only nulls"),
        (lambda: fit([0.5], Categorify()), DataError, "column 'a', which holds double"),
        (lambda: fit(["x"], Normalize()), DataError, "column 'a', which holds string"),
        (lambda: fit([1e200, 0.0], Normalize()), DataError, "'a' has .* too large"),
        (lambda: fit([1], Categorify), TypeError, r"for 'a'. Give .* Categorify\(\)"),
        (lambda: apply(["x"], Bucketize([1])), DataError, "column 'a', which holds string"),
        (lambda: apply([1.5], Vocabulary([1])), DataError, "column 'a', which holds double"),
        (lambda: apply([1], Categorify()), TypeError, r"column 'a'.*Dataset\.fit"),
        (lambda: apply([1], Normalize()), TypeError, r"column 'a'.*Dataset\.fit"),
        (lambda: apply([1], Bucketize(3)), TypeError, r"column 'a'.*Dataset\.fit"),
        (lambda: Dataset({"a": [1]}).fit({"b": Hash(9)}), DataError, "fit names 'b', which is not"),
        (lambda: Dataset({"a": [1]}).encode({"b": Hash(9)}), DataError, "encode names 'b'"),
        (lambda: Dataset({"a": [1]}).fit({"a": Hash(9), ("a",): Hash(8)}), ValueError, "'a' twice"),
        (lambda: Dataset({"a": [1]}).fit(["a"]), TypeError, "takes a dict"),
        (lambda: Categorify(min_count=0), ValueError, "min_count must be 1 or more"),
        (lambda: Normalize(mean=1), ValueError, "a std above 0"),
        (lambda: Bucketize([2, 1]), ValueError, "edges that rise"),
        (lambda: Bucketize(1), ValueError, "2 or more"),
    ],
)
def test_bad_input(act, kind, message):
    with pytest.raises(kind, match=message):
        act()


def test_an_index_beyond_its_dictionary():
    column = pa.DictionaryArray.from_arrays(pa.array([0, -1], pa.int8()), ["x"], safe=False)
    for act in lambda: fit(column, Categorify()), lambda: apply(column, Hash(9)):
        with pytest.raises(DataError, match="beyond its dictionary"):
            act()
