"""Random nested tables, and other writers' files, against what Arrow reads from them."""

import datetime as dt
import math
from decimal import Decimal
from functools import cache, partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from merlin_lite import Loader, Vocabulary
from tests.support import read_columns

FILL = 1
WORDS = ["", "a", "bc"]
LEAVES = {
    pa.int8(): st.integers(-128, 127),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.bool_(): st.booleans(),
    pa.string(): st.sampled_from(WORDS),
}
types = st.recursive(
    st.sampled_from(list(LEAVES)),
    lambda inner: st.one_of(
        inner.map(pa.list_),
        inner.map(pa.large_list),
        st.builds(pa.list_, inner, st.integers(1, 3)),
        st.builds(lambda a, b: pa.struct({"a": a, "b": b}), inner, inner),
        inner.map(lambda kind: pa.map_(pa.int8(), kind)),
    ),
    max_leaves=4,
)


@cache  # building a strategy takes longer than drawing from it
def values_of(kind, null_fixed_lists):
    of = partial(values_of, null_fixed_lists=null_fixed_lists)
    if pa.types.is_struct(kind):
        present = st.fixed_dictionaries({field.name: of(field.type) for field in kind})
    elif pa.types.is_map(kind):
        present = st.lists(st.tuples(LEAVES[kind.key_type], of(kind.item_type)), max_size=3)
    elif pa.types.is_nested(kind):
        size = getattr(kind, "list_size", None)
        present = st.lists(of(kind.value_type), min_size=size or 0, max_size=size or 3)
    else:
        present = LEAVES[kind]
    if "fixed_size_list" in str(kind) and not null_fixed_lists:
        return present
    return st.one_of(present, present.map(lambda value: value), st.none())


def leaf_paths(kind, name):
    """Each leaf's name, type, and the steps down to it: a field's key, or a list's length."""
    if pa.types.is_struct(kind):
        children = [(f"{name}.{field.name}", field.type, [field.name]) for field in kind]
    elif pa.types.is_map(kind):
        children = [
            (f"{name}.key", kind.key_type, [None, (0,)]),
            (f"{name}.value", kind.item_type, [None, (1,)]),
        ]
    elif pa.types.is_nested(kind):
        children = [(name, kind.value_type, [getattr(kind, "list_size", None)])]
    else:
        return [(name, kind, [])]
    return [
        (leaf, leaf_kind, steps + rest)
        for child, child_kind, steps in children
        for leaf, leaf_kind, rest in leaf_paths(child_kind, child)
    ]


def project(value, steps, convert):
    if not steps:
        return convert(value)
    step, *rest = steps
    if isinstance(step, str | tuple):
        key = step if isinstance(step, str) else step[0]
        return project(None if value is None else value[key], rest, convert)
    if value is None:
        # A null list is empty, unless it is an axis of a tensor.
        value = [None] * step if step and None not in rest else []
    return [project(item, rest, convert) for item in value]


def delivered(value, kind, words):
    if kind in (pa.string(), pa.binary()):
        return 0 if value is None else words.index(value) + 1
    if value is None:
        return FILL
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, dt.datetime):
        return pa.scalar(value, kind).value
    return "nan" if value != value else value


def without_nan(value):
    if isinstance(value, list):
        return [without_nan(item) for item in value]
    return "nan" if isinstance(value, float) and math.isnan(value) else value


def strings_in(value):
    if isinstance(value, list):
        return [word for item in value for word in strings_in(item)]
    return [] if value is None else [value]


def check(target, source, table, **options):
    expected, encode = {}, {}
    for field, column in zip(table.schema, table.columns, strict=True):
        rows = column.to_pylist()
        for name, kind, steps in leaf_paths(field.type, field.name):
            words = []
            if kind in (pa.string(), pa.binary()):
                found = strings_in([project(row, steps, lambda word: word) for row in rows])
                words = sorted(set(found)) or ["unused"]
                encode[name] = Vocabulary(words)
            expected[name] = [
                project(row, steps, lambda v, k=kind, w=words: delivered(v, k, w)) for row in rows
            ]
    dataset = target.dataset(source, encode=encode, fill_null=FILL)
    assert dataset.num_rows == len(table)
    if not len(table):
        return
    found = read_columns(Loader(dataset, **options))
    order = found.get("id_", range(len(table)))
    assert sorted(order) == list(range(len(table)))
    assert list(found) == list(expected)
    for name, rows in expected.items():
        assert without_nan(found[name]) == [rows[i] for i in order], name


@pytest.mark.slow
@pytest.mark.parametrize("stored", [False, True], ids=["frame", "parquet"])
def test_random_nested_tables(target, tmp_path_factory, stored):
    @given(st.data(), types, st.integers(1, 5), st.booleans(), st.booleans())
    @settings(max_examples=150 if target.device.type == "cpu" else 30)
    def run(data, kind, batch_size, shuffle, cache):
        # Arrow cannot read a null fixed-size list back from Parquet.
        rows = st.lists(values_of(kind, null_fixed_lists=not stored), min_size=3, max_size=8)
        chunks = [
            pa.array(chunk, kind)[1:-1]
            for chunk in data.draw(st.lists(rows, min_size=1, max_size=3))
        ]
        column = pa.chunked_array(chunks)
        source = table = pa.table({"id_": range(len(column)), "x": column})
        if stored:
            source = tmp_path_factory.mktemp("nested") / "a.parquet"
            pq.write_table(table, source, row_group_size=4)
        check(
            target,
            source,
            table,
            batch_size=batch_size,
            shuffle=shuffle,
            shuffle_window=5,
            cache=cache,
        )

    run()


def test_the_formats_own_test_files(target, shared_data):
    paths = sorted((shared_data / "parquet-testing").glob("*.parquet"))
    assert len(paths) >= 16
    for path in paths:
        check(target, path, pq.read_table(path), batch_size=300)


def test_a_folder_that_spark_wrote(target, shared_data):
    folder = shared_data / "spark-directory" / "data1.parquet"
    check(target, folder, pq.read_table(folder), batch_size=2)
