import pickle
import random

import numpy as np
import pyarrow as pa
import pytest

from merlin_lite import (
    Categorify,
    CheckpointError,
    DataError,
    Dataset,
    EmbeddingOperator,
    Hash,
    Join,
    Loader,
    NextItem,
    Padding,
    Stack,
    Vocabulary,
)
from tests.loader.test_transforms import first, on_items
from tests.support import read_columns

SIDE = {
    "year": pa.int16(),
    "vector": pa.list_(pa.float32(), 2),
    "genres": pa.list_(pa.int32()),
    "scenes": pa.list_(pa.list_(pa.int8())),
}
ZEROS = {"year": 0, "vector": [0, 0], "genres": [], "scenes": []}
FILLED = {"year": 7, "vector": [7, 7], "genres": [], "scenes": []}
KEYS = {
    "scalar": (pa.int64(), lambda rng, keys: rng.choice(keys)),
    "pair": (pa.list_(pa.int64(), 2), lambda rng, keys: rng.choices(keys, k=2)),
    "list": (pa.list_(pa.int64()), lambda rng, keys: rng.choices(keys, k=rng.randint(0, 4))),
    "deep": (
        pa.list_(pa.list_(pa.int64())),
        lambda rng, keys: [rng.choices(keys, k=n) for n in range(rng.randint(0, 3))],
    ),
}


def side_row(rng):
    return {
        "year": rng.randint(1, 999),
        "vector": [rng.randint(1, 9), rng.randint(1, 9)],
        "genres": rng.choices(range(1, 9), k=rng.choice([0, 0, 1, 3])),
        "scenes": [[rng.randint(1, 9)] * n for n in range(rng.randint(0, 3))],
    }


def joined(key, side, name, in_list):
    """The definition. None stands for what `Padding` added."""
    if key in side:
        return side[key][name]
    return ZEROS[name] if key is None or (key == 0 and in_list) else FILLED[name]


@pytest.mark.parametrize("kind", [*KEYS, "padded"])
def test_it_matches_its_definition(target, kind):
    key_type, make_keys = KEYS["list" if kind == "padded" else kind]
    for seed in range(12 if target.device.type == "cpu" else 3):
        rng = random.Random(seed)
        # Keys that are looked up by position, and keys that are searched for.
        possible = [0, 1, 2, 3, 5] + [-4, 2**40, 2**62] * (seed % 2)
        side = {key: side_row(rng) for key in rng.sample(possible, rng.randint(1, len(possible)))}
        rows = [{"id": key} | row for key, row in side.items()]
        items = Dataset(
            pa.Table.from_pylist(rows, pa.schema({"id": pa.int64()} | SIDE)), fill_null=7
        )
        keys = [make_keys(rng, possible) for _ in range(rng.choice([1, 11]))]
        dataset = target.dataset(pa.table({"key": pa.array(keys, key_type)}))

        transforms = [Join(items, "key", "id", prefix="its_")]
        if kind == "padded":
            transforms.insert(0, Padding(3, rng.choice([0, 0, 1, -1])))
            keys = [[*row, None, None, None][:3] for row in keys]
        loader = Loader(dataset, rng.randint(1, 4), transforms=transforms)
        assert loader.output_schema["its_genres"].is_ragged
        found = read_columns(loader)
        for name in SIDE:
            expected = on_items(lambda k, s=side, n=name: joined(k, s, n, kind != "scalar"), keys)
            assert found[f"its_{name}"] == expected, (seed, name)


def films(**options):
    table = pa.table({"film": ["b", "a", "x", "y"], "year": [2, 1, 8, 9], "genre": list("gfgg")})
    encode = {"film": Vocabulary(["a", "b", "c"]), "genre": Vocabulary(["f", "g"])}
    return Dataset(table, encode=encode, **options)


def watched(open_, *names):
    return open_(pa.table({"film": list(names)}), encode={"film": Vocabulary(["a", "b", "c"])})


def test_joined_columns_serve_later_transforms_and_as_targets(target):
    transforms = [
        Join(films(), "film"),
        EmbeddingOperator(np.array([[10.0], [20.0]]), "genre", "vector"),
        Stack("dense", ["year", "film"], "float32"),
    ]
    loader = Loader(
        watched(target.dataset, "b", None, "a"), 3, transforms=transforms, targets="genre"
    )
    ((features, genres),) = pickle.loads(pickle.dumps(loader))
    assert genres.tolist() == [2, 0, 1]
    assert features["vector"].tolist() == [[20], [0], [10]]
    assert features["dense"].tolist() == [[2, 2], [0, 0], [1, 1]]


def test_a_missing_key_raises_after_the_good_batches(target):
    dataset = watched(target.dataset, "a", "b", "c")
    batches = iter(Loader(dataset, 2, transforms=Join(films(fill_null={"year": -1}), "film")))
    assert next(batches)[0]["year"].tolist() == [1, 2]
    with pytest.raises(DataError, match=r"'film' has the key 'c'.*fill_null for 'genre'"):
        next(batches)
    join = Join(films(fill_null={"year": -1}), "film", columns="year")
    assert read_columns(Loader(dataset, 2, transforms=join))["year"] == [1, 2, -1]


def test_films_that_a_vocabulary_does_not_know_are_missing_keys():
    events = Dataset({"film": ["a", "a", "x", None]}, device="cpu")
    encoders = events.fit({"film": Categorify(min_count=2)})
    table = {"film": ["x", "y", "a"], "year": [8, 9, 1]}
    with pytest.raises(DataError, match=r"a value that Vocabulary.* does not know.*fill_null"):
        first(events.encode(encoders), Join(Dataset(table, encode=encoders), "film"))
    join = Join(Dataset(table, encode=encoders, fill_null=-1), "film")
    assert first(events.encode(encoders), join)[0]["year"].tolist() == [1, 1, -1, 0]
    with pytest.raises(DataError, match="encoded differently"):
        first(events.encode(events.fit({"film": Categorify()})), join)


def test_a_checkpoint_refuses_other_encoders_of_joined_columns():
    def loader(buckets):
        join = Join(side([1], encode={"a": Hash(buckets)}), "id")
        return Loader(Dataset({"id": [1]}, device="cpu"), 1, transforms=join)

    loader(5).load_state_dict(loader(5).state_dict())
    with pytest.raises(CheckpointError, match="encode="):
        loader(6).load_state_dict(loader(5).state_dict())


def test_only_the_rows_of_a_view_are_joined():
    items = Dataset(pa.table({"id": [1, 1, 2], "a": [5, 6, 7]}), filters=[("a", ">", 5)])
    assert first(pa.table({"id": [2, 1]}), Join(items, "id"))[0]["a"].tolist() == [7, 6]


def test_large_unsigned_keys_match_no_negative_ones():
    items = Dataset(pa.table({"id": np.uint64([2**64 - 1]), "a": [5]}), fill_null=9)
    assert first(pa.table({"id": [-1]}), Join(items, "id"))[0]["a"].tolist() == [9]
    assert first(pa.table({"id": np.uint64([2**64 - 1])}), Join(items, "id"))[0]["a"].item() == 5


def test_what_is_joined_counts_against_the_limit():
    items = Dataset(pa.table({"id": [1], "words": [[1] * 1000]}))
    dataset = Dataset(pa.table({"id": np.ones(10_000, np.int64)}), device="cpu")
    loader = Loader(dataset, 50, transforms=Join(items, "id"), memory_limit="8MiB")
    assert sum(len(features["words__values"]) for features, _ in loader) == 10**7
    assert loader.stats()["peak_bytes"] <= 8 * 2**20


def side(ids, **options):
    return Dataset(pa.table({"id": ids, "a": np.arange(len(ids))}), **options)


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: Join({"id": [1]}, "id"), TypeError, "Wrap it"),
        (lambda: Join(side([1]), ["id", "a"]), TypeError, "on must be one string"),
        (lambda: Join(side([1]), "ids"), DataError, "right_on names 'ids'.*Did you mean"),
        (lambda: Join(side([1]), "ids", "id"), DataError, "Join names 'ids'"),
        (lambda: Join(side([1]), "id", columns="b"), DataError, "columns names 'b'"),
        (lambda: Join(side([1], columns="id"), "id"), DataError, "no columns beside 'id'"),
        (lambda: Join(side([1, 2, 1]), "id"), DataError, "Rows 0 and 2 .* the same 'id', 1"),
        (lambda: Join(side([1, 2], encode={"id": Hash(2)}), "id"), DataError, r"as Hash\(2\) enc"),
        (lambda: Join(side([1, None]), "id"), DataError, "nulls in 'id'"),
        (lambda: Join(side(["a"]), "id"), DataError, "cannot hold the strings in 'id'"),
        (lambda: Join(side([0.5]), "id"), DataError, "one integer or encoded string"),
        (lambda: Join(side([1]), "x", "id"), DataError, "compares integers"),
        (lambda: Join(side([1]), "id"), DataError, "'id' has the key 0.*fill_null for 'a'"),
        (lambda: Join(side([0], encode={"id": Hash(9)}), "id"), DataError, "encoded differently"),
        (lambda: Join(side(pa.array([0], pa.date32())), "id"), DataError, "encoded differently"),
        (lambda: [Join(side([0]), "id")] * 2, DataError, "'a', which is already there"),
        (
            lambda: Join(side([0], fill_null=-1, dtypes={"a": "uint8"}), "id"),
            DataError,
            "uint8 cannot hold",
        ),
    ],
)
def test_misuse_is_explained(make, kind, message):
    with pytest.raises(kind, match=message):
        first(pa.table({"id": [0], "x": [0.5]}), make())


def test_the_target_of_an_empty_list_joins_to_zeros():
    side = Dataset({"next": [2], "year": [1995]})
    transforms = [NextItem("items", predict="last"), Join(side, on="next")]
    found = read_columns(Loader(Dataset({"items": [[1, 2], []]}), 2, transforms=transforms))
    assert (found["next"], found["year"]) == ([2, 0], [1995, 0])
