"""Batches for TorchRec: dense features, a `KeyedJaggedTensor` and labels."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torchrec.datasets.utils import Batch
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

from merlin_lite._arguments import column_names
from merlin_lite._errors import DataError
from merlin_lite._transforms.chain import Operator, as_chain
from merlin_lite._transforms.key_major import key_major
from merlin_lite._transforms.nodes import Nodes
from merlin_lite.dataloader.ops import Stack
from merlin_lite.dataloader.torch import Loader
from merlin_lite.io.dataset import Dataset

__all__ = ["TorchRecLoader"]


class TorchRecLoader(Loader):
    """A `Loader` that yields TorchRec's `Batch`, for its models and training pipelines.

    Args:
        dense: The scalar columns of `dense_features`, which is float32.
        sparse: The integer columns, scalars or lists, of `sparse_features`.
        **options: As for `Loader`. The target becomes `labels`, and `transforms` run first.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        dense: Sequence[str] = (),
        sparse: Sequence[str],
        transforms: Any = None,
        **options: Any,
    ) -> None:
        packing = _Packing(column_names("dense", dense), column_names("sparse", sparse))
        chain = as_chain(transforms) >> packing if transforms else packing
        super().__init__(dataset, batch_size, transforms=chain, **options)
        contents = self._engine.contents
        targets = contents.outputs[len(contents.features) :]
        if len(targets) > 1 or any(target.layout.depth for target in targets):
            raise DataError(
                "A TorchRec Batch has one tensor of labels, but the targets are "
                f"{contents.target_names}. Name one column that is not ragged, with targets=."
            )
        self.map(packing.to_batch)


class _Packing(Operator):
    def __init__(self, dense: list[str], sparse: list[str]) -> None:
        if not sparse:
            raise ValueError("sparse is empty. Name at least one column of ids.")
        self._dense, self._sparse = dense, sparse

    @property
    def _title(self) -> str:
        return "TorchRecLoader"

    def _needs(self, names: list[str]) -> list[str]:
        wanted = {*self._dense, *self._sparse}
        # With a name misspelt, the error can then list the right ones.
        return [name for name in names if name in wanted] if wanted <= set(names) else names

    def _apply(self, nodes: Nodes) -> Nodes:
        keys = [self._find_ids(nodes, name) for name in self._sparse]
        narrow = all(np.can_cast(key.layout.dtype, np.int32) for key in keys)
        dtype = np.dtype(np.int32 if narrow else np.int64)
        packed = {node.name: node for node in key_major("sparse", [k.cast(dtype) for k in keys])}
        if not self._dense:
            return packed
        dense = {name: self._find(nodes, name) for name in self._dense}
        return packed | Stack("dense", self._dense, np.float32)._apply(dense)

    def to_batch(self, features: dict[str, torch.Tensor], labels: torch.Tensor | None) -> Batch:
        lengths = features["sparse.lengths"]
        rows = len(lengths) // len(self._sparse)
        (counts,) = features["sparse.counts"].tolist()
        sparse = KeyedJaggedTensor(
            keys=list(self._sparse),
            values=features["sparse.values"],
            lengths=lengths,
            stride=rows,
            length_per_key=counts,
            offset_per_key=[0, *accumulate(counts)],
        )
        dense = features.get("dense")
        if dense is None:
            dense = torch.empty((rows, 0), device=lengths.device)
        if labels is None:
            labels = torch.empty((rows, 0), device=lengths.device)
        return Batch(dense_features=dense, sparse_features=sparse, labels=labels)
