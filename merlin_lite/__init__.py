"""A GPU-native columnar dataloader for tabular and ragged data."""

from merlin_lite._columns.encoders import Hash, Vocabulary
from merlin_lite._columns.numeric import Bucketize, Normalize
from merlin_lite._errors import CheckpointError, DataError, DeviceError
from merlin_lite._fitting.categorify import Categorify
from merlin_lite._fitting.encoders import Encoders
from merlin_lite.dataloader.ops import (
    EmbeddingOperator,
    Join,
    Negatives,
    NextItem,
    Padding,
    Stack,
    Truncate,
)
from merlin_lite.dataloader.torch import Loader, as_nested
from merlin_lite.io.dataset import Dataset
from merlin_lite.schema import ColumnSchema, Schema, Tags

__all__ = [
    "Bucketize",
    "Categorify",
    "CheckpointError",
    "ColumnSchema",
    "DataError",
    "Dataset",
    "DeviceError",
    "EmbeddingOperator",
    "Encoders",
    "Hash",
    "Join",
    "Loader",
    "Negatives",
    "NextItem",
    "Normalize",
    "Padding",
    "Schema",
    "Stack",
    "Tags",
    "Truncate",
    "Vocabulary",
    "as_nested",
]
