import datetime as dt
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from merlin_lite import DataError, Dataset, DeviceError, Loader, Vocabulary
from tests.simulator import simulate
from tests.support import batch_ids, flat, numbered_table, read_columns, run_python

BIG = 2**53 + 1
HUGE = 2**63 + 1


def load(source, **options):
    return read_columns(Loader(Dataset(source, device="cpu", **options), 2))


def first_batch(source, **options):
    return next(Loader(Dataset(source, device="cpu", **options), 100))[0]


def cells(*values):
    return pd.Series(np.fromiter(values, object, len(values)), dtype=object)


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    for name in "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY":
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    return pytest.importorskip("datasets")


class StreamOnly:
    def __init__(self, data):
        self.__arrow_c_stream__ = data.__arrow_c_stream__


class ArrayOnly:
    def __init__(self, data):
        self.__arrow_c_array__ = data.__arrow_c_array__


FORMS = {
    "pandas": lambda table: table.to_pandas().set_index(pd.Index(range(len(table), 0, -1))),
    "arrow-backed pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "batch": lambda table: table.to_batches()[0],
    "reader": lambda table: table.to_reader(3),
    "stream": StreamOnly,
    "array": lambda table: ArrayOnly(table.to_batches()[0]),
    "dict": lambda table: table.to_pydict(),
    "polars": lambda table: pytest.importorskip("polars").from_arrow(table),
    "lazy polars": lambda table: pytest.importorskip("polars").from_arrow(table).lazy(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_batches(target, form):
    def batches(source):
        return batch_ids(Loader(target.dataset(source, filters=[("id", "!=", 4)]), 4, True))

    table = numbered_table(11)
    assert batches(FORMS[form](table)) == batches(table)


@pytest.mark.parametrize("form", FORMS)
def test_columns_select_and_unknown_ones_are_named(form):
    assert list(load(FORMS[form](numbered_table(3)), columns=["items", "id"])) == ["items", "id"]
    with pytest.raises(DataError, match=r"columns names 'halt'.*Did you mean 'half'"):
        Dataset(FORMS[form](numbered_table(3)), columns=["id", "halt"])


@pytest.mark.parametrize(
    ("series", "dtype", "expected"),
    [
        (pd.Series([BIG, None], dtype="Int64"), torch.int64, [BIG, 0]),
        (pd.Series([HUGE, None], dtype="UInt64"), torch.uint64, [HUGE, 0]),
        (pd.Series([True, None], dtype="boolean"), torch.bool, [True, False]),
        (pd.Series([0.5, None], dtype="Float32"), torch.float32, [0.5, 0]),
        (pd.Series([0.5, np.nan]), torch.float64, [0.5, 0]),
        (pd.Series([BIG, None], dtype="int64[pyarrow]"), torch.int64, [BIG, 0]),
        (pd.Series([30, None, 10], dtype="Int16").astype("category"), torch.int16, [30, 0, 10]),
        (pd.Series([0, 5], dtype=pd.SparseDtype("int32")), torch.int32, [0, 5]),
        (pd.Series(np.uint64([HUGE, 1])), torch.uint64, [HUGE, 1]),
        (pd.Series(np.array([1, 2], "M8[ms]")), torch.int64, [1, 2]),
        (cells(HUGE, None, 1), torch.uint64, [HUGE, 0, 1]),
        (cells(BIG, np.nan, pd.NA), torch.int64, [BIG, 0, 0]),
        (cells(pd.Timestamp(1), pd.NaT), torch.int64, [1, 0]),
        (cells(Decimal("0.5"), None), torch.float64, [0.5, 0]),
        (cells([BIG, None], None, []), torch.int64, [[BIG, 0], [], []]),
        (cells([HUGE], [1, None]), torch.uint64, [[HUGE], [1, 0]]),
        (cells((1, 2), [3]), torch.int64, [[1, 2], [3]]),
        (cells([[1], []], [[2, 3]]), torch.int64, [[[1], []], [[2, 3]]]),
        (cells(np.int32([1, 2]), np.nan, np.int32([3])), torch.int32, [[1, 2], [], [3]]),
        (cells(np.array([]), np.array([BIG])), torch.int64, [[], [BIG]]),
        (cells(np.array([BIG, None]), np.array([1])), torch.int64, [[BIG, 0], [1]]),
        (cells(np.ma.array([1, 2], mask=[0, 1])), torch.int64, [[1, 0]]),
        (cells(np.eye(2), np.ones((1, 2))), torch.float64, [[[1, 0], [0, 1]], [[1, 1]]]),
        (cells(torch.ones(2), torch.zeros(1)), torch.float32, [[1, 1], [0]]),
        (cells(torch.tensor(3), None, torch.tensor(4)), torch.int64, [3, 0, 4]),
    ],
    ids=lambda _: "",
)
def test_pandas_values_arrive_unchanged(series, dtype, expected):
    frame = pd.DataFrame({"v": series})
    assert load(frame, fill_null=0) == {"v": expected}
    assert next(iter(first_batch(frame, fill_null=0).values())).dtype == dtype


@pytest.mark.parametrize("dtype", ["category", "string", "string[pyarrow]", object])
def test_pandas_strings_are_encoded_by_value(dtype):
    frame = pd.DataFrame({"s": pd.Series(["b", None, "a"], dtype=dtype)})
    assert load(frame, encode={"s": Vocabulary(["b", "a"])}) == {"s": [1, 0, 2]}


@pytest.mark.parametrize("series", [pd.Series([1, None], dtype="Int8"), cells([1, None], [2])])
def test_integers_with_nulls_never_become_floats(series):
    with pytest.raises(DataError, match=r"nulls in 'v'.*fill_null"):
        load(pd.DataFrame({"v": series}))


def test_labels_become_text():
    frame = pd.DataFrame([[1, 2, 3]], columns=[0, 1.5, ("a", "b")])
    assert load(frame) == {"0": [1], "1.5": [2], "('a', 'b')": [3]}
    assert load(frame, columns="0", dtypes={0: "float32"}) == {"0": [1.0]}
    with pytest.raises(DataError, match="two columns named '1'"):
        Dataset(pd.DataFrame([[1, 2]], columns=[1, "1"]))


@pytest.mark.parametrize(
    "series",
    [
        cells(1, "a"),
        cells(HUGE, -1),
        cells(2**64, 1),
        cells(BIG, 0.5),
        cells(object(), None),
        cells(np.array([BIG]), np.array([0.5])),
        cells(np.uint64([1]), np.int64([1])),
        cells(np.ones((1, 2)), np.ones((1, 3))),
        cells(dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 5)),
        pd.Series([1j, 2j]),
    ],
    ids=lambda _: "",
)
def test_a_column_without_a_type_matters_only_if_it_is_loaded(series):
    frame = pd.DataFrame({"id": [0, 1], "odd": series})
    with pytest.raises(DataError, match=r"(?s)Column 'odd'.*columns="):
        Dataset(frame)
    assert load(frame, columns="id") == {"id": [0, 1]}


def test_a_dict_takes_arrays_of_any_kind():
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    batch = first_batch(
        {
            "images": images,
            "turned": images.transpose(0, 2, 1),
            "swapped": np.array([1, 2], ">i4"),
            "masked": np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]]),
            "tensor": torch.ones(2, 3, requires_grad=True),
            "range": range(2),
            "ids": [HUGE, 1],
            "arrow": pa.chunked_array([[5], [6]]),
            "capsule": ArrayOnly(pa.array([7, 8])),
            "series": pd.Series([1, 2], index=[1, 0]),
            "ragged": [np.float32([1]), np.float32([2, 3])],
        },
        fill_null=0,
    )
    assert {key: tensor.tolist() for key, tensor in batch.items()} == {
        "images": images.tolist(),
        "turned": images.transpose(0, 2, 1).tolist(),
        "swapped": [1, 2],
        "masked": [[1, 0], [3, 4]],
        "tensor": [[1] * 3] * 2,
        "range": [0, 1],
        "ids": [HUGE, 1],
        "arrow": [5, 6],
        "capsule": [7, 8],
        "series": [1, 2],
        "ragged__values": [1, 2, 3],
        "ragged__offsets": [0, 1, 3],
    }
    assert (batch["images"].dtype, batch["tensor"].dtype) == (torch.uint8, torch.float32)


def test_nan_is_a_null_only_in_pandas():
    assert first_batch({"x": np.array([np.nan])}, fill_null=0)["x"].isnan().all()
    assert first_batch({"x": [np.nan]}, fill_null=0)["x"].isnan().all()


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ({"a": [1, 2], "b": np.ones((3, 2))}, DataError, "'a' has 2 rows, but column 'b' has 3"),
        ({"a": "text"}, DataError, "'a'.*a str, not an array"),
        ({"a": 1}, DataError, "'a'.*not an array"),
        ({"a": {1, 2}}, DataError, "'a'.*a set, not an array"),
        ({"a": np.array(1)}, DataError, r"'a'.*shape is \(\)"),
        ({"a": np.ones((2, 0))}, DataError, r"'a'.*shape is \(2, 0\)"),
        ({"a": torch.ones(2, dtype=torch.bfloat16)}, DataError, "'a'.*BFloat16"),
        (pa.chunked_array([[1]]), DataError, "single column"),
        (np.ones((2, 2)), TypeError, "from a ndarray.*dict of arrays"),
        ([pd.DataFrame()], TypeError, "from a list"),
        (None, TypeError, "takes one source"),
    ],
    ids=lambda _: "",
)
def test_what_is_not_a_table_is_explained(source, error, message):
    with pytest.raises(error, match=message):
        Dataset(source)


def test_polars_types():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame(
        {
            "fixed": pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int8, 2)),
            "kind": pl.Series(["b", "a"], dtype=pl.Categorical),
            "words": [["a"], ["b", None]],
            "user": [{"id": BIG}, {"id": None}],
        }
    )
    words = Vocabulary(["a", "b"])
    assert load(frame, encode={"kind": words, "words": words}, fill_null=0) == {
        "fixed": [[1, 2], [3, 4]],
        "kind": [2, 1],
        "words": [[1], [2, 0]],
        "user.id": [BIG, 0],
    }
    with pytest.raises(DataError, match=r"'odd'.*Python objects"):
        Dataset(pl.DataFrame({"odd": pl.Series([object()], dtype=pl.Object)}))


def test_a_lazy_frame_computes_only_the_columns_that_are_needed():
    pl = pytest.importorskip("polars")
    frame = pl.LazyFrame({"^a.*$": [1, 2], "keep": [0, 1], "text": ["x", "y"]})
    frame = frame.with_columns(fails=pl.col("text").cast(pl.Int64))
    assert load(frame, columns="^a.*$", filters=[("keep", "==", 1)]) == {"^a.*$": [2]}


def test_hugging_face_selections_are_followed(datasets, tmp_path):
    datasets.Dataset(numbered_table(20)).save_to_disk(tmp_path / "saved")
    whole = datasets.load_from_disk(tmp_path / "saved")
    chosen = whole.shuffle(seed=1, keep_in_memory=True).select([3, 3, 9, 0], keep_in_memory=True)
    for dataset in whole, whole.select(range(5, 9)), chosen, chosen.with_format("numpy"):
        assert flat(batch_ids(Loader(Dataset(dataset, device="cpu"), 8))) == list(dataset["id"])


def test_hugging_face_features(datasets):
    features = {
        "y": datasets.ClassLabel(names=["no", "yes"]),
        "m": datasets.Array2D((1, 2), "int8"),
    }
    dataset = datasets.Dataset.from_dict(
        {"y": ["yes", "no"], "m": [[[1, 2]], [[3, 4]]]}, datasets.Features(features)
    )
    assert load(dataset.select([1, 0])) == {"y": [0, 1], "m": [[[3, 4]], [[1, 2]]]}


def test_hugging_face_objects_that_cannot_be_read(datasets):
    dataset = datasets.Dataset.from_dict({"a": [1]})
    with pytest.raises(TypeError, match="splits 'train', 'test'"):
        Dataset(datasets.DatasetDict(train=dataset, test=dataset))
    with pytest.raises(TypeError, match="not streamed"):
        Dataset(dataset.to_iterable_dataset())
    with pytest.raises(DataError, match=r"transform.*map\(\)"):
        Dataset(dataset.with_transform(lambda rows: rows))


def test_a_cudf_frame_is_copied_from_the_current_gpu():
    with simulate(gpus=2) as machine:
        sys.modules["cupy"].cuda.Device(1).use()
        frame = sys.modules["cudf"].DataFrame.from_arrow(numbered_table(9))
        dataset = Dataset(frame, device=1, filters=[("id", ">", 2)])
        assert flat(batch_ids(Loader(dataset, 4))) == list(range(3, 9))
        assert load(frame, columns="id") == {"id": list(range(9))}
        assert machine.contexts == {1}


def test_a_cudf_frame_on_another_gpu_is_refused():
    with simulate(gpus=2):
        with sys.modules["cupy"].cuda.Device(1):
            frame = sys.modules["cudf"].DataFrame.from_arrow(numbered_table(9))
        with pytest.raises(DeviceError, match=r"lives on GPU 1.*set_device\(1\)"):
            Dataset(frame, device=0)


@pytest.mark.slow
def test_no_frame_library_is_imported_until_it_is_given():
    script = (
        "import sys, merlin_lite; merlin_lite.Dataset({'a': [1]}); "
        "print({'polars', 'dask', 'datasets', 'cudf'} & set(sys.modules))"
    )
    assert run_python("-c", script).stdout.strip() == "set()"


@pytest.mark.parametrize(
    ("other", "cause"),
    [(5, "other values"), (pd.Timestamp(0, tz="Asia/Tokyo"), "a zone"), (pd.Timestamp(7), "nanos")],
)
def test_time_objects_that_arrow_would_bend_are_refused(other, cause):
    with pytest.raises(DataError, match=f"'t'.*{cause}"):
        Dataset({"t": [dt.datetime(2024, 1, 1), None, other]})
