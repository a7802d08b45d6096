import datetime as dt
import math
import operator
import pickle
import re
from decimal import Decimal
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from merlin_lite import CheckpointError, DataError, Dataset, Loader
from merlin_lite._sources.filters.tree import Call, Reference, parse
from merlin_lite._sources.memory import MemorySource
from merlin_lite._sources.parquet import cudf_pieces as parquet
from merlin_lite._sources.views import counting
from tests.support import batch_ids, flat, numbered_table, read_columns, write_layout

field = pc.field
NAN = math.nan
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
OPERATORS = COMPARISONS | {"in": lambda a, b: a in b, "not in": lambda a, b: a not in b}


def with_ids(**columns):
    table = pa.table(columns)
    return table.append_column("id", pa.array(range(len(table)), pa.int64()))


def kept(source, filters):
    dataset = Dataset(source, columns="id", filters=filters, device="cpu")
    ids = [i for frame in dataset.to_iter() for i in frame["id"]]
    assert dataset.num_rows == len(ids)
    return ids


def stored(table, folder, rows=2):
    pq.write_table(table, folder / "table.parquet", row_group_size=rows)
    return folder / "table.parquet"


@pytest.mark.slow
def test_ranks_share_the_rows_that_pass_in_equal_steps(target, tmp_path):
    write_layout(tmp_path, [[10, 10], [], [25, 3]])
    filters = [[("id", ">=", 7), ("id", "<", 23)], [("half", "in", [15, 20.5, 99])]]
    dataset = target.dataset(tmp_path, filters=filters)
    loaders = [Loader(dataset, 4, True, global_size=2, global_rank=rank) for rank in range(2)]
    shares = [batch_ids(loader) for loader in loaders]
    assert dataset.num_rows == 18
    assert [len(loader) for loader in loaders] == [len(share) for share in shares] == [3, 3]
    assert sorted(flat(flat(shares))) == [*range(7, 23), 30, 41]


def test_a_filtered_frame_stays_in_memory(target):
    dataset = target.dataset(numbered_table(50), filters=pc.bit_wise_and(field("id"), 1) == 1)
    assert isinstance(dataset._data.source, MemorySource)
    assert sorted(flat(batch_ids(Loader(dataset, 8, shuffle=True)))) == list(range(1, 50, 2))


def test_cudf_decodes_the_row_groups_with_rows_that_pass(gpu_target, tmp_path, monkeypatch):
    pieces, decode = [], parquet.decode_with_cudf
    monkeypatch.setattr(
        parquet, "decode_with_cudf", lambda *a: pieces.extend(g.index for g in a[0]) or decode(*a)
    )
    dataset = gpu_target.dataset(write_layout(tmp_path, [[10] * 4]), filters=[("id", ">", 14)])
    assert flat(batch_ids(Loader(dataset, 8))) == list(range(15, 40))
    assert sorted(pieces) == ([1, 2, 3] if gpu_target.decoder == "cudf" else [])


def test_pyarrow_still_pickles_expressions_as_the_parser_expects():
    """It has no public way to walk one. If this fails, adapt `filters/tree.py` to the version."""
    odd = "a'\nend: 'b"
    tree = parse((field(odd) > 1) | ~field("s", "t").isin([2, 3]) | field("é"))
    greater, inverted, bare = tree.arguments
    assert (tree.function, bare) == ("or_kleene", Reference("é", ()))
    assert greater == Call("greater", [Reference(odd, ()), pa.scalar(1)])
    (among,) = inverted.arguments
    assert (inverted.function, among.function) == ("invert", "is_in")
    assert among.arguments == [Reference("s", ("t",))]
    assert among.options["value_set"].as_py() == [2, 3]
    assert among.options["null_matching_behavior"].as_py() == 0


_VALUES = {
    "n": st.integers(-2, 2),
    "x": st.sampled_from([-1.0, -0.0, 0.0, 0.5, 1.0, math.inf]),
    "s": st.sampled_from(["", "a", "b", "é"]),
}
_TABLES = st.lists(
    st.fixed_dictionaries(
        {"n": st.none() | _VALUES["n"], "s": st.none() | _VALUES["s"]}
        | {"x": st.none() | st.just(NAN) | _VALUES["x"]}
    ),
    min_size=1,
    max_size=12,
).map(lambda rows: pa.Table.from_pylist(rows, pa.schema({"n": "i1", "x": "f4", "s": "string"})))


@st.composite
def conditions(draw):
    column, name = draw(st.sampled_from(list(_VALUES))), draw(st.sampled_from(list(OPERATORS)))
    values = _VALUES[column]
    return column, name, draw(st.lists(values, max_size=3) if "in" in name else values)


@given(_TABLES, st.lists(st.lists(conditions(), min_size=1, max_size=2), min_size=1, max_size=2))
def test_tuples_keep_what_python_would(tmp_path, table, groups):
    def holds(row, column, name, value):
        return row[column] is not None and OPERATORS[name](row[column], value)

    table = with_ids(**dict(zip(table.column_names, table.columns, strict=True)))
    rows = table.to_pylist()
    expected = [r["id"] for r in rows if any(all(holds(r, *c) for c in g) for g in groups)]
    assert kept(table, groups) == kept(stored(table, tmp_path), groups) == expected


def _as_expression(condition):
    column, name, value = condition
    if name in COMPARISONS:
        return COMPARISONS[name](field(column), value)
    return field(column).isin([*value, None] if name == "in" or not value else value)


_EXPRESSIONS = st.recursive(
    conditions().map(_as_expression)
    | st.builds(pc.Expression.is_null, st.sampled_from("nxs").map(field), st.booleans())
    | st.sampled_from([field("x").is_nan(), field("n").is_valid(), field("n") > field("x")]),
    lambda inner: (
        st.builds(operator.invert, inner)
        | st.builds(operator.and_, inner, inner)
        | st.builds(operator.or_, inner, inner)
    ),
    max_leaves=4,
)


@settings(max_examples=100)
@given(_TABLES, _EXPRESSIONS)
def test_pruning_never_changes_what_an_expression_keeps(tmp_path, table, expression):
    table = with_ids(**dict(zip(table.column_names, table.columns, strict=True)))
    assert kept(stored(table, tmp_path), expression) == table.filter(expression)["id"].to_pylist()


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ([("x", "!=", 1)], [1]),
        ([("x", "<=", 1)], [0, 2]),
        (~(field("x") < 2), [1]),
        (field("x").is_nan(), [1]),
        (field("x").is_null(nan_is_null=True), [1, 3]),
        ([("x", "not in", [5])], [0, 1, 2]),
        ([("x", "is", None)], [3]),
        ([("x", "is not", None)], [0, 1, 2]),
    ],
)
def test_nan_and_nulls_hide_behind_statistics(tmp_path, filters, expected):
    assert kept(stored(with_ids(x=[1.0, NAN, 1.0, None]), tmp_path), filters) == expected


NOON = dt.datetime(2024, 1, 2, 12)
TICK = pd.Timedelta(1, "ns")


@pytest.mark.parametrize(
    ("values", "kind", "literals"),
    [
        ([0, 2**63, 2**64 - 1], "uint64", [-1, 2, 2**63, 2**64 - 2, 2**64, 0.5, 2.0**63]),
        ([-5, 2**53, 2**53 + 1], "int64", [-4.5, 2.0**53, 2**70, -math.inf, Decimal("-5")]),
        ([0.1, 0.5, 2.0**53], "float64", [0.1, 2**53 + 1, 2**53 - 1, Decimal("0.1")]),
        ([0.1, 0.5, 3.0], "float32", [0.1, 0.5, 3, 1e300]),
        (np.float16([0.5, 1, 3]), "float16", [1, 0.75]),
        ([False, True, True], "bool", [True, 0]),
        ([b"a", b"b", b"\xff"], "binary", [b"b", b"\xfe"]),
        ([b"a", b"b", b"c"], pa.binary(1), [b"b", b"bb"]),
        (["a", "b", "c"], pa.string_view(), ["b"]),
        (["c", "b", "a"], pa.dictionary(pa.int8(), pa.string()), ["b", "z"]),
        ([Decimal("0.1"), 1, 2], pa.decimal128(4, 2), [1, Decimal("0.1"), Decimal("0.105"), 500]),
        ([dt.date(2024, 1, day) for day in (1, 2, 3)], "date32", [NOON.date()]),
        ([0, NOON, 2**31], "timestamp[s]", [NOON, NOON.replace(microsecond=1)]),
        ([0, NOON, pd.Timestamp(NOON) + TICK], "timestamp[ns]", [NOON, pd.Timestamp(NOON) + TICK]),
        ([0, NOON, 2**60], "timestamp[ns]", [dt.datetime(9999, 1, 1), dt.datetime(1, 1, 1)]),
        ([0, NOON, 2**41], pa.timestamp("ms", "Asia/Tokyo"), [NOON.replace(tzinfo=dt.UTC)]),
        ([0, 1000, 2000], "time32[ms]", [dt.time(0, 0, 1), dt.time(0, 0, 1, 1)]),
        ([0, 86_400_000, 0], "date64", [dt.date(1970, 1, 2)]),
        ([0, 1, 2], "duration[s]", [dt.timedelta(seconds=1), dt.timedelta(seconds=1.5)]),
    ],
)
def test_comparisons_are_exact_in_every_type(tmp_path, values, kind, literals):
    table = with_ids(v=pa.array(values, kind))
    path = stored(table, tmp_path)
    for literal in literals:
        for name, compare in COMPARISONS.items():
            expected = [i for i, v in enumerate(table["v"].to_pylist()) if compare(v, literal)]
            assert kept(path, [("v", name, literal)]) == expected, (name, literal)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (("n", "=", np.int8(1)), [1]),
        ([["n", ">", pa.scalar(0)]], [1, 2]),
        ([("n", "in", np.array([0, 2]))], [0, 2]),
        ([("n", "in", pa.array([0, 2]))], [0, 2]),
        ([("n", "in", {1})], [1]),
        ([("n", "not in", range(2))], [2]),
        ([("n", "in", [])], []),
        ([], [0, 1, 2]),
        (pc.scalar(False), []),
        ([("day", ">=", "2024-01-02")], [1, 2]),
        ([("day", ">=", NOON)], [2]),
        ([("day", "in", [NOON, np.datetime64("2024-01-01")])], [0]),
        ([("price", "==", 0.1)], [0]),
        ([("user.age", "!=", 30)], [2]),
        (field("user", "age") >= 0, [0, 2]),
        (pc.list_value_length(field("items")) > 0, [0, 2]),
        (field("it's\nodd.") == 1, [1]),
        ([("nothing", "!=", 1)], []),
        ([[("n", "==", n)] for n in range(2, 1500)], [2]),
        (reduce(operator.or_, [field("n") == n for n in range(2, 600)]), [2]),
    ],
    ids=lambda _: "",
)
def test_ways_to_write_a_filter(tmp_path, filters, expected):
    table = with_ids(
        n=[0, 1, 2],
        day=[dt.date(2024, 1, day) for day in (1, 2, 3)],
        price=[Decimal("0.10"), Decimal(1), None],
        user=[{"age": 30}, None, {"age": 0}],
        items=[[1], None, [2, 3]],
        nothing=[None] * 3,
        **{"it's\nodd.": [0, 1, 0]},
    )
    assert kept(table, filters) == kept(stored(table, tmp_path), filters) == expected


@pytest.mark.parametrize("filters", [[("id", ">", 14)], field("id") > 14, ~(field("id") <= 14)])
def test_counting_reads_only_the_filters_columns_where_statistics_cannot_tell(
    tmp_path, scans, filters
):
    folder = write_layout(tmp_path, [[10] * 4])
    dataset = Dataset(folder, columns="half", filters=filters, decoder="arrow")
    assert (dataset.num_rows, scans) == (25, [(1, ["id"], 10)])
    assert read_columns(Loader(dataset, 8, device="cpu")) == {
        "half": [i / 2 for i in range(15, 40)]
    }
    assert {index for index, *_ in scans} == {1, 2, 3}


def test_files_without_statistics_are_counted_by_reading(tmp_path, scans):
    write_layout(tmp_path, [[10] * 3], write_statistics=False)
    assert Dataset(tmp_path, filters=[("id", ">", 14)]).num_rows == 15
    assert len(scans) == 3


def test_hive_keys_prune_whole_files(tmp_path, scans):
    for number, day in enumerate(["2024-01-01", "2024-01-02", "__HIVE_DEFAULT_PARTITION__"]):
        (tmp_path / f"day={day}").mkdir()
        stored(numbered_table(4, 4 * number), tmp_path / f"day={day}", rows=4)
    dataset = Dataset(tmp_path, filters=[("day", "!=", "2024-01-01")], device="cpu")
    assert (dataset.num_rows, scans) == (4, [])
    assert flat(batch_ids(Loader(dataset, 3))) == [4, 5, 6, 7]
    assert kept(tmp_path, [("day", "is", None)]) == [8, 9, 10, 11]


def test_a_column_that_some_files_lack_is_null_there(tmp_path):
    pq.write_table(pa.table({"id": [0]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"id": [1], "n": [5]}), tmp_path / "b.parquet")
    assert kept(tmp_path, [("n", "!=", 0)]) == [1]


def test_a_giant_row_group_is_read_in_batches_however_few_rows_pass(tmp_path, scans, monkeypatch):
    monkeypatch.setattr(counting, "_BATCH_VALUES", 1000)
    assert kept(write_layout(tmp_path, [[5000]]), [("id", "in", [3, 4998])]) == [3, 4998]
    assert [rows for *_, rows in scans] == [1000] * 10


@pytest.mark.parametrize("in_memory", [False, True])
def test_nulls_in_rows_that_are_left_out_are_no_error(target, tmp_path, in_memory):
    table = with_ids(label=[1, None, 0, 1], tags=[[1], [None], [], [2]])
    source = table if in_memory else stored(table, tmp_path)
    dataset = target.dataset(source, filters=[("label", "is not", None)])
    expected = {"label": [1, 0, 1], "tags": [[1], [], [2]], "id": [0, 2, 3]}
    assert read_columns(Loader(dataset, 2)) == expected
    with pytest.raises(DataError, match="nulls in 'label'"):
        list(Loader(target.dataset(source, filters=[("id", "<", 3)], columns="label"), 2))


@pytest.mark.parametrize("in_memory", [False, True])
def test_checkpoints_follow_the_rows_that_are_kept(tmp_path, in_memory):
    # In memory, these two rows lie between the stretches that a fingerprint samples.
    table = pa.table({"id": np.arange(200_000)})
    source = table if in_memory else stored(table, tmp_path, rows=50_000)

    def loader(filters):
        return Loader(Dataset(source, filters=filters), 50_000, shuffle=True, device="cpu")

    first = loader([("id", "!=", 2000)])
    batches = iter(first)
    next(batches)
    same_rows = loader((field("id") * 2 < 4000) | (field("id") > 2000))
    same_rows.load_state_dict(first.state_dict())
    assert read_columns(same_rows) == read_columns(batches)
    with pytest.raises(CheckpointError):
        loader([("id", "!=", 2001)]).load_state_dict(first.state_dict())


def test_the_fingerprint_does_not_depend_on_how_rows_were_counted(tmp_path, monkeypatch):
    write_layout(tmp_path, [[30, 30, 30]])
    pruned = Dataset(tmp_path, filters=field("id") > 40)._data.source.fingerprint()
    monkeypatch.setattr(counting, "_BATCH_VALUES", 7)
    assert Dataset(tmp_path, filters=field("id") + 1 > 41)._data.source.fingerprint() == pruned


def test_a_filtered_dataset_pickles(tmp_path):
    dataset = Dataset(write_layout(tmp_path, [[9]]), filters=[("id", "in", [2, 5])], device="cpu")
    assert batch_ids(Loader(pickle.loads(pickle.dumps(dataset)), 4)) == [[2, 5]]


def test_types_that_arrow_cannot_pick_rows_from():
    table = with_ids(
        runs=pc.run_end_encode(pa.array([7, 7, 8])), s=pa.array([*"abc"], "string_view")
    )
    (frame,) = Dataset(table, filters=[("runs", "<", 8), ("s", ">", "a")], device="cpu").to_iter()
    assert frame.to_dict("list") == {"runs": [7], "s": ["b"], "id": [1]}


@pytest.mark.parametrize(
    ("filters", "error", "message"),
    [
        ("id > 3", TypeError, "list of tuples"),
        ({"id": 3}, TypeError, "list of tuples"),
        ([("id", 3)], TypeError, r"\(column, operator, value\)"),
        ([("id", ">", 3), [("id", "<", 5)]], TypeError, r"\(column, operator, value\)"),
        ([[("id", ">", 3)], []], TypeError, r"\(column, operator, value\)"),
        ([("id", "=>", 3)], ValueError, "operator '=>'. Choose from"),
        ([("id", "in", 3)], TypeError, "take a list"),
        ([("name", "in", "ab")], TypeError, "take a list"),
        ([("id", "==", [3])], TypeError, "take one value"),
        ([("id", "is", 3)], ValueError, "takes None"),
        ([("id", "!=", None)], ValueError, "'is', None"),
        ([("id", "in", [1, NAN])], ValueError, "null or NaN"),
        ([("id", "==", pd.NA)], ValueError, "null or NaN"),
        ([("nme", "==", 1)], DataError, "filters names 'nme'.*Did you mean 'name'"),
        (field("nme") == 1, DataError, "filters names 'nme'.*Did you mean 'name'"),
        ([("id", "==", "3")], DataError, "'id', which holds int64, with '3'"),
        ([("name", ">", 3)], DataError, "'name', which holds string, with 3"),
        ([("at", ">", "01/02/2024")], DataError, "not written like 2024-12-31"),
        ([("at", ">", "2024-01-01T00:00Z")], DataError, "time zone"),
        ([("at", ">", 5)], DataError, "not a date"),
        ([("items", "==", 1)], DataError, "holds lists"),
        (field("id") == "3", DataError, r"cannot be applied.*\(int64, string\)"),
        (field("id") + 1, DataError, "gives int64 for each row"),
        (field(0) > 1, ValueError, "by their names"),
        (field("id") / field("id") > 0, DataError, "applied to (the frame|row group 0).*by zero"),
    ],
    ids=lambda _: "",
)
def test_bad_filters_are_explained(tmp_path, filters, error, message):
    table = with_ids(name=["a"], at=[NOON], items=[[1]])
    for source in table, stored(table, tmp_path):
        with pytest.raises(error, match=message):
            Dataset(source, columns="id", filters=filters)


@pytest.mark.parametrize("unit", ["us", "ns"])
@pytest.mark.parametrize("members", [[0], [1], [0, 1]])
def test_the_hour_that_daylight_saving_repeats(tmp_path, unit, members):
    # 01:45 and then 01:15 on New York's clocks.
    instants = [dt.datetime(2021, 11, 7, *time, tzinfo=dt.UTC) for time in [(5, 45), (6, 15)]]
    times = pa.array(instants, pa.timestamp(unit, "America/New_York"))
    path, chosen = stored(with_ids(t=times), tmp_path, rows=1), times.take(members)
    for values in chosen.to_pylist(), [instants[i] for i in members]:
        assert kept(path, [("t", "in", values)]) == members
        assert kept(path, [("t", "not in", values)]) == sorted({0, 1} - set(members))
    assert kept(path, field("t").isin(chosen)) == members
    assert kept(path, [("t", "==", chosen[0].as_py())]) == members[:1]


@pytest.mark.parametrize(
    ("values", "members"),
    [([True, False], [2]), ([1, None, 2], pa.array([1, None]).dictionary_encode())],
)
def test_a_set_of_another_type_means_what_it_does_in_memory(tmp_path, values, members):
    table, filters = with_ids(v=values), field("v").isin(members)
    assert kept(stored(table, tmp_path, rows=1), filters) == table.filter(filters)["id"].to_pylist()


def with_old_footer(path, *edits):
    """As old writers leave it: with no column orders."""
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = data[start:-8]
    orders = footer.rindex(b"\x19\x2c\x1c\0\0")
    footer = footer[:orders] + b"\0"
    for pattern, replacement in edits:
        footer, count = re.subn(pattern, replacement, footer, count=1, flags=re.DOTALL)
        assert count
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    return path


def test_bounds_from_comparing_signed_bytes_are_not_believed(tmp_path):
    path = stored(with_ids(s=["aé", "ab", "b"]), tmp_path, rows=3)
    modern, signed = b"\x36\0\\(\x01b\x18\x02ab\x11?\x11?", "\x18\x01b\x18\x03aé\x16\0".encode()
    assert kept(with_old_footer(path, (modern, signed)), [("s", "==", "ab")]) == [1]


def test_fastparquets_bounds_of_categories_are_not_believed(tmp_path):
    # It takes them from the order of the categories, which is 2, 1, 3 here.
    frame = pd.DataFrame({"c": pd.Categorical([1, 2, 3], [2, 1, 3]), "id": range(3)})
    path = stored(pa.Table.from_pandas(frame), tmp_path, rows=3)
    least = b"\x18\x08\x01" + bytes(7), b"\x18\x08\x02" + bytes(7)
    with_old_footer(path, least, (b"parquet-cpp-arrow", b"fastparquet-pytho"))
    assert pq.read_metadata(path).row_group(0).column(0).statistics.min == 2
    assert kept(path, [("c", "==", 1)]) == [0]
