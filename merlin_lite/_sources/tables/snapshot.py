"""One version of a table, as its library describes it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from merlin_lite._errors import DataError
from merlin_lite._sources.identity import Version
from merlin_lite._urls import Url, redact, shown
from merlin_lite.plan.spans import Integers


class Known(NamedTuple):
    """How files know a field: by its id if both have one, and else by any of these names."""

    id: int | None
    names: Sequence[str]


class LiveFile(NamedTuple):
    url: str
    values: Mapping[str, Any]  # of columns that it may not store
    deleted: Integers | None  # rows, counted from its first


@dataclass(frozen=True)
class Snapshot:
    location: str
    version: Version | None  # None before the first
    is_chosen: bool  # by the user, so that a checkpoint must not choose another
    schema: pa.Schema
    known_as: Callable[[pa.Field, int], Known]  # given how many structs lie around the field
    files: Sequence[LiveFile]
    storage_options: Mapping[str, Any] | None
    # Those of an Iceberg scan.
    columns: list[str] | None = None
    row_filter: Any = None


def unsupported(location: str, feature: str, library: str) -> DataError:
    return DataError(
        f"The table {shown(location)} has {feature}, which merlin_lite cannot read. Rewrite it "
        f"without, or read it with Spark or {library} and pass Dataset the Arrow table."
    )


@contextmanager
def asking(library: str, location: str, options: Mapping[str, Any] | None) -> Iterator[None]:
    """A library's errors are of many types, and may quote credentials."""
    try:
        yield
    except (DataError, ImportError, MemoryError):
        raise
    except BaseException as error:
        # Rust's panics, as in a forked child, are no Exception, and would kill a pool's worker.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        url = Url.parse(location)
        reason = redact(str(error), url, options or {}) if url else str(error)
        failure = DataError(f"{library} cannot read the table {shown(location)}: {reason}")
        try:
            raise failure from None
        finally:
            failure.__context__ = None  # once Dask is imported, it would be pickled too
