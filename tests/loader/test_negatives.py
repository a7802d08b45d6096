import math
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import (
    Categorify,
    DataError,
    Dataset,
    EmbeddingOperator,
    Hash,
    Join,
    Loader,
    Negatives,
    NextItem,
    Padding,
    Stack,
    Vocabulary,
)
from merlin_lite.plan.keys import derive_key
from tests.loader import draws
from tests.loader.test_transforms import check_schema, first, on_items
from tests.support import columns_of, flat, read_columns

IDS = 12
VOCABULARY = Vocabulary(range(1, IDS))  # which leaves the ids as they are
KINDS = {"scalar": pa.int64(), "list": pa.list_(pa.int16())}


def random_table(rng, kind):
    """Ids 10 and 11 are never excluded. Some rows exclude all others."""
    rows = [
        {
            "row": row,
            "item": rng.randrange(10) if kind == "scalar" else rng.sample(range(10), row % 3),
            "seen": rng.choice([[], rng.choices(range(10), k=4), [*range(10), 3]]),
        }
        for row in range(rng.choice([1, 14, 14]))
    ]
    types = {"row": pa.int64(), "item": KINDS[kind], "seen": pa.list_(pa.uint8())}
    return pa.Table.from_pylist(rows, pa.schema(types))


def defined(batch, weights, count, key, excludes, shared):
    positives = [item if isinstance(item, list) else [item] for item in batch["item"]]
    avoided = [{*own, *seen * excludes} for own, seen in zip(positives, batch["seen"], strict=True)]
    rarest = min(filter(None, weights))

    def log_prob(id_):
        return pytest.approx(id_ and math.log((weights[id_] or rarest) / sum(weights)), abs=1e-5)

    if shared:
        ids = draws.negatives(weights, count, (), key, batch["row"][0])
        hits = {"item_negatives_hits": [[id_ in own for id_ in ids] for own in avoided]}
    else:
        pairs = zip(avoided, batch["row"], strict=True)
        ids, hits = [draws.negatives(weights, count, own, key, row) for own, row in pairs], {}
    return (
        {name: batch[name] for name in ("row", "item", "seen")}
        | hits
        | {
            "item_negatives": ids,
            "item_negatives_log_prob": on_items(log_prob, ids),
            "item_log_prob": on_items(log_prob, batch["item"]),
        }
    )


@pytest.mark.parametrize("shared", [False, True], ids=["by row", "shared"])
@pytest.mark.parametrize("kind", KINDS)
def test_it_matches_its_definition(target, kind, shared):
    for seed in range(8 if target.device.type == "cpu" else 4):
        rng = random.Random(seed)
        counts, power, weights = None, 1, [0] + [1] * (IDS - 1)
        if seed % 2:
            counts, power = [*rng.choices([0, 50, 5000], k=10), 1, 2], rng.choice([0, 0.75, 1])
            weights = [0] + [count and count**power for count in counts[1:]]
        count, excludes, fixed = rng.randint(1, 6), seed % 8 < 6, rng.random() < 0.5
        negatives = Negatives(
            "item", count, counts, power, "seen" * excludes or None, shared, fixed
        )
        dataset = target.dataset(random_table(rng, kind))
        dataset.schema["item"] = dataset.schema["item"].with_properties({"domain": {"max": 11}})
        loader = Loader(dataset, rng.randint(1, 5), seed % 3 > 0, transforms=negatives, seed=seed)
        check_schema(loader.output_schema, loader.peek()[0])
        for epoch in 0, 1:
            key = derive_key("item_negatives", seed, -1 if fixed else epoch)
            for features, _ in loader:
                batch = columns_of(features)
                assert batch == defined(batch, weights, count, key, excludes, shared), seed


@pytest.mark.parametrize("heavy", [1, 10**6], ids=["by trying again", "among the rest"])
def test_draws_follow_the_counts_that_are_left(heavy):
    table = pa.table({"item": [1] * 500, "seen": [[5]] * 500})
    negatives = Negatives("item", 100, [9, heavy, 4, 0, 16, heavy, 100], 0.5, "seen")
    loader = Loader(Dataset(table, device="cpu"), 500, transforms=negatives)
    shares = np.bincount(flat(read_columns(loader)["item_negatives"])) / 50_000
    assert shares == pytest.approx(np.array([0, 0, 2, 0, 4, 0, 10]) / 16, rel=0.04)


@pytest.mark.parametrize("shared", [False, True], ids=["by row", "shared"])
def test_draws_are_the_same_after_a_resume_and_however_slabs_are_cut(target, tmp_path, shared):
    rng = random.Random(0)
    lists = [rng.choices(range(1, IDS), k=rng.randint(0, 8)) for _ in range(300)]
    pq.write_table(pa.table({"a": lists}), tmp_path / "a.parquet", row_group_size=64)
    transforms = [NextItem("a", max_length=2, crop="random"), Negatives("next", 30, shared=shared)]

    def open_loader(open_, **options):
        dataset = open_(tmp_path, encode={"a": VOCABULARY})
        loader = Loader(dataset, 16, True, transforms=transforms, shuffle_window=64, **options)
        loader.set_epoch(3)
        return loader

    whole, expected, states = open_loader(lambda *a, **k: Dataset(*a, **k, device="cpu")), [], []
    for features, _ in whole:
        expected.append(columns_of(features))
        states.append(whole.state_dict())
    for options in {}, {"memory_limit": "120kB"}:
        resumed = open_loader(target.dataset, **options)
        resumed.load_state_dict(states[6])
        assert [columns_of(features) for features, _ in resumed] == expected[7:]


@pytest.mark.parametrize("shared", [False, True], ids=["by row", "shared"])
def test_negatives_of_a_target_get_features(target, shared):
    ids, encode = list(range(1, IDS)), {"item": VOCABULARY}
    side = {"item": ids, "a": [-i for i in ids], "b": ids, "tags": [[i] * (i % 3) for i in ids]}
    transforms = [
        Negatives("item", 3, shared=shared),
        Join(Dataset(pa.table(side), encode=encode), "item_negatives", "item"),
        EmbeddingOperator(np.arange(IDS)[:, None] * 2, "item_negatives", "vector"),
        *([Stack("both", ["a", "b"]), Padding(2, columns="tags")] if shared else []),
    ]
    dataset = target.dataset(pa.table({"item": ids}), encode=encode)
    batches = list(Loader(dataset, 4, transforms=transforms, targets="item"))
    assert flat(items.tolist() for _, items in batches) == ids
    for batch in (columns_of(features) for features, _ in batches):
        drawn = batch["item_negatives"]
        assert batch["vector"] == on_items(lambda i: [2 * i], drawn)
        if shared:
            assert batch["both"] == [[-i, i] for i in drawn]
            assert batch["tags"] == [([i] * (i % 3) + [0, 0])[:2] for i in drawn]
        else:
            assert batch["a"] == on_items(lambda i: -i, drawn)
            assert batch["tags"] == on_items(lambda i: [i] * (i % 3), drawn)


def test_log_probabilities_stay_aligned_with_their_targets():
    transforms = [NextItem("a"), Negatives("next", 1, [0, 1, 1, 2, 4]), Padding(2, keep="last")]
    features, _ = first(pa.table({"a": [[1, 2, 3, 4], [1, 2]]}), transforms, targets="next")
    assert features["next_log_prob"].exp().numpy() == pytest.approx(np.array([[2, 4], [1, 8]]) / 8)


@pytest.mark.parametrize("by_counts", [False, True])
def test_unknown_ids_are_never_drawn(by_counts):
    dataset = Dataset({"item": list("aaabbccxyz")}, device="cpu")
    encoders = dataset.fit({"item": Categorify(min_count=2, unknown_ids=2)})
    negatives = Negatives("item", counts=encoders["item"].counts if by_counts else None)
    features, _ = first(dataset.encode(encoders), negatives)
    assert set(encoders["item"].decode(features["item_negatives"].flatten())) == set("abc")
    shares = [3 / 7] * 3 + [2 / 7] * 7 if by_counts else [1 / 3] * 10
    assert features["item_log_prob"].exp().tolist() == pytest.approx(shares)


def test_a_row_that_leaves_nothing_to_draw_is_named(target):
    dataset = target.dataset(pa.table({"item": [1, 1, 1], "seen": [[], [2], [4, 2, 2]]}))
    with pytest.raises(DataError, match=r"nothing to draw .* in row 2, .* 'item' or 'seen'"):
        list(Loader(dataset, 3, transforms=Negatives("item", 2, [5, 1, 1, 0, 1], exclude="seen")))


def test_negatives_count_against_the_limit():
    dataset = Dataset({"item": np.arange(20_000)}, device="cpu", encode={"item": Hash(2**40)})
    loader = Loader(dataset, 100, transforms=Negatives("item", 200), memory_limit="8MiB")
    assert max(features["item_negatives"].max() for features, _ in loader) > 2**39
    assert loader.stats()["peak_bytes"] <= 8 * 2**20


@pytest.mark.parametrize("batch_size", [4, 4000])
def test_shared_negatives_count_once_for_each_batch(batch_size):
    dataset = Dataset({"item": np.arange(8000)}, device="cpu", encode={"item": Hash(9)})
    vectors = EmbeddingOperator(np.ones((9, 16)), "item_negatives")
    transforms = [Negatives("item", 200, shared=True), vectors]
    loader = Loader(dataset, batch_size, transforms=transforms, memory_limit="8MiB")
    assert sum(len(features["item"]) for features, _ in loader) == 8000
    assert loader.stats()["peak_bytes"] <= 8 * 2**20


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: Negatives("n"), DataError, "no range of ids to draw for column 'n'"),
        (lambda: Negatives("x"), DataError, "takes integers"),
        (lambda: Negatives("id", 0), ValueError, "count must be 1 or more"),
        (lambda: Negatives("id", power=0.75), ValueError, "needs counts"),
        (lambda: Negatives("id", counts=[1], power=math.nan), ValueError, "finite number"),
        (lambda: Negatives("id", counts={1: 2}), TypeError, "a number for each id"),
        (lambda: Negatives("n", counts=[1, -1]), ValueError, "'n' must be finite, and 0 or more"),
        (lambda: Negatives("n", counts=[1, math.inf]), ValueError, "must be finite"),
        (lambda: Negatives("n", counts=[7, 0, 0]), DataError, "0 for all known ids of column 'n'"),
        (lambda: Negatives("id", counts=[1] * 11), DataError, "11 numbers.*ids 0 to 11"),
        (lambda: Negatives("id", exclude="n"), DataError, "their ids differ"),
        (lambda: [Negatives("id")] * 2, DataError, "'id_negatives', which is already there"),
        (
            lambda: [Negatives("id", shared=True), Stack("s", ["id", "id_negatives"])],
            DataError,
            "rows of their own",
        ),
        (
            lambda: [Negatives("id", shared=True), Negatives("id_negatives")],
            DataError,
            "a row for each shared negative",
        ),
    ],
)
def test_misuse_is_explained(make, kind, message):
    dataset = Dataset({"id": [1], "n": [1], "x": [0.5]}, device="cpu", encode={"id": VOCABULARY})
    with pytest.raises(kind, match=message):
        first(dataset, make())
