"""Files as the field's data sets and tools leave them."""

import datetime as dt
import json

import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest

from merlin_lite import DataError, Dataset, Hash, Loader, Vocabulary
from tests.io.test_folders import write
from tests.io.test_text_csv import stored
from tests.support import read_columns


def load(source, **options):
    return read_columns(Loader(Dataset(source, device="cpu", **options), 64))


@pytest.fixture
def save(tmp_path):
    def save(text, name="a.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


def lines(*values):
    return "".join(json.dumps({"x": value}) + "\n" for value in values)


def test_hugging_face_says_which_files_are_data(tmp_path):
    datasets = pytest.importorskip("datasets")
    splits = {name: datasets.Dataset.from_dict({"x": [1, 2, 3]}) for name in ("train", "test")}
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    train = tmp_path / "train"
    splits["train"].save_to_disk(train, num_shards=2)  # the single shard stays behind
    datasets.load_from_disk(train).map(lambda row: {"x": row["x"] * 10})
    assert len(list(train.glob("*.arrow"))) == 4
    assert load(train) == load(train / "*.arrow") == {"x": [1, 2, 3]}
    assert load(next(train.glob("cache*"))) == {"x": [10, 20, 30]}
    with pytest.raises(DataError, match=r"splits would be mixed.*test'.*train'"):
        Dataset(tmp_path)
    (train / "data-00001-of-00002.arrow").unlink()
    with pytest.raises(DataError, match=r"state\.json lists .*00001-of-00002"):
        Dataset(train)


def test_caches_count_as_such_only_in_a_folder_of_hugging_face(tmp_path, save):
    for x, name in enumerate(["cache-0123456789abcdef.arrow", "clicks-train.arrow"]):
        pyarrow.feather.write_feather(pa.table({"x": [x]}), tmp_path / name)
    save('{"step": 1}', "state.json")
    assert load(tmp_path) == {"x": [0, 1]}
    save("{}", "dataset_info.json")
    assert load(tmp_path) == {"x": [1]}


def test_a_streaming_job_says_which_parts_it_committed(tmp_path, save):
    parts = [f"day=1/part-00000-0000000{i}-aaaa-c000.snappy.parquet" for i in range(5)]
    write(tmp_path, {part: {"x": [i]} for i, part in enumerate([*parts, "day=1/z.parquet"])})
    (tmp_path / "_spark_metadata").mkdir()
    for batch, places in {"8": [4], "9.compact": [0, 1], "10": [3]}.items():
        entries = (json.dumps({"path": f"file:///old/{parts[i]}", "action": "add"}) for i in places)
        save("\n".join(["v1", *entries]), f"_spark_metadata/{batch}")
    with pytest.warns(UserWarning, match="00000002-aaaa.* is left out, as are 1 more"):
        assert load(tmp_path)["x"] == [0, 1, 3, 5]
    assert load(tmp_path / parts[2])["x"] == [2]
    save('v1\n{"path": "fi', "_spark_metadata/11")
    with pytest.raises(DataError, match="11, which tells which parts are data"):
        Dataset(tmp_path)


def test_databricks_marks_the_jobs_that_failed_or_were_overwritten(tmp_path, save):
    parts = [f"part-00000-tid-{job}-00000000-aaaa-1-c000.snappy.parquet" for job in range(4)]
    write(tmp_path, {part: {"x": [job]} for job, part in enumerate(parts)})
    for job in 1, 2, 3:  # the marks of job 0 have been vacuumed
        save("", f"_started_{job}")
    save(json.dumps({"added": [parts[1]], "removed": []}), "_committed_1")
    save(json.dumps({"added": [parts[3]], "removed": [parts[1]]}), "_committed_3")
    with pytest.warns(UserWarning, match="tid-1-.* is left out, as are 1 more"):
        assert load(tmp_path) == {"x": [0, 3]}


@pytest.mark.parametrize("encoder", [Hash(2**31), Vocabulary(["5", "19119", "02136", "T8H1N"])])
def test_an_id_does_not_depend_on_the_values_beside_it(tmp_path, save, encoder):
    def ids(source):
        return load(source, encode={"x": encoder})["x"]

    usual, padded, word = ids({"x": ["19119", "02136", "T8H1N"]})
    assert ids(save("x\n19119\n+19119\nNULL\n")) == [usual, usual, 0]
    assert ids(save("x\n19119\n+19119\nNULL\nT8H1N\n")) == [usual, usual, 0, word]
    assert ids(save("x\n19119\n02136\n")) == [usual, padded]
    assert ids(save(f"x\n19119\n{2**70}\n"))[0] == usual
    assert ids(save(lines(19119, "T8H1N", None, "02136"), "a.jsonl")) == [usual, word, 0, padded]
    copy = Dataset(save("x\n19119\n02136\n"), encode={"x": encoder}).to_parquet(tmp_path / "copy")
    assert read_columns(Loader(copy, 2, device="cpu")) == {"x": [usual, padded]}
    keys = write(tmp_path / "keys", {f"x={x}/a.parquet": {"k": [0]} for x in ("02136", "19119")})
    assert ids(keys) == [padded, usual]
    assert ids(keys / "x=1*") == [usual]


def test_an_encoded_folder_key_is_not_taken_for_a_float(tmp_path):
    write(tmp_path, {f"v={v}/a.parquet": {"k": [0]} for v in ("1.5", "2.0")})
    assert load(tmp_path, encode={"v": Vocabulary(["2.0", "1.5"])})["v"] == [2, 1]


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_dtypes_make_numbers_of_folder_keys(tmp_path, name):
    for month, at in ("01", "1970-01-01 00%3A00%3A07"), ("10", "1970-01-02"):
        (folder := tmp_path / f"month={month}/at={at}/word=a").mkdir(parents=True)
        frame = pl.DataFrame({"x": [0]})
        (frame.write_csv if name == "a.csv" else frame.write_parquet)(folder / name)
    options = {"columns": ["month", "at"], "dtypes": {"month": "int8", "at": "datetime64[s]"}}
    assert load(tmp_path, **options) == {"month": [1, 10], "at": [7, 86_400]}
    assert load(tmp_path, **options, filters=[("month", "<", 9)])["month"] == [1]
    with pytest.raises(DataError, match=r"folder key 'word'.*'a'.*encode="):
        Dataset(tmp_path, dtypes={"word": "int8"})


def test_dtypes_make_numbers_of_cells_with_leading_zeros(save):
    assert load(save("x\n09\n10\n"), dtypes={"x": "int8"}) == {"x": [9, 10]}


def test_movielens_double_colons(save):
    ratings = save("1::10::5::978300000\n1::11::3::978300001\n", "ratings.dat")
    assert load(ratings, names=[*"uirt"])["i"] == [10, 11]
    with pytest.raises(DataError, match="4 columns with names="):
        Dataset(ratings)
    movies = save("1::Toy Story (1995)::A|B\n2::Me, Too: II (1995)::C|D\n3::E::F\n", "movies.dat")
    found = stored(movies, names=[*"itg"], lists={"g": "|"})
    assert found["g"].to_pylist() == [["A", "B"], ["C", "D"], ["F"]]


def test_recbole_atomic_files(tmp_path, save):
    save("u:token\ti:token_seq\tw:float_seq\n1\t20 7\t0.5 1\n2\t3\t\n", "a.inter")
    save("u:token\tage:float\n1\t30\n", "a.user")
    expected = {"u:token": [1, 2], "i:token_seq": [[20, 7], [3]], "w:float_seq": [[0.5, 1], []]}
    assert load(tmp_path / "*.inter") == load(tmp_path / "a.inter") == expected
    with pytest.raises(DataError, match="unclear whether to read"):
        Dataset(tmp_path)


@pytest.mark.parametrize(
    ("text", "names", "sep"),
    [
        ("k x\n1 2\n3 4\n", None, r"\s+"),
        ('  k     x \n 1    "2"\n\n"3"    4', None, r"\s+"),
        ("1 2\n3 4\n", ["k", "x"], r"\s+"),
        ("u1 2\nu3 4\n", ["k", "x"], r"\s+"),
        ("a#2\nb#4\n", ["k", "x"], "#"),
        ("k:x\n1:2\n3:4\n", None, ":"),
    ],
)
def test_a_file_never_opens_as_one_column_for_want_of_its_separator(save, text, names, sep):
    for options in {}, {"sep": ","}, {"names": names, "pad_short_rows": True}:
        with pytest.raises(DataError, match="sep=") as error:
            Dataset(save(text), **options)
        assert sep in str(error.value).partition("sep=")[2][:7]
    assert load(save(text), sep=sep, names=names, columns="x") == {"x": [2, 4]}


def test_one_column_of_words(save):
    with pytest.raises(DataError, match="looks like data"):
        Dataset(save("u17\nu4\n"))
    assert Dataset(save("C1\n68fd1e64\nNew York\n")).num_rows == 2
    assert Dataset(save("the city\nNew York\n"), skiprows=0).num_rows == 1


def test_a_header_may_have_numbers_beside_two_words(save):
    assert load(save("click,buy,101,109_14\n0,0,1,1\n1,0,2,3\n"))["101"] == [1, 2]
    for first in "?,?,101", "?,5,101":
        with pytest.raises(DataError, match="looks like data"):
            Dataset(save(f"{first}\n0,0,1\n1,0,2\n"))


@pytest.mark.parametrize("sep", ["\t", "::"])
def test_stray_quotes_swallow_no_rows(save, sep):
    path = save('k,t,x\n1,"Big,1\n2,b,2\n3,LP 12",3\n4,d,4\n'.replace(",", sep))
    with pytest.raises(DataError, match=r"line 2.*joins 3 lines.*quotechar=None"):
        Dataset(path)
    assert load(path, columns="x", quotechar=None) == {"x": [1, 2, 3, 4]}
    assert load(path, columns="x", quotechar='"') == {"x": [3, 4]}
    assert Dataset(save('k,t,x\n1,"two\nlines",1\n'.replace(",", sep))).num_rows == 1
    with pytest.raises(DataError, match="quotechar=None"):
        Dataset(save('k,t,x\n1,"a,b"\n2,c,d\n3,e,f\n'.replace(",", sep)))


def test_zones_after_a_space(save):
    cells = ["2024-01-01 10:00:00 UTC", "2024-01-01 10:00:00.5 UTC", "2024-01-01 11:00:00 +0100"]
    ten = 1_704_103_200_000_000
    assert load(save("\n".join(["x", *cells])))["x"] == [ten, ten + 500_000, ten]
    path = save(lines(*cells[:2]), "a.jsonl")
    assert load(path, column_types={"x": "timestamp"})["x"] == [ten, ten + 500_000]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["[3, 0, 7]", "[]", "", "NULL", "[-1]"], [[3, 0, 7], [], None, None, [-1]]),
        (["[ 1.   2.5\n  nan]", "[1e-3,None]"], [[1, 2.5, None], [0.001, None]]),
        (["['a, b', 'c']", '["it\'s"]'], [["a, b", "c"], ["it's"]]),
        (["['a', None]", "['None', nan]"], [["a", None], ["None", None]]),
        (["[deleted]", "[1]", "hello"], ["[deleted]", "[1]", "hello"]),
    ],
)
def test_lists_in_brackets(save, cells, values):
    path = save("k,x\n" + "".join('0,"{}"\n'.format(cell.replace('"', '""')) for cell in cells))
    assert stored(path)["x"].to_pylist() == values
    assert stored(path, column_types={"x": "string"})["x"][0].as_py() == cells[0]


@pytest.mark.parametrize("sep", [" ", ",", "|", ";"])
def test_lists_without_brackets_need_their_separator(save, sep):
    path = save('k\tx\n1\t"3 0 7"\n2\t5\n3\t\n'.replace(" ", sep), "a.tsv")
    for options in {}, {"encode": {"x": Hash(9)}}:
        with pytest.raises(DataError, match=r"line 2 .*may be a list.*lists="):
            Dataset(path, **options)
    assert load(path, lists={"x": sep})["x"] == [[3, 0, 7], [5], []]
    encode = {"x": Vocabulary([7, 5])}
    assert load(path, lists={"x": sep}, encode=encode)["x"] == [[0, 0, 1], [2], []]


def test_a_separator_does_not_change_the_items_in_brackets(save):
    path = save("k\tx\n1\t['a', None, 'None']\n2\t'b',None\n", "a.tsv")
    found = stored(path, lists={"x": ","})["x"].to_pylist()
    assert found == [["a", None, "None"], ["'b'", "None"]]


def test_items_are_typed_like_cells(save):
    path = save("k,x\n1,1 2\n2,3 ? 4\n")
    with pytest.raises(DataError, match=r"'\?' on line 3.*na_values="):
        Dataset(path, lists={"x": " "})
    with pytest.raises(DataError, match=r"'\?' on line 3.*column_types="):
        Dataset(path, lists={"x": " "}, column_types={"x": "float64"})
    assert load(path, lists={"x": " "}, na_values="?", fill_null=0)["x"] == [[1, 2], [3, 0, 4]]
    with pytest.raises(DataError, match="lists names 'y'"):
        Dataset(path, lists={"x": " ", "y": " "}, na_values="?")


DAY = dt.date(2024, 2, 1)


@pytest.mark.parametrize(
    ("given", "options", "values"),
    [
        ([3.5, "\u2014", -999], {"na_values": ["\u2014", "-999"]}, [3.5, None, None]),
        ([[1, "?"], "?"], {"na_values": "?"}, [[1, None], None]),
        (["1,234", "5", 6], {"thousands": ","}, [1234, 5, 6]),
        (["1\u00a0234,5", 0.5], {"thousands": " ", "decimal": ","}, [1234.5, 0.5]),
        (["1,234", "a", "007"], {"thousands": ","}, ["1,234", "a", "007"]),
        ([1.50, "a", None], {"column_types": {"x": "string"}}, ["1.5", "a", None]),
        (["01/02/2024", None, "NA"], {"date_format": {"x": "%d/%m/%Y"}}, [DAY, None, None]),
        ([[{"d": 20240201}]], {"date_format": {"x.d": "%Y%m%d"}}, [[{"d": DAY}]]),
    ],
)
def test_options_apply_to_json_lines(save, given, options, values):
    path = save(lines(*given).replace("/", "\\/"), "a.jsonl")
    assert stored(path, **options)["x"].to_pylist() == values


def test_json_values_that_options_do_not_settle(save):
    with pytest.raises(DataError, match=r'"n/a" on line 2.*na_values='):
        Dataset(save(lines(1, "n/a", 2), "a.jsonl"), thousands=",")
    with pytest.raises(DataError, match=r"'31/02/2024' on line 2.*date_format="):
        Dataset(save(lines(None, "31/02/2024"), "a.jsonl"), date_format={"x": "%d/%m/%Y"})


def test_names_that_differ_only_in_case(tmp_path, save):
    files = {
        "a.parquet": {"k": [1], "s": [{"Price": 1}]},
        "b.parquet": {"k": [2], "s": [{"price": 2}]},
    }
    write(tmp_path / "structs", files)
    write(tmp_path / "keys", {"Price=1/a.parquet": {"k": [1]}, "price=2/a.parquet": {"k": [2]}})
    texts = [save("k,Price\n1,1\n", "a.csv"), save("k,price\n2,2\n", "b.csv")]
    for source in tmp_path / "structs", tmp_path / "keys", texts:
        with pytest.raises(DataError, match=r"Price' and .*price', names that differ only in case"):
            Dataset(source, fill_null=0)
        assert load(source, columns="k") == {"k": [1, 2]}


@pytest.mark.parametrize("writer", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_a_type_that_cannot_be_read_is_named_with_its_column(tmp_path, writer):
    frame = pl.DataFrame({"k": [1], "big": pl.Series([[1]], dtype=pl.List(pl.Int128)), "x": [2]})
    getattr(frame, writer)(tmp_path / "a")
    with pytest.raises(DataError, match=r"Column 'big' .* more than 64 bits") as error:
        Dataset(tmp_path / "a")
    assert "permissions" not in str(error.value)
