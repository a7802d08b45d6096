"""What a loader's batches hold: which columns, and under which keys."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch

from merlin_lite._arguments import column_names, unknown_column
from merlin_lite._errors import DataError
from merlin_lite._pipeline.long_rows import LongRows, find_long_rows
from merlin_lite._pipeline.recipe import Recipe
from merlin_lite._sources.domains import with_domain
from merlin_lite._sources.identity import Data
from merlin_lite._sources.reader import stored_bytes
from merlin_lite._transforms.chain import Chain
from merlin_lite._transforms.nodes import Loaded, Node, Nodes
from merlin_lite.plan.budget import Weights
from merlin_lite.schema import ColumnSchema, Tags

Features: TypeAlias = dict[str, torch.Tensor]
Batch: TypeAlias = tuple[Features, torch.Tensor | Features | None]


class Contents:
    repeats = 1  # passes over the data in each epoch

    def __init__(
        self, data: Data, targets: Any, transforms: Chain, check_ids: bool, batch_size: int = 1
    ) -> None:
        schema = data.schema
        if not len(schema):
            raise DataError("The dataset has no columns to load. Check columns= and the schema.")
        if targets is None:
            targets = schema.select_by_tag(Tags.TARGET).column_names
        self.target_names = column_names("targets", targets)
        stored = [name for name in self.target_names if name in schema]
        names = transforms._needs(schema.excluding_by_name(stored).column_names)
        loaded: Nodes = {}
        for field in data.fields([*names, *stored], stored):
            column = schema.get(field.name) or ColumnSchema(field.name)
            field = with_domain(field, column) if check_ids else field
            loaded[field.name] = Loaded(
                column.with_dtype(field.layout.dtype), field.layout, (), field
            )
        made = transforms._run(loaded, self.target_names)
        for name in self.target_names:
            if name not in made:
                known = list(dict.fromkeys([*schema.column_names, *made]))
                raise DataError(unknown_column("targets", name, known))
        target_nodes = [made.pop(name) for name in self.target_names]
        self.features = list(made.values())
        self.outputs = [*self.features, *target_nodes]
        if not self.outputs:
            raise DataError("The transforms leave no columns. Select at least one.")
        _refuse_shared_keys(self.outputs)
        self._feature_keys = [key for node in self.features for key in batch_keys(node)]
        self._target_keys = [key for node in target_nodes for key in batch_keys(node)]

        self.source, self.rows = data.source, data.rows
        self.recipe = Recipe(self.outputs, batch_size)
        self.plain = Recipe(self.recipe.loaded)
        self.fields = [node.field for node in self.recipe.loaded]
        # What decoding handles: by stored column, and by piece.
        self.column_bytes: dict[str, int] = {}
        self.piece_bytes = np.zeros_like(self.source.piece_rows)
        for name in dict.fromkeys(field.leaf.column for field in self.fields):
            by_piece = stored_bytes(self.source, name)
            self.column_bytes[name] = int(by_piece.sum())
            self.piece_bytes += by_piece
        decoded = self.plain.piece_bytes(self.source)
        self.piece_bytes = np.maximum(self.piece_bytes, decoded)
        self.weights = Weights(self.source.piece_rows, decoded)
        growth = self.source.rows_read / np.maximum(1, self.source.piece_rows)
        self.weights.largest_piece = int((self.piece_bytes * growth).max(initial=0))
        gathered = self.recipe.piece_bytes(self.source)
        self.gathered_weights = Weights(self.source.piece_rows, gathered)
        self._growth = max(1, int(gathered.sum()) // max(1, int(self.piece_bytes.sum())))
        self._long_rows: dict[int, LongRows | None] = {}

    def long_rows(self, limit: int) -> LongRows | None:
        """The long rows that would upset a memory limit, if there are any."""
        if limit not in self._long_rows:
            found = find_long_rows(self.source, self.plain, self.recipe, limit, self._growth)
            self._long_rows[limit] = found
        return self._long_rows[limit]

    @cached_property
    def fingerprint(self) -> str:
        return self.repeated(self.source.fingerprint())

    def repeated(self, fingerprint: str) -> str:
        return fingerprint if self.repeats == 1 else f"{fingerprint}, {self.repeats} times over"

    @cached_property
    def encoding(self) -> str | None:
        """Tells these columns' encoders from any that give other results."""
        fields = [*(node.origin for node in self.outputs), *self.fields]  # joined ones too
        encoders = {field.name: field.encoder for field in fields if field and field.encoder}
        digest = hashlib.blake2b(digest_size=8)
        for name, encoder in sorted(encoders.items()):
            digest.update(f"{name!r}: {encoder._fingerprint}".encode())
        return digest.hexdigest() if encoders else None

    def assemble(self, tensors: Sequence[torch.Tensor]) -> Batch:
        """A batch, from the tensors of all outputs in order."""
        features = dict(zip(self._feature_keys, tensors, strict=False))
        if len(self._target_keys) <= 1:
            return features, tensors[-1] if self._target_keys else None
        return features, dict(zip(self._target_keys, tensors[len(features) :], strict=True))


def batch_keys(node: Node) -> list[str]:
    if not node.layout.depth:
        return [node.name]
    inner = (f"offsets_{level}" for level in range(1, node.layout.depth))
    return [f"{node.name}__{suffix}" for suffix in ("values", "offsets", *inner)]


def _refuse_shared_keys(nodes: list[Node]) -> None:
    for key, count in Counter(key for node in nodes for key in batch_keys(node)).items():
        if count > 1:
            first, second, *_ = (node.name for node in nodes if key in batch_keys(node))
            raise DataError(
                f"Columns {first!r} and {second!r} would both give the key {key!r}. "
                "Rename one of them, or leave it out with columns=."
            )
