"""The page decoder hashes strings where they lie in a page."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import DataError, Hash
from tests.fitting.definitions import hashed
from tests.io.test_page_decoder import load


@pytest.mark.parametrize("use_dictionary", [False, True])
@pytest.mark.parametrize(
    ("buckets", "dtype"),
    [
        (2, "int64"),
        (128, "int8"),
        (1000, "int16"),
        (1000, "float32"),
        (2**31, "int32"),
        *((2**32 + more, "int64") for more in (-1, 0, 1, 2**62)),
    ],
)
def test_stored_strings_hash_as_defined(tmp_path, monkeypatch, buckets, dtype, use_dictionary):
    rng = np.random.default_rng(0)
    keys = [rng.bytes(4).hex().encode() for _ in range(600)] + [rng.bytes(n) for n in range(40)]
    keys += [b"12345678", b"01234567", b"-1234567", b"7", bytes(8), bytes(7) + b"a", None]
    keys = [keys[i] for i in rng.permutation(len(keys))]
    pq.write_table(pa.table({"x": keys}), tmp_path / "a.parquet", use_dictionary=use_dictionary)
    options = {"encode": {"x": Hash(buckets)}, "dtypes": {"x": dtype}}
    if dtype != "float32":  # only a null is left to the encoder
        monkeypatch.delattr(Hash, "_encode")
    (batch,) = load(tmp_path, "pages", **options)
    assert np.frombuffer(batch["x"][2], dtype).tolist() == [hashed(key, buckets) for key in keys]


def test_hashes_are_not_cut_to_a_type_that_is_too_narrow(tmp_path):
    pq.write_table(pa.table({"x": [f"key {i}" for i in range(2000)]}), tmp_path / "a.parquet")
    with pytest.raises(DataError, match="128, which int8 cannot hold"):
        load(tmp_path, "pages", encode={"x": Hash(129)}, dtypes={"x": "int8"})
