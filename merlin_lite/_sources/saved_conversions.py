"""The `encode`, `fill_null` and `dtypes` that `to_parquet` keeps beside the files.

This is a stored format: an Arrow file of one row, with a list of values for each `Vocabulary`,
named by its fingerprint. All else is JSON in its metadata.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from merlin_lite._columns.encoders import Encoder, Vocabulary
from merlin_lite._columns.stored_encoders import description_of, restored
from merlin_lite._columns.wanted import prefixes
from merlin_lite._errors import DataError
from merlin_lite._sources.formats import are_parquet
from merlin_lite._storage.files import File
from merlin_lite._storage.paths import Found
from merlin_lite._storage.signs import CONVERSIONS
from merlin_lite._storage.trees import each, join

_ENTRY, _VERSION = b"merlin_lite.conversions", 1


@dataclass
class SavedConversions:
    """Values by keyword and leaf. A fill for all columns has the leaf None."""

    # An encoder is its description.
    entries: dict[tuple[str, str | None], Any] = field(default_factory=dict)
    vocabularies: dict[str, pa.Array] = field(default_factory=dict)  # by fingerprint

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From `Columns.arguments`."""
        saved = cls()
        for keyword, given in arguments.items():
            for leaf, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
                if value is not None:
                    saved.entries[keyword, leaf] = _plain(value)
                if isinstance(value, Vocabulary):
                    saved.vocabularies[value._fingerprint] = value._keys.to_arrow()
        return saved

    @classmethod
    def beside(cls, found: Sequence[Found]) -> list[tuple[str, "SavedConversions"]]:
        """Those of each dataset that the files belong to, and where they are kept."""

        def read(path: str) -> "SavedConversions | None":
            try:
                file = trees[path].look(path)
            except PermissionError:  # to a reader who may not list, S3 says so of absent objects
                return None
            except OSError as error:
                raise DataError(f"Cannot read {path}: {error}.") from None
            return cls._read(file) if isinstance(file, File) else None

        trees = {join(home, CONVERSIONS): item.tree for item in found for home in item.homes}
        results = each(trees.values(), read, list(trees))
        return [(path, saved) for path, saved in zip(trees, results, strict=True) if saved]

    @classmethod
    def _read(cls, file: File) -> Self:
        try:
            table = pa.ipc.open_file(file.read(0, file.size)).read_all()
            table.validate(full=True)
            stored = json.loads(table.schema.metadata[_ENTRY])
            if stored["version"] != _VERSION:
                raise DataError(f"{file.name} is of a later format. Upgrade merlin_lite.")
            entries = {(keyword, leaf): value for keyword, leaf, value in stored["entries"]}
            return cls(entries, {name: table[name][0].values for name in table.column_names})
        except DataError:
            raise
        except (OSError, LookupError, TypeError, ValueError, pa.ArrowException) as error:
            raise _damaged(file.name, error) from error

    def encoder(self, description: Any, path: str) -> Encoder:
        try:
            values = self.vocabularies.get(description["fingerprint"], pa.nulls(0))
            return restored(description, [pa.record_batch({"value": values})])
        except (LookupError, TypeError, ValueError, pa.ArrowException) as error:
            raise _damaged(path, error) from error

    def to_bytes(self) -> bytes:
        entries = [[*key, value] for key, value in self.entries.items()]
        lists = {
            name: pa.LargeListArray.from_arrays([0, len(values)], values)
            for name, values in self.vocabularies.items()
        }
        stored = json.dumps({"version": _VERSION, "entries": entries})
        table, sink = pa.table(lists, metadata={_ENTRY: stored}), pa.BufferOutputStream()
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())

    def lacked_by(self, other: "SavedConversions") -> list[tuple[str, str | None]]:
        return [
            key for key, value in self.entries.items() if _differ(value, other.entries.get(key))
        ]


def with_saved(
    given: Mapping[str, Any], found: Sequence[Found], leaves: Collection[str]
) -> dict[str, Any]:
    """The keywords, with what was saved for the columns that they do not name."""
    datasets = _by_dataset(found)
    kept = {
        (keyword, leaf): (path, value)
        for path, saved in reversed(datasets.items())
        for (keyword, leaf), value in saved.entries.items()
        if _is_open(given.get(keyword), leaf) and (leaf is None or leaf in leaves)
    }
    merged: dict[str, Any] = {}
    encoders: dict[str, Encoder] = {}  # so that columns share a vocabulary again
    for (keyword, leaf), (path, value) in kept.items():
        for other, saved in datasets.items():
            if _differ(value, theirs := saved.entries.get((keyword, leaf))):
                entry, off = spell_entry(keyword, leaf), {} if leaf is None else {leaf: None}
                trouble = f"{path} and {other} give {entry} different values"
                if theirs is None:
                    trouble = f"{path} keeps a saved {entry}, but {other} has none"
                raise DataError(
                    f"{trouble}. Pass your own {keyword}= for all the files, or {keyword}={off} "
                    "for the stored values, or open the datasets apart."
                )
        if keyword == "encode":
            if (key := repr(value)) not in encoders:
                encoders[key] = datasets[path].encoder(value, path)
            value = encoders[key]
        merged[keyword] = value if leaf is None else merged.get(keyword, {}) | {leaf: value}
    for keyword, own in given.items():
        if isinstance(own, Mapping):
            # None turns off what was saved. `fill_null` has always taken it.
            own = {k: v for k, v in own.items() if v is not None or keyword == "fill_null"}
            merged[keyword] = merged.get(keyword, {}) | own
        else:
            merged.setdefault(keyword, own)
    return merged


def spell_entry(keyword: str, leaf: str | None) -> str:
    return f"{keyword}=" if leaf is None else f"{keyword}= of {leaf!r}"


def _damaged(path: str, error: Exception) -> DataError:
    return DataError(
        f"Cannot read {path}, which tells how the dataset was encoded: {error}. "
        "Restore it, or remove it and pass encode=, fill_null= and dtypes= again."
    )


def _by_dataset(found: Sequence[Found]) -> dict[str, SavedConversions]:
    """Those nearest to each file, by their path, or empty ones by the name of a file with none."""
    # `to_parquet` wrote no other format, so such files only happen to lie in its folder.
    saved = dict(SavedConversions.beside(found)) if are_parquet(found) else {}
    datasets = {}
    for homes, item in {item.homes: item for item in found if saved}.items():
        paths = saved.keys() & {join(home, CONVERSIONS) for home in homes}
        nearest = max(paths, key=len, default=item.file.name)
        datasets[nearest] = saved.get(nearest, SavedConversions())
    return datasets


def _is_open(given: Any, leaf: str | None) -> bool:
    """Whether an argument leaves this leaf to what was saved."""
    if isinstance(given, Mapping) and leaf is not None:
        return given.keys().isdisjoint(prefixes(leaf))
    return given is None


def _differ(a: Any, b: Any) -> bool:
    return bool(a != b and (a == a or b == b))  # NaN is a fill too


def _plain(value: Any) -> Any:
    if isinstance(value, Encoder):
        return description_of(value)
    if isinstance(value, np.dtype):
        return value.name
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, int) else float(value)
