import pickle

import pyarrow as pa
import pytest
import torch
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor
from torchrec.streamable import Pipelineable

from merlin_lite import DataError, Dataset, Truncate
from merlin_lite.integrations.torchrec import TorchRecLoader
from tests.frameworks.running import TORCHRUN, ratings_in, run_example

TABLE = pa.table(
    {
        "count": [1, 2, 3],
        "price": [0.5, 1.5, 2.5],
        "user": pa.array([7, 8, 9], pa.uint8()),
        "items": [[1, 2], [], [3, 4, 5]],
        "text": ["never", "read", "here"],
        "label": [0.0, 1.0, 1.0],
    }
)


def test_the_example_trains_through_a_pipeline_on_two_ranks(tmp_path):
    run = run_example("with_torchrec", TORCHRUN, tmp_path, rows=5001)
    run.assert_trained_on(ratings_in(tmp_path))


def test_a_batch_is_what_torchrec_would_derive(target):
    options = {"dense": ["price", "count"], "sparse": ["items", "user"], "targets": "label"}
    batch, last = TorchRecLoader(target.dataset(TABLE), 2, **options)
    assert isinstance(batch, Pipelineable)
    assert batch.dense_features.dtype == torch.float32
    assert (batch.dense_features.tolist(), batch.labels.tolist()) == ([[0.5, 1], [1.5, 2]], [0, 1])

    found = batch.sparse_features
    derived = KeyedJaggedTensor.from_lengths_sync(
        ["items", "user"], torch.tensor([1, 2, 7, 8]), torch.tensor([2, 0, 1, 1])
    )
    assert found.values().device == target.device
    assert (found.keys(), found.stride()) == (derived.keys(), derived.stride())
    assert found.values().tolist() == derived.values().tolist()
    assert found.lengths().tolist() == derived.lengths().tolist()
    assert found.length_per_key_or_none() == derived.length_per_key()
    assert found.offset_per_key_or_none() == derived.offset_per_key()
    assert (last.sparse_features.stride(), last.sparse_features.length_per_key()) == (1, [3, 1])


def test_transforms_run_first_and_dense_and_labels_may_be_absent():
    loader = TorchRecLoader(
        Dataset(TABLE, columns="items"), 3, sparse=["items"], transforms=Truncate(1)
    )
    (batch,) = pickle.loads(pickle.dumps(loader))
    assert batch.sparse_features["items"].values().tolist() == [2, 5]
    assert batch.dense_features.shape == batch.labels.shape == (3, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sparse": ["price"]}, "takes integers or lists of them"),
        ({"sparse": ["itemz"]}, "TorchRecLoader names 'itemz'.*Did you mean 'items'"),
        ({"sparse": ["user"], "targets": ["label", "price"]}, "one tensor of labels"),
    ],
)
def test_misuse_is_explained(options, message):
    with pytest.raises(DataError, match=message):
        TorchRecLoader(Dataset(TABLE.drop_columns("text")), 2, **options)
