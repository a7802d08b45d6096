"""CSV as people, spreadsheets and other programs write it."""

import csv
import datetime as dt
import gzip
import io

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from merlin_lite import DataError, Dataset, Hash, Loader
from merlin_lite._sources.text import content
from tests.support import read_columns


def stored(path, **options):
    """The values as they are read, before they become tensors."""
    source = Dataset(path, **options)._data.source
    tables = [
        table
        for piece in range(len(source.piece_rows))
        for table in source.scan(piece, source.schema.names, 1000)
    ]
    return pa.concat_tables([source.schema.empty_table(), *tables])


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return stored(tmp_path / name, **options).to_pydict()

    return read


CLEAN = 'id,price,name\n1,1.5,Zoë\n2,-2,"b, c"\n3,,d\n'
VALUES = {"id": [1, 2, 3], "price": [1.5, -2.0, None], "name": ["Zoë", "b, c", "d"]}
SEMICOLONS = "id;price;name\n1;1.5;Zoë\n2;-2;b, c\n3;;d\n"
SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bars": SEMICOLONS.replace(";", "|"),
    "hint for Excel": "sep=~\n" + SEMICOLONS.replace(";", "~"),
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in members": gzip.compress(CLEAN[:9].encode()) + gzip.compress(CLEAN[9:].encode()),
    "gzipped UTF-16": gzip.compress(("\ufeff" + CLEAN).encode("utf-16-be")),
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n2", "\n\n  \n,,\n2") + ",,\n\n",
    "padding": ' id , price , name\n1, 1.5,\tZoë \n2, -2, "b, c" \n3, , d\n',
    "all quoted": '"id","price","name"\n"1","1.5","Zoë"\n"2","-2","b, c"\n"3","","d"\n',
    "title": "Sales, by item\n\n" + CLEAN,
    "title in cells": "Sales,,\nExported,2024-01-01,\n,,\n" + CLEAN,
    "groups above the header": "Details,Values,\n" + CLEAN,
    "title and semicolons": "Sales\n" + SEMICOLONS,
    "empty last column": CLEAN.replace("\n", ",\n"),
    "separator after each row": CLEAN.replace("\n", ",\n").replace("name,", "name"),
    "pandas index": pd.DataFrame(VALUES).to_csv(),
    "null words": CLEAN.replace("3,,", "3,#N/A,"),
}


@pytest.mark.parametrize("form", SAVED)
def test_each_way_of_saving_gives_the_same_values(read, form):
    assert read(SAVED[form]) == VALUES


UTC = dt.UTC
DAY = dt.date(2024, 2, 1)


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "", "NA", "+3", "-4"], pa.int64(), [1, None, None, 3, -4]),
        ([str(-(2**63)), str(2**63 - 1)], pa.int64(), [-(2**63), 2**63 - 1]),
        (["0", str(2**63), str(2**64 - 1)], pa.uint64(), [0, 2**63, 2**64 - 1]),
        (["1", ".5", "2.", "+1E-2", "-inf"], pa.float64(), [1, 0.5, 2, 0.01, -float("inf")]),
        ([str(2**53), "0.5"], pa.float64(), [2**53, 0.5]),
        (["true", "False", "TRUE", ""], pa.bool_(), [True, False, True, None]),
        (["2024-02-01"], pa.date32(), [DAY]),
        (
            ["2024-02-01", "2024-02-01 03:04:05.25"],
            pa.timestamp("us"),
            [dt.datetime(2024, 2, 1), dt.datetime(2024, 2, 1, 3, 4, 5, 250_000)],
        ),
        (
            ["2024-02-01T03:00+01:00"],
            pa.timestamp("us", "UTC"),
            [dt.datetime(2024, 2, 1, 2, tzinfo=UTC)],
        ),
        (["1970-01-01 00:00:00.000000007"], pa.timestamp("ns"), [pd.Timestamp(7)]),
        (["NA", "DE", ""], pa.string(), ["NA", "DE", None]),
        (["1e500000", "0x10", "12"], pa.string(), ["1e500000", "0x10", "12"]),
        (["10.0.0.1", '5" disk'], pa.string(), ["10.0.0.1", '5" disk']),
        (["", "NA"], pa.null(), [None, None]),
    ],
)
def test_types(tmp_path, cells, kind, values):
    (tmp_path / "a.csv").write_text("k,x\n" + "".join(f"0,{cell}\n" for cell in cells))
    column = stored(tmp_path / "a.csv")["x"]
    assert (column.type, column.to_pylist()) == (kind, values)


def test_types_come_from_the_whole_of_all_files(tmp_path, monkeypatch):
    monkeypatch.setattr(content, "PIECE_BYTES", 256)
    rows = "".join(f"{i},{i},{i}\n" for i in range(100))
    (tmp_path / "1.csv").write_text(f"late,id,gaps\n{rows}0.1,1,\n")
    (tmp_path / "2.csv").write_text(f"id,late,extra\n{2**64 - 1},7,1\n")
    found = next(iter(Loader(Dataset(tmp_path, fill_null=-1, device="cpu"), 102)))[0]
    assert found["late"].tolist() == [*range(100), 0.1, 7]
    assert found["id"].tolist() == [*range(100), 1, 2**64 - 1]
    assert found["gaps"].tolist() == [*range(100), -1, -1]
    assert not found["gaps"].is_floating_point()
    with pytest.raises(DataError, match="nulls in 'gaps', 'extra'"):
        Loader(Dataset(tmp_path), 1)


def typed(kind):
    return {"column_types": {"x": kind}}


# The text, what the error says, the options that it names, and what `x` then is.
AMBIGUOUS = [
    ("1,2\n3,4\n", "looks like data.*2 columns with names=", {"names": ["k", "x"]}, [2, 4]),
    ("x,2024\n3,4\n", "skiprows=, which is 0", {"skiprows": 0}, [3]),
    ("Title\nk,x\na,b\nc,d\n", "where the table starts.*skiprows=", {"skiprows": 1}, ["b", "d"]),
    (
        "k,,c\no,,a\nr,,b\nb,x,c\nk,1,d\n",
        "where the table starts.*names=",
        {"names": [*"kxc"], "skiprows": 1},
        [None, None, *"x1"],
    ),
    (
        "k,x,\no,a,\nb,b,x\nk,c,1\n",
        "where the table starts",
        {"names": [*"kxc"], "skiprows": 1},
        [*"abc"],
    ),
    (
        "k,\no,\nb,x\nk,1\n",
        "where the table starts",
        {"names": [*"kx"], "skiprows": 1},
        [None, *"x1"],
    ),
    ("oslo,a\nrome,b\nbern,a\n", "looks like data.*names=", {"names": ["k", "x"]}, [*"aba"]),
    ("x,y;z\n1,2;3\n", "by ',' or by ';'.*sep=", {"sep": ",", "columns": "x"}, [1]),
    (
        "k,x\n1,2\n3\n",
        "line 3 of .*a.csv.*pad_short_rows=True",
        {"pad_short_rows": True},
        [2, None],
    ),
    ("x\n1\n\n2\n", "blank line 3.*skip_blank_lines", {"skip_blank_lines": False}, [1, None, 2]),
    ("x\n1\n\n2\n", "skip_blank_lines", {"skip_blank_lines": True}, [1, 2]),
    ('k\tx\n1\t"a" b\n', "line 2.*quotechar=None", {"quotechar": None}, ['"a" b']),
    ('k,x\n1,"a\n2,b\n', "line 2.*never closed", {"quotechar": None}, ['"a', "b"]),
    ('k,x\n1,"a \\"b\\""\n', "escapechar=", {"escapechar": "\\"}, ['a "b"']),
    ("k,x\n1,a\n2,é\n".encode("cp1252"), "line 3.*encoding=", {"encoding": "cp1252"}, ["a", "é"]),
    ("k,x\n1,a\n".encode("utf-16-le"), "encoding=", {"encoding": "utf-16-le"}, ["a"]),
    ("k;x\n1;12,5\n", "'12,5' on line 2.*decimal=", {"decimal": ","}, [12.5]),
    ('k,x\n1,"1,234"\n2,5\n', "thousands=", {"thousands": ","}, [1234, 5]),
    ("k;x\n1;1\u00a0234,5\n", "thousands=", {"thousands": " ", "decimal": ","}, [1234.5]),
    ("k;x\n1;1.200\n", "decimals or thousands", {"decimal": "."}, [1.2]),
    ("k;x\n1;1.200\n", "decimals or thousands", {"decimal": ",", "thousands": "."}, [1200]),
    ("k,x\n1,01/02/2024\n", "date_format=", {"date_format": {"x": "%d/%m/%Y"}}, [DAY]),
    ("k,x\n1,007\n2,12\n", "leading zeros", typed("string"), ["007", "12"]),
    ("k,x\n1,007\n2,+12.0\n", '"int64" for numbers', typed("int64"), [7, 12]),
    ("k,x\n1,1\n2,?\n3,3\n", r"'\?' on line 3.*na_values=", {"na_values": "?"}, [1, None, 3]),
    (f"k,x\n1,{2**53 + 1}\n2,0.5\n", "accept rounding", typed("float64"), [2**53, 0.5]),
    (f"k,x\n1,{2**63}\n2,-1\n", "'-1' on line 3", typed("string"), [str(2**63), "-1"]),
    (f"k,x\n1,{2**64}\n", "no type holds", typed("string"), [str(2**64)]),
    ("k,k\n1,2\n", "two columns named 'k'", {"names": ["k", "x"], "skiprows": 1}, [2]),
    ("k,\n1,\n1,\n1,2\n1,\n1,\n1,\n1,\n1,\n", "column 2 no name", None, None),
    ("k,x\n1,2\n3,a,b\n", "line 3.*3 fields.*in quotes", None, None),
    ("k,x\n1,2024-02-01\n2,2024-02-02\n3,2024-02-30\n", "'2024-02-30' on line 4", None, None),
    ("k,x\n1,2024-02-01 03:00\n2,2024-02-01 03:00Z\n", "no type holds", None, None),
    ('k,x\n"a\nb",1\n"c",2\nd,oops\n', "'oops' on line 5", None, None),
    ("\n \n", "is empty", None, None),
]


@pytest.mark.parametrize(("text", "message", "options", "values"), AMBIGUOUS)
def test_doubt_is_an_error_that_names_what_settles_it(read, text, message, options, values):
    with pytest.raises(DataError, match=message):
        read(text)
    if options:
        assert read(text, **options)["x"] == values


def test_doubts_are_reported_together_and_only_for_wanted_columns(read):
    text = "a,b,c\n007,01/02/2024,1\n"
    with pytest.raises(DataError, match=r"Column 'a'.*\nColumn 'b'"):
        read(text)
    assert read(text, columns="c") == {"c": [1]}


@pytest.mark.parametrize("text", ["Sales,\nx,k\n1,a\n", "Sales,\n,\nk,x\na,1\n"])
def test_a_title_above_two_columns_is_not_taken_for_a_header(read, text):
    assert read(text) == {"k": ["a"], "x": [1]}


def test_names_and_headers(read):
    assert read("1::a\n2::b\n", "a.dat", sep="::", names=["k", "x"])["x"] == ["a", "b"]
    assert read("k,x\n1,2\n", names=["k", "x"]) == {"k": [1], "x": [2]}
    assert read("a,b\n", "a.tsv", names="x") == {"x": ["a,b"]}
    assert read("k,x\n") == {"k": [], "x": []}
    with pytest.raises(DataError, match="skiprows=1 to replace it"):
        read("a,b\n1,2\n", names=["k", "x"])
    with pytest.raises(DataError, match="3 fields, but names= lists 2"):
        read("1,2,3\n", names=["k", "x"])


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("1.5", typed("int64"), "'1.5' on line 2.*column_types="),
        ("31/02/2024", {"date_format": {"x": "%d/%m/%Y"}}, "'31/02/2024' on line 2.*date_format="),
        ("1.200", {"decimal": ","}, "'1.200' on line 2.*thousands="),
        ("12,5", {"thousands": ","}, "'12,5' on line 2"),
        ("1", {"column_types": {"xx": "int64"}}, "column_types names 'xx'"),
    ],
)
def test_an_option_never_bends_a_value_that_does_not_fit_it(read, cell, options, message):
    with pytest.raises(DataError, match=message):
        read(f"k;x\n1;{cell}\n", **options)


@given(
    st.lists(st.lists(st.text('ab ,"\n\r\té'), min_size=2, max_size=2), min_size=1, max_size=12),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 40),
)
def test_rows_survive_any_cut_into_pieces(tmp_path_factory, rows, line_end, piece_bytes):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator=line_end).writerows(["xy", *rows])
    path = tmp_path_factory.mktemp("cuts") / "a.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(content, "PIECE_BYTES", piece_bytes)
        found = stored(path).to_pylist()
    assert [[row["x"] or "", row["y"] or ""] for row in found] == rows


def test_movielens(shared_data):
    folder = shared_data / "movielens"
    for name in ("ratings.csv", "movies.csv"):
        with open(folder / name, newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        table = stored(folder / name)
        assert table.column_names == header
        for column, cells in zip(table.columns, zip(*rows, strict=True), strict=True):
            convert = {"int64": int, "double": float, "string": str.strip}[str(column.type)]
            found = column.to_pylist()
            assert list(map(convert, found)) == list(map(convert, cells))
    assert (len(table), table.schema.types) == (9742, [pa.int64(), pa.string(), pa.string()])


def test_criteo(target, shared_data):
    path = shared_data / "criteo" / "train.txt"
    counts, hashes = [f"I{i}" for i in range(13)], [f"C{i}" for i in range(26)]
    names = ["label", *counts, *hashes]
    with pytest.raises(DataError, match=r"40 columns with names=.*pad_short_rows=True"):
        target.dataset(path)
    with pytest.raises(DataError, match="lost their trailing tabs, pad_short_rows=True"):
        target.dataset(path, names=names)

    conversions = {"encode": dict.fromkeys(hashes, Hash(1000)), "fill_null": 0}
    dataset = target.dataset(path, names=names, pad_short_rows=True, **conversions)
    rows = [(line.split("\t") + [""] * 3)[:40] for line in path.read_text().splitlines()]
    expected = {
        name: [(cell if name in hashes else int(cell)) if cell else None for cell in cells]
        for name, cells in zip(names, zip(*rows, strict=True), strict=True)
    }
    reference = Dataset(pa.table(expected), device="cpu", **conversions)
    assert read_columns(Loader(dataset, 300)) == read_columns(Loader(reference, 300))
