import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from merlin_lite import (
    DataError,
    Dataset,
    EmbeddingOperator,
    Loader,
    Padding,
    Stack,
    Tags,
    Truncate,
    as_nested,
)
from tests.simulator import simulate
from tests.support import columns_of, numbered_table, read_columns

VECTORS = np.arange(12, dtype=np.float32).reshape(4, 3)
UNKNOWN = [-1.0, -2.0, -3.0]


def kept(row, size, keep):
    return row[:size] if keep == "first" else row[-size:]


def on_items(function, value):
    return (
        [on_items(function, item) for item in value] if isinstance(value, list) else function(value)
    )


def truncating(size, keep):
    def define(columns, ragged):
        return columns | {name: [kept(row, size, keep) for row in columns[name]] for name in ragged}

    return Truncate(size, keep=keep), define


def padding(size, value, side, keep, lengths):
    def define(columns, ragged):
        result = {}
        for name, rows in columns.items():
            result[name] = rows
            if name in ragged:
                rows = [kept(row, size, keep) for row in rows]
                blank = [value] * 3 if name.startswith("vectors") else value
                gaps = [[blank] * (size - len(row)) for row in rows]
                pairs = zip(rows, gaps, strict=True)
                result[name] = [row + gap if side == "right" else gap + row for row, gap in pairs]
                if lengths:
                    result[f"{name}__lengths"] = list(map(len, rows))
        ragged.clear()
        return result

    return Padding(size, value, side=side, keep=keep, lengths=lengths), define


def embedding(key, ids):
    rows = dict(zip(ids or range(4), VECTORS.tolist(), strict=True))
    name = f"vectors of {key}"

    def define(columns, ragged):
        ragged.extend([name] if key in ragged else [])
        return columns | {name: on_items(lambda id_: rows.get(id_, UNKNOWN), columns[key])}

    return EmbeddingOperator(VECTORS, key, name, ids, unknown_value=UNKNOWN), define


def stacking(names, dtype):
    def define(columns, _):
        others = {name: rows for name, rows in columns.items() if name not in names}
        return others | {"stack": [list(row) for row in zip(*map(columns.get, names), strict=True)]}

    return Stack("stack", names, dtype), define


def random_steps(rng):
    """Pairs of an operator and its definition."""
    steps, keys = [], rng.sample(["ids", "bytes", "small"], 3)
    for kind in rng.choices([truncating, padding, embedding], [1, 1, 2], k=rng.randint(0, 4)):
        size, keep = rng.randint(1, 4), rng.choice(["first", "last"])
        if kind is embedding and keys:
            ids = [3, 4, 1, 2] if keys[-1] == "small" else [5, -1, 2, 0]
            steps.append(embedding(keys.pop(), rng.choice([None, ids])))
        elif kind is padding:
            side, lengths = rng.choice(["left", "right"]), rng.random() < 0.5
            steps.append(padding(size, rng.randint(0, 5), side, keep, lengths))
        else:
            steps.append(truncating(size, keep))
    if rng.random() < 0.5:
        names = rng.sample(["small", "large"], 2)
        steps.append(stacking(names, rng.choice([None, "float64", "int16"])))
    return steps


def random_rows(rng):
    longest = rng.choice([0, 1, 6, 6])  # so that whole slabs are without an item
    return [
        {
            "ids": rng.choices(range(-2, 7), k=rng.randint(0, longest)),
            "small": rng.randint(-2, 6),
            "bytes": rng.choices([0, 2, 255], k=rng.randint(0, 3)),
            "large": rng.randint(-999, 999),
        }
        for _ in range(rng.choice([1, rng.randint(2, 15), rng.randint(2, 15)]))
    ]


TYPES = pa.schema(
    {
        "ids": pa.list_(pa.int64()),
        "small": pa.int8(),
        "bytes": pa.list_(pa.uint8()),
        "large": pa.int32(),
    }
)


def check_schema(schema, features):
    described = {}
    for column in schema:
        key = f"{column.name}__values" if column.is_ragged else column.name
        assert features[key].dtype == column.dtype.to("torch")
        axes = column.shape.as_tuple[2 if column.is_ragged else 1 :]
        assert tuple(features[key].shape[1:]) == axes
        described[column.name] = column
    for name, values in columns_of(features).items():
        column = described.pop(name)
        if column.is_ragged and column.value_count.max is not None:
            assert max(map(len, values)) <= column.value_count.max
    assert not described


@pytest.mark.slow
def test_any_series_of_transforms_matches_its_definition(target, tmp_path):
    for seed in range(50 if target.device.type == "cpu" else 10):
        rng, path = random.Random(seed), tmp_path / f"{seed}.parquet"
        pq.write_table(pa.Table.from_pylist(random_rows(rng), TYPES), path, row_group_size=7)
        options = {"shuffle": True, "shuffle_window": 5, "cache": rng.random() < 0.5}
        plain = read_columns(Loader(Dataset(path, device="cpu"), 15, **options))
        dataset = target.dataset(path)
        for _ in range(5):
            steps, expected, ragged = random_steps(rng), plain, ["ids", "bytes"]
            for _, define in steps:
                expected = define(expected, ragged)
            transforms = [operator for operator, _ in steps]
            loader = Loader(dataset, rng.randint(1, 6), transforms=transforms, **options)
            check_schema(loader.output_schema, loader.peek()[0])
            assert list(read_columns(loader).items()) == list(expected.items()), seed


def first(source, transforms, **options):
    dataset = source if isinstance(source, Dataset) else Dataset(source, device="cpu")
    with Loader(dataset, 100, transforms=transforms, **options) as loader:
        return next(loader)


def test_truncating_nested_lists_and_embedding_their_ids(target):
    dataset = target.dataset(pa.table({"a": [[[0], [1, 2], []], [], [[3]]]}))
    transforms = [Truncate(2), EmbeddingOperator(np.arange(4.0)[:, None] + 10, "a", "v")]
    assert read_columns(Loader(dataset, 2, transforms=transforms)) == {
        "a": [[[1, 2], []], [], [[3]]],
        "v": [[[[11], [12]], []], [], [[[13]]]],
    }


def test_a_key_stays_ragged_beside_its_padded_vectors(target):
    transforms = [
        EmbeddingOperator(np.arange(4.0)[:, None] + 10, "a", "v"),
        Padding(2, columns="v"),
    ]
    dataset = target.dataset(pa.table({"a": [[0], [1, 2, 3], []]}))
    assert read_columns(Loader(dataset, 2, transforms=transforms)) == {
        "a": [[0], [1, 2, 3], []],
        "v": [[[10], [0]], [[11], [12]], [[0], [0]]],
    }


def test_vectors_have_offsets_of_their_own():
    features, _ = first(pa.table({"id": [[0], [1, 2]]}), EmbeddingOperator(VECTORS))
    features["id__offsets"].zero_()
    assert features["embeddings__offsets"].tolist() == [0, 1, 3]


def test_targets_and_unnamed_columns_are_left_alone():
    table = pa.table({"a": [[1, 2]], "b": [[3, 4]], "y": [[5, 6]]})
    features, targets = first(table, [Padding(1, columns="a"), Truncate(1)], targets="y")
    assert columns_of(features | targets) == {"a": [[1]], "b": [[4]], "y": [[5, 6]]}


@pytest.mark.parametrize(
    "transforms",
    [
        Padding(3, columns="y"),
        ["a"] >> Padding(3, columns="y") >> "a",
        (["a"] >> Padding(3, columns="y")) + "a",
        "a" + (["a"] >> Padding(3, columns="y")),
    ],
)
def test_a_target_that_is_named_is_padded(transforms):
    features, label = first(pa.table({"a": [1], "y": [[5, 6]]}), transforms, targets="y")
    assert (list(features), label.tolist()) == (["a"], [[5, 6, 0]])


def test_a_transform_can_make_the_target():
    table, stack = pa.table({"a": [1], "b": [2], "c": [3]}), Stack("both", ["a", "b"])
    features, label = first(table, stack >> "c", targets="both")
    assert (list(features), label.tolist()) == (["c"], [[1, 2]])
    with pytest.raises(DataError, match=r"targets names 'bth'.*Did you mean 'both'"):
        first(table, stack, targets="bth")


def test_a_chain_keeps_and_reads_only_what_it_selects():
    table = pa.table({"a": [[1, 2]], "b": [[3]], "text": ["unreadable"], "y": [1]})
    chain = ["a"] >> Padding(3) >> EmbeddingOperator(VECTORS, "a", "v")
    assert list(first(table, chain, targets="y")[0]) == ["a", "v"]
    features, label = first(table, (chain >> "v") + ["b"], targets="y")
    assert (list(features), label.tolist()) == (["v", "b__values", "b__offsets"], [1])


def test_a_column_may_be_stacked_in_another_dtype_and_also_kept(target, tmp_path):
    pq.write_table(pa.table({"n": [3], "x": [0.1]}), tmp_path / "a.parquet")
    dataset = target.dataset(tmp_path, dtypes={"x": "float16"})
    features, _ = first(dataset, ["n"] + (["n", "x"] >> Stack("s", ["x", "n"], "float64")))
    assert (features["n"].dtype, features["n"].tolist()) == (torch.int64, [3])
    assert features["s"].tolist() == [[float(np.float16(0.1)), 3.0]]


@pytest.mark.parametrize("mmap", [False, True])
def test_a_table_in_a_file(target, tmp_path, mmap):
    np.save(tmp_path / "vectors.npy", np.tile(VECTORS, (500, 1)))
    np.save(tmp_path / "ids.npy", np.arange(2000, dtype=np.uint64) - np.uint64(1))
    operator = EmbeddingOperator(tmp_path / "vectors.npy", "a", "v", tmp_path / "ids.npy", mmap, 9)
    assert (len(pickle.dumps(operator)) < 24_000) == mmap
    dataset = target.dataset(pa.table({"a": [[0, -1], [], [2]]}))
    found = read_columns(Loader(dataset, 2, transforms=pickle.loads(pickle.dumps(operator))))
    assert found["v"] == [[[3, 4, 5], [9, 9, 9]], [], [[9, 10, 11]]]


@pytest.mark.parametrize("mmap", [False, True])
def test_a_table_goes_to_the_gpu_once_or_not_at_all(tmp_path, mmap):
    np.save(tmp_path / "vectors.npy", np.ones((100_000, 4), np.float32))
    with simulate(gpus=1) as machine:
        operator = EmbeddingOperator(tmp_path / "vectors.npy", mmap=mmap)
        loader = Loader(Dataset(numbered_table(9), device=0), 4, transforms=operator)
        assert read_columns(loader) == read_columns(loader)
        assert machine.peak_bytes[0] // 1_600_000 == (0 if mmap else 1)


def test_padding_and_truncating_cost_no_launch_of_their_own():
    def launches(*transforms):
        with simulate(gpus=1) as machine:
            list(Loader(Dataset(numbered_table(9), device=0), 3, transforms=transforms))
            return machine.counts.launches

    assert launches(Padding(2, lengths=True)) < launches(Truncate(2)) == launches()


def test_tags_carry_over():
    dataset = Dataset(pa.table({"a": [1.0], "b": [2.0], "id": [[0]]}))
    for name, tags in {
        "a": ["continuous", "user"],
        "b": "continuous",
        "id": ["item", "id"],
    }.items():
        dataset.schema[name] = dataset.schema[name].with_tags(tags)
    schema = Loader(
        dataset, 1, transforms=[Stack("s", ["a", "b"]), EmbeddingOperator(VECTORS)]
    ).output_schema
    assert set(schema["s"].tags) == {Tags.CONTINUOUS}
    assert set(schema["embeddings"].tags) == {Tags.EMBEDDING, Tags.ITEM}


def test_what_transforms_make_counts_against_the_limit():
    dataset = Dataset(numbered_table(20_000), device="cpu")
    loader = Loader(dataset, 100, True, transforms=Padding(1000), memory_limit="8MiB")
    assert sum(len(features["items"]) for features, _ in loader) == 20_000
    assert 2**20 < loader.stats()["peak_bytes"] <= 8 * 2**20


def test_a_ragged_pair_as_a_nested_tensor():
    features, _ = first(numbered_table(4), None)
    nested = as_nested(features["items__values"], features["items__offsets"])
    assert [row.tolist() for row in nested.unbind()] == [[], [1], [2, 2], [3, 3, 3]]
    assert nested.values().data_ptr() == features["items__values"].data_ptr()
    with pytest.raises(ValueError, match=r"\(values, offsets\)"):
        as_nested(features["items__offsets"], features["items__values"])


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: print, TypeError, r"loader\.map"),
        (lambda: Padding(0), ValueError, "padding_size must be 1 or more"),
        (lambda: Padding(2, side="top"), ValueError, 'side must be "right" or "left"'),
        (lambda: Padding(2), DataError, "'deep', whose inner lists are ragged"),
        (lambda: Padding(2, 0.5, columns="list"), DataError, "cannot store the padding_value 0.5"),
        (lambda: Padding(2, columns="n"), DataError, "works on ragged lists, but column 'n'"),
        (lambda: Truncate(2, columns="lsit"), DataError, "Truncate names 'lsit'.*Did you mean"),
        (lambda: Stack("s", ["n", "label"]), DataError, "the target 'label' among the features"),
        (lambda: Stack("s", ["n", "x"]), DataError, "int64 and float64.*dtype="),
        (lambda: Stack("s", ["n"], "float32"), DataError, "16777217, which float32 cannot hold"),
        (lambda: Stack("s", ["list"]), DataError, "takes scalar columns"),
        (lambda: Stack("x", ["n"]), DataError, "'x', which is already there"),
        (lambda: EmbeddingOperator(VECTORS, "x"), DataError, "looks up integers"),
        (lambda: EmbeddingOperator(VECTORS[0]), ValueError, "one row per id"),
        (lambda: EmbeddingOperator(VECTORS, id_lookup_table=[1]), ValueError, "each of the 4 rows"),
        (lambda: EmbeddingOperator(VECTORS, id_lookup_table=[1, 2, 1, 3]), ValueError, "1 twice"),
        (lambda: EmbeddingOperator(VECTORS, unknown_value=[1, 2]), ValueError, "or 3 of them"),
        (lambda: ["nope"] >> Truncate(1), DataError, "The chain names 'nope'"),
        (lambda: (["list"] >> Truncate(1)) + "list", DataError, "Both sides"),
    ],
)
def test_misuse_is_explained(make, kind, message):
    table = pa.table({"n": [2**24 + 1], "x": [0.5], "list": [[1]], "deep": [[[1]]], "label": [1]})
    with pytest.raises(kind, match=message):
        first(table, make(), targets="label")


def test_truncating_leaves_room_for_wide_vectors():
    ids = pa.ListArray.from_arrays(np.arange(65) * 1000, np.zeros(64_000, np.int64))
    transforms = [Truncate(2), EmbeddingOperator(np.ones((1, 256)))]
    features, _ = first(pa.table({"id": ids}), transforms, memory_limit="16MiB")
    assert features["embeddings__values"].shape == (128, 256)


def test_a_mapped_table_that_is_rewritten_is_reported(tmp_path):
    np.save(tmp_path / "vectors.npy", np.ones((9000, 8)))
    operator = EmbeddingOperator(tmp_path / "vectors.npy", mmap=True)
    np.save(tmp_path / "vectors.npy", np.ones((1, 8)))
    with pytest.raises(DataError, match="changed or replaced"):
        first(pa.table({"id": [8999]}), operator)
