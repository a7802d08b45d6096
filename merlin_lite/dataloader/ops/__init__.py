"""Row-wise transforms, which a loader runs once per window."""

from merlin_lite._transforms.embeddings import EmbeddingOperator
from merlin_lite._transforms.join import Join
from merlin_lite._transforms.negatives import Negatives
from merlin_lite._transforms.next_item import NextItem
from merlin_lite._transforms.padding import Padding, Truncate
from merlin_lite._transforms.stack import Stack

__all__ = ["EmbeddingOperator", "Join", "Negatives", "NextItem", "Padding", "Stack", "Truncate"]
