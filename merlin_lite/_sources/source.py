"""What every kind of source offers."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf, is_bytes
from merlin_lite._columns.fields import Field
from merlin_lite._columns.row_sizes import split
from merlin_lite._errors import DataError
from merlin_lite._sources.reading import Decoder, Reader, ReadOptions
from merlin_lite._storage.files import File
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.spans import Integers

_TRICKLE_ROWS = 65_536


@dataclass(frozen=True)
class Bounds:
    """No value lies outside `low` and `high`, NaN apart. They are None if all values are null."""

    low: Any
    high: Any
    may_have_nulls: bool


def has_exact_bounds(kind: pa.DataType) -> bool:
    """Whether pyarrow gives this type's statistics as the Python values that they stand for."""
    simple = pa.bool_(), pa.float32(), pa.float64(), pa.date32()
    types = pa.types
    return kind in simple or types.is_integer(kind) or types.is_timestamp(kind) or is_bytes(kind)


class Source(ABC):
    """A table in *pieces*, such as row groups, whose sizes are known without reading them.

    Sources pickle, hold no open file, and are read by many threads at once.
    """

    schema: pa.Schema
    piece_rows: Integers
    # Whether reading one column costs as much as reading them all.
    row_major = False
    # Whether cuDF can decode whole pieces.
    decodes_on_gpu = False
    # Whether reading is mostly waiting, so that more threads than cores pay.
    is_remote = False
    # Into how many equal stretches a shuffle must cut the rows, for every batch to be typical.
    least_lanes = 1
    # Whether the rows depend on `ReadOptions.epoch`. Their number never does.
    changes_with_epoch = False

    @property
    def rows_read(self) -> Integers:
        """How many rows are decoded to get each piece's."""
        return self.piece_rows

    @abstractmethod
    def scan(self, piece: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
        """A piece's rows in order, typed as in `schema`, about `batch_rows` at a time."""

    @abstractmethod
    def reader(self, fields: Sequence[Field], backend: Backend, options: ReadOptions) -> Reader:
        """What a loader reads with. It yields chunks on the back end, where `scan` yields Arrow."""

    @abstractmethod
    def value_counts(self, leaf: Leaf) -> Integers:
        """About how many values a leaf inside lists has in each piece.

        The default window depends on these, so they must follow from the data alone.
        """

    @abstractmethod
    def describe(self, piece: int) -> str:
        """Where a piece is, for error messages."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Tells this data from other data, wherever it lies. Checkpoints store it."""

    def decoder(self, backend: Backend, options: ReadOptions) -> Decoder:
        """A reader's faster way than `scan`, for the pieces and fields that have one."""
        return lambda piece, rows, fields, memo: [None] * len(fields)

    def fingerprint_of(self, pieces: Sequence[int]) -> str:
        """That of a source with only these pieces, which have rows, where files can be added."""
        if len(pieces) == (self.piece_rows > 0).sum():
            return self.fingerprint()
        return digest_of(self.fingerprint() + ascii(list(pieces)))

    def format_1_fingerprint(self) -> str:
        """What checkpoints of format 1 hold."""
        return self.fingerprint()

    def stamp(self) -> str | None:
        """With the fingerprint and the schema, proof that another rank has the same values."""
        stamps = [file.stamp for file, _ in self.pieces_by_file()]
        return digest_of(ascii(stamps)) if stamps and all(stamps) else None

    def origins(self) -> list["Source"]:
        """The stored sources beneath all views."""
        return [self]

    def parts(self) -> list["Source"]:
        """Those whose rows follow each other in this one, as in a mix."""
        return [self]

    def pieces_by_file(self) -> list[tuple[File, int]]:
        """Each file, and how many of the pieces it holds. A frame has no files."""
        return []

    def delayed_pieces(self) -> list[Any]:
        """Each piece as a Dask task, if Dask is what computes them."""
        return []

    def holding(self, pieces: Mapping[int, pa.Table]) -> "Source":
        """A copy that reads these results of `delayed_pieces`, and asks Dask for nothing."""
        return self

    def text_bytes(self, leaf: Leaf) -> Integers | int:
        """About what a leaf's strings take in each piece, where pieces may be large."""
        return 0

    def excess(self, column: str) -> Integers | int:
        """By how many bytes a span of each piece outweighs average rows, where that is known."""
        return 0

    def whole_reads(self, piece: int, column: str) -> Iterator[int]:
        """The memory needed for each page or record batch, which can only be read whole."""
        return iter(())

    def trickle(self, piece: int, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        """A slower `scan`, of about `size` bytes at a time wherever the long rows lie."""
        for table in self.scan(piece, columns, _TRICKLE_ROWS):
            yield from split(table, size)

    def describe_row(self, piece: int, row: int) -> str:
        """Where one of a piece's rows is, counting from 0."""
        return f"row {row} of {self.describe(piece)}"

    def has_nulls(self, leaf: Leaf) -> bool:
        """Whether a leaf is known, without reading it, to have a null value."""
        return False

    def files_lacking(self, leaf: Leaf) -> list[int]:
        """The files that have no such column or struct field, by place in `pieces_by_file`."""
        return []

    def bounds(self, piece: int, leaf: Leaf) -> Bounds | None:
        """What is known of a leaf without reading it, as Python values."""
        return None

    def miscounted(self, piece: int, found: str) -> DataError:
        return DataError(
            f"{self.describe(piece)} should have {self.piece_rows[piece]:,} rows, but has {found}. "
            "It is damaged or has changed: restore it, and open the Dataset again."
        )


def digest_of(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Turn a failure to read into an error that says where."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise DataError(
            f"Cannot read {place}: {error}. Restore the file, and open the Dataset again."
        ) from error
