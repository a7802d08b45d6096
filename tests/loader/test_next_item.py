import random

import pyarrow as pa
import pytest

from merlin_lite import DataError, Dataset, Join, Loader, NextItem, Padding, Stack, Truncate
from merlin_lite.plan.keys import derive_key
from tests.loader.draws import below, word
from tests.loader.test_transforms import check_schema, first
from tests.support import columns_of, read_columns

TYPES = {"row": pa.int64(), "items": pa.list_(pa.int64()), "dwell": pa.list_(pa.float32())}


def histories(lengths):
    items = [[100 * row + i + 1 for i in range(length)] for row, length in enumerate(lengths)]
    dwell = [[item / 2 for item in row] for row in items]
    return pa.table([range(len(lengths)), items, dwell], schema=pa.schema(TYPES))


def defined(row, seed, epoch, max_length, crop, predict):
    items, dwell = row["items"], row["dwell"]
    if max_length is not None and (spare := len(items) - 1 - max_length) > 0:
        drawn = below(spare + 1, word(derive_key("crop items", seed, epoch), row["row"]))
        start = drawn if crop == "random" else spare
        items, dwell = (own[start : start + max_length + 1] for own in (items, dwell))
    target = items[1:] if predict == "each" else [0, *items][-1]
    return row | {"items": items[:-1], "dwell": dwell[:-1], "next": target}


def as_rows(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def test_it_matches_its_definition(target):
    for seed in range(40 if target.device.type == "cpu" else 10):
        rng = random.Random(seed)
        table = histories(rng.choices(range(rng.choice([1, 2, 9, 9])), k=rng.choice([1, 13, 13])))
        max_length = rng.choice([None, 1, 3, 3])
        crop = rng.choice(["last", "random"]) if max_length else "last"
        options = {"max_length": max_length, "crop": crop, "predict": rng.choice(["each", "last"])}
        transforms = NextItem("items", along="dwell", **options)
        loader = Loader(
            target.dataset(table), rng.randint(1, 5), seed % 2, transforms=transforms, seed=seed
        )
        check_schema(loader.output_schema, loader.peek()[0])
        for epoch in 0, 1:
            found = sorted(as_rows(read_columns(loader)), key=lambda row: row["row"])
            assert found == [defined(row, seed, epoch, **options) for row in table.to_pylist()]


def test_random_crops_reach_every_stretch():
    table = pa.table({"items": [[1, 2, 3, 4, 5, 6]] * 4000})
    cropped = NextItem("items", max_length=2, crop="random")
    found = read_columns(Loader(Dataset(table, device="cpu"), 500, transforms=cropped))["items"]
    counts = [found.count([start, start + 1]) for start in (1, 2, 3, 4)]
    assert sum(counts) == 4000
    assert min(counts) > 900


@pytest.mark.parametrize(
    ("predict", "later", "items", "dwell", "target_"),
    [
        ("each", [Padding(2)], [1, 2], [0.5, 1], [2, 3]),
        ("each", [Padding(4, side="left")], [0, 1, 2, 3], [0, 0.5, 1, 1.5], [0, 2, 3, 4]),
        ("each", [Truncate(2, columns="items")], [2, 3], [1, 1.5], [3, 4]),
        ("each", [Truncate(2), Padding(3)], [2, 3, 0], [1, 1.5, 0], [3, 4, 0]),
        ("each", [Padding(2, columns="items", keep="last")], [2, 3], [1, 1.5], [3, 4]),
        (
            "each",
            [Padding(4, columns="items"), Padding(4, -100, columns="next")],
            *([1, 2, 3, 0], [0.5, 1, 1.5], [2, 3, 4, -100]),
        ),
        # The inputs stay next to their target, though Padding keeps the first by default.
        ("last", [Padding(2)], [2, 3], [1, 1.5], 4),
    ],
)
def test_later_steps_keep_inputs_and_targets_aligned(predict, later, items, dwell, target_):
    transforms = [NextItem("items", along=["dwell"], predict=predict), *later]
    features, targets = first(histories([4]), transforms, targets="next")
    found = columns_of(features | (targets if isinstance(targets, dict) else {"next": targets}))
    assert found == {"row": [0], "items": [items], "dwell": [dwell], "next": [target_]}


def test_padding_counts_and_joins_what_was_cut(target):
    side = Dataset(pa.table({"items": [1, 2, 3, 101], "price": [10, 20, 30, 40]}))
    transforms = [
        NextItem("items", max_length=2, predict="last"),
        Padding(3, -1, columns="items", lengths=True),
        Join(side, "items"),
        Stack("pair", ["row", "next"], "float32"),
    ]
    dataset = target.dataset(histories([4, 2, 1]), columns=["row", "items"])
    assert read_columns(Loader(dataset, 2, transforms=transforms)) == {
        "items": [[2, 3, -1], [101, -1, -1], [-1, -1, -1]],
        "items__lengths": [2, 1, 0],
        "price": [[20, 30, 0], [40, 0, 0], [0, 0, 0]],
        "pair": [[0, 4], [1, 102], [2, 201]],
    }


def test_inputs_and_targets_each_have_their_lengths():
    transforms = [NextItem("a"), Padding(2, lengths=True)]
    features, _ = first(pa.table({"a": [[1, 2, 3, 4], [5, 6]]}), transforms, targets="next")
    assert features["a__lengths"].tolist() == features["next__lengths"].tolist() == [2, 1]


def test_baskets_are_items_too(target):
    dataset = target.dataset(pa.table({"a": [[[1], [], [2, 3]], [], [[4], [5]]]}))
    found = read_columns(Loader(dataset, 2, transforms=NextItem("a")))
    assert found == {"a": [[[1], []], [], [[4]]], "next": [[[], [2, 3]], [], [[5]]]}


def test_lists_of_other_lengths_are_refused(target):
    dataset = target.dataset(pa.table({"a": [[1, 2, 3, 4]], "b": [[1, 2, 3]]}))
    with pytest.raises(DataError, match="'b' along 'a', but a row has 3 values for 4 items"):
        list(Loader(dataset, 1, transforms=NextItem("a", along="b", max_length=1)))


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: NextItem("a", crop="random"), ValueError, "needs a max_length"),
        (lambda: NextItem("a", predict="all"), ValueError, 'predict must be "each" or "last"'),
        (lambda: NextItem("a", max_length=0), ValueError, "max_length must be 1 or more"),
        (lambda: NextItem("a", along="a"), ValueError, "'a' twice"),
        (lambda: NextItem("a", target="n"), DataError, "'n', which is already there"),
        (lambda: NextItem("n"), DataError, "works on ragged lists, but column 'n'"),
        (lambda: NextItem("deep", predict="last"), DataError, "those of 'deep' are ragged"),
        (
            lambda: [NextItem("a"), Padding(3, columns="a"), Truncate(2, columns="next")],
            DataError,
            "'next' out of line with 'a'",
        ),
        (
            lambda: [
                NextItem("a"),
                Padding(3, columns="a"),
                Padding(3, columns="next", side="left"),
            ],
            DataError,
            "same size and side",
        ),
    ],
)
def test_misuse_is_explained(make, kind, message):
    with pytest.raises(kind, match=message):
        first(pa.table({"n": [1], "a": [[1]], "deep": [[[1]]]}), make())
