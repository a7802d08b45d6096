"""Pretrained vectors, looked up by id."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from merlin_lite._arguments import flag
from merlin_lite._errors import DataError
from merlin_lite._storage.files import LocalFile
from merlin_lite._transforms.chain import Operator
from merlin_lite._transforms.encoded_keys import ids_of_rows
from merlin_lite._transforms.nodes import Node, Nodes, SlabContext
from merlin_lite._transforms.tables import copied
from merlin_lite.backends.host.backend import HostBackend
from merlin_lite.backends.layout import Array, Column, Gathered, Layout, Take
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.spans import Spans
from merlin_lite.schema import ColumnSchema, Tags

_INHERITED_TAGS = Tags.LIST, Tags.SEQUENCE, Tags.USER, Tags.ITEM, Tags.CONTEXT, Tags.SESSION


class EmbeddingOperator(Operator):
    """Add a column with the vector of each id in another, which may be ragged.

    Args:
        embeddings: An `(ids, D)` array or tensor, or the path of a `.npy` file.
        lookup_key: The column of ids.
        embedding_name: The new column.
        id_lookup_table: Each row's id, as an array or a path. By default, an id is a row number.
        mmap: Whether to leave a file on disk and read only the rows needed. Otherwise the table
            is held on the device, outside `memory_limit`.
        unknown_value: A number or a vector, for ids that the table lacks.
        encoded: For a column that `encode` renumbers, whether the table goes by the new ids or by
            the values in the data. Needed only where the table does not show it.
    """

    def __init__(
        self,
        embeddings: Any,
        lookup_key: str = "id",
        embedding_name: str = "embeddings",
        id_lookup_table: Any = None,
        mmap: bool = False,
        unknown_value: Any = 0,
        *,
        encoded: bool | None = None,
    ) -> None:
        self._encoded = None if encoded is None else flag("encoded", encoded)
        self._key, self._name = lookup_key, embedding_name
        is_path = isinstance(embeddings, str | os.PathLike)
        self._file = (
            LocalFile(os.path.abspath(embeddings)) if flag("mmap", mmap) and is_path else None
        )
        self._vectors = as_array("embeddings", embeddings, mmap)
        vectors = self._vectors
        self._on_disk = isinstance(vectors, np.memmap) or (mmap and not is_path)
        if vectors.ndim != 2 or not vectors.size or vectors.dtype.kind not in "iuf":
            raise ValueError(
                f"embeddings must be numbers with one row per id, not {vectors.dtype} of shape "
                f"{vectors.shape}."
            )
        if not (vectors.flags.c_contiguous and vectors.dtype.isnative):
            if self._on_disk:
                raise ValueError(
                    "A mapped table must be stored row by row, in this machine's byte order. "
                    "Save it again with np.ascontiguousarray, or pass mmap=False."
                )
            self._vectors = np.ascontiguousarray(vectors, vectors.dtype.newbyteorder("="))
        self._unknown = _unknown_vector(unknown_value, self._vectors)
        self._ids = None if id_lookup_table is None else _ids(id_lookup_table, len(vectors))

    def __getstate__(self) -> dict[str, Any]:
        # A worker maps the file anew rather than being sent its contents.
        return vars(self) | ({"_vectors": None} if self._file else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._file:
            self._vectors = as_array("embeddings", self._file.path, mmap=True)

    def _check_file(self) -> None:
        """Reading beyond the end of a mapped file that has been cut short kills the process."""
        try:
            if self._file:
                self._file.check_unchanged()
        except OSError as error:
            raise DataError(
                f"Cannot read the table for {self._name!r}: {error}. Make the operator again."
            ) from error

    def _apply(self, nodes: Nodes) -> Nodes:
        key = self._find(nodes, self._key, or_shared=True)
        self._check_new(nodes, self._name)
        if key.layout.dtype.kind not in "iu":
            raise DataError(
                f"EmbeddingOperator looks up integers, but column {key.name!r} holds "
                f"{key.layout.dtype}. Cast it with Dataset(..., dtypes=)."
            )
        dtype, width = self._vectors.dtype, self._vectors.shape[1]
        tags = [Tags.EMBEDDING, *(tag for tag in _INHERITED_TAGS if tag in key.column.tags)]
        column = ColumnSchema(self._name, tags, dtype=dtype, dims=(*key.column.shape.dims, width))
        layout = Layout(dtype, key.layout.depth, (*key.layout.item_shape, width))
        ids = ids_of_rows(key, len(self._vectors), self._ids, self._encoded)
        return nodes | {self._name: _Embedded(column, layout, (key,), self, ids)}


@dataclass(frozen=True, eq=False)
class _Embedded(Node):
    table: EmbeddingOperator
    ids: npt.NDArray[Any] | None  # of the rows

    def run(self, context: SlabContext, inputs: list[Gathered]) -> Gathered:
        (key,), backend = inputs, context.backend
        self.table._check_file()
        context.tables.are_borrowed = True
        if self.table._on_disk and not isinstance(backend, HostBackend):
            found = self._look_up(context, HostBackend(), backend.fetch(key)).column
            rows = Spans.between(0, len(found.values))
            vectors = context.take(
                backend.adopt([found]), self._vector_layout, rows, [0, rows.total]
            )
        else:
            vectors = self._look_up(context, backend, key.values.array)
        shape = (len(key.values.array), *self.layout.item_shape)
        # The key's offsets are copied, because users may write into either.
        offsets = [copied(context, array, cuts) for _, array, cuts in key.offsets]
        return Gathered(vectors.values.reshaped(shape, key.values.cuts), offsets)

    @property
    def _vector_layout(self) -> Layout:
        return replace(self.layout, depth=0, item_shape=self.layout.item_shape[-1:])

    def _look_up(self, context: SlabContext, backend: Backend, ids: Array) -> Gathered:
        vectors, unknown, *index = context.tables.get(self, lambda: backend.keep(self._arrays()))
        pair = (index[0], index[1]) if index else None
        picks = backend.look_up(ids, len(vectors), pair)
        chunks = Column(vectors), Column(unknown)
        return backend.take([Take(chunks, self._vector_layout, picks, [0, ids.size])])[0]

    def _arrays(self) -> list[npt.NDArray[Any]]:
        arrays = [self.table._vectors, self.table._unknown]
        if (ids := self.ids) is not None:
            keys = ids.astype(np.int64)
            rows = np.argsort(keys)
            # An id of 2^63 or more has the bits of a negative one, which it must not match.
            if (ids.dtype == np.uint64) != (self.inputs[0].layout.dtype == np.uint64):
                arrays += [keys[rows], np.where(keys[rows] < 0, -1, rows)]
            else:
                arrays += [keys[rows], rows]
        return arrays


def as_array(argument: str, value: Any, mmap: bool = False) -> npt.NDArray[Any]:
    if isinstance(value, torch.Tensor):
        value = value.numpy(force=True)
    elif hasattr(value, "__cuda_array_interface__"):
        value = value.get()
    elif isinstance(value, str | os.PathLike):
        try:
            value = np.load(value, mmap_mode="r" if mmap else None, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise DataError(
                f"Cannot read {argument} from {os.fsdecode(value)!r}: {error}. "
                "Write it with np.save."
            ) from error
    array: npt.NDArray[Any] = np.asanyarray(value)
    return array


def _unknown_vector(value: Any, vectors: npt.NDArray[Any]) -> npt.NDArray[Any]:
    given, width = as_array("unknown_value", value), vectors.shape[1]
    if given.dtype.kind in "biuf" and given.shape in ((), (width,)):
        with np.errstate(all="ignore"):
            vector = np.broadcast_to(given, (1, width)).astype(vectors.dtype, order="C")
        if vectors.dtype.kind == "f" or np.all(vector == given):
            return vector
    raise ValueError(
        f"unknown_value must be one {vectors.dtype} number or {width} of them, not {value!r}."
    )


def _ids(value: Any, rows: int) -> npt.NDArray[Any]:
    ids = as_array("id_lookup_table", value).reshape(-1)
    if len(ids) != rows or ids.dtype.kind not in "iu":
        raise ValueError(
            f"id_lookup_table must have an integer for each of the {rows:,} rows of embeddings, "
            f"but has {len(ids):,} of {ids.dtype}."
        )
    distinct, counts = np.unique(ids, return_counts=True)
    if len(distinct) < rows:
        raise ValueError(f"id_lookup_table lists {distinct[counts > 1][0]} twice. List each once.")
    return ids
