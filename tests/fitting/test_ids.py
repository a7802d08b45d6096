"""An id does not depend on the type that a value was read as."""

import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from merlin_lite import Dataset, EmbeddingOperator, Hash, Loader, Vocabulary
from tests.fitting.definitions import hashed, looked_up
from tests.support import read_columns

EDGES = [0, 1, -1, 19119, 12345678, 2**63 - 1, -(2**63), 2**63, 2**64 - 1]
NEAR_MISSES = [
    "",
    "-",
    "-0",
    "00",
    "007",
    "+7",
    " 7",
    "7 ",
    "7.0",
    "1e3",
    "\u0667",
    "1234567a",
    "7\0",
]
BEYOND = [str(n) for n in (-(2**63) - 1, 2**64, 2**64 + 5, 10**20 - 1, 10**20, -(10**19))]
TEXTS = [*map(str, EDGES), *NEAR_MISSES, *BEYOND, "12345678a", None]
COLUMNS = [
    pa.array(TEXTS),
    pa.array(TEXTS, pa.large_binary()),
    pa.array(TEXTS).dictionary_encode(),
    pa.array([n for n in EDGES if n < 2**63] + [None]),
    pa.array([n for n in EDGES if n >= 0] + [None], pa.uint64()),
    pa.array([-1, 0, None, 7], pa.int8())[1:],
    pa.array([datetime.date(2024, 1, 31), None]),
]


def ids(source, encoder, **options):
    dataset = Dataset(source, encode={"a": encoder}, columns="a", **options)
    return read_columns(Loader(dataset, 100, device="cpu"))["a"]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_every_type_of_column_under_every_encoder(column):
    values = column.to_pylist()
    for buckets in 1000, 2**32, 2**32 + 1, 2**40:
        assert ids({"a": column}, Hash(buckets)) == [hashed(value, buckets) for value in values]
    for known in [-1, 7, 0, -(2**63)], [2**64 - 1, 7], ["007", "7", "-1", "2024-01-31", ""]:
        for unknown in 0, 1, 5:
            found = ids({"a": column}, Vocabulary(known, unknown_ids=unknown))
            assert found == looked_up(values, known, unknown)


@given(st.lists(st.text("-0123456789a", max_size=22) | st.integers().map(str), min_size=1))
def test_any_text(texts):
    assert ids({"a": texts}, Hash(2**32)) == [hashed(text, 2**32) for text in texts]


def test_integers_and_other_strings_keep_the_ids_of_the_last_release():
    assert ids({"a": [19119]}, Hash(100_000)) == ids({"a": ["19119"]}, Hash(100_000)) == [11864]
    assert ids({"a": ["hello"]}, Hash(2**40)) == [1 + 0x248BFA47]


@pytest.mark.parametrize(
    "encoder", [Hash(100_000), Vocabulary(["x", "19119"]), Vocabulary([19119])]
)
def test_csv_folder_keys_and_parquet_agree(tmp_path, encoder):
    found = set()
    for other in "77005", "T8H1N":
        (csv := tmp_path / f"{other}.csv").write_text(f"a,b\n19119,0\n{other},1\n")
        Dataset(csv).to_parquet(tmp_path / other / "plain")
        for key in "19119", other:
            Dataset({"b": [0]}).to_parquet(tmp_path / other / "keyed" / f"a={key}")
        for source in csv, tmp_path / other / "plain", tmp_path / other / "keyed":
            found.add(ids(source, encoder)[0])
    assert len(found) == 1
    assert found != {0}


def test_a_vocabulary_does_not_follow_its_array():
    values = np.array([5, 6])
    vocabulary = Vocabulary(values)
    values[:] = 0
    assert ids({"a": [6, 0]}, vocabulary) == [2, 0]


def test_a_table_with_a_row_for_each_value_passes_over_the_unknown_ids():
    dataset = Dataset({"a": ["y", "x"]}, encode={"a": Vocabulary(["x", "y"], unknown_ids=2)})
    table = EmbeddingOperator([[10.0], [20.0]], lookup_key="a", embedding_name="e")
    assert read_columns(Loader(dataset, 2, transforms=[table]))["e"] == [[20], [10]]
