"""`Encoders`, and the folder that they are saved as.

This is a stored format, which docs/encoders.md describes. Vocabularies are named by their content
and written first; `encoders.json` then takes the old one's place in one step.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import IO, Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite._columns.arrow_types import Leaf
from merlin_lite._columns.encoders import Encoder, Vocabulary
from merlin_lite._columns.stored_encoders import description_of, restored, rows_of
from merlin_lite._columns.wanted import prefixes
from merlin_lite._errors import DataError
from merlin_lite._storage.files import File
from merlin_lite._storage.signs import ENCODERS, VOCABULARY
from merlin_lite._storage.trees import Tree, join, open_tree

_VERSION = 1
_UNFINISHED = re.compile(rf"\.({VOCABULARY.pattern})\.[0-9a-f]{{32}}")


class Encoders(Mapping[str, Any]):
    """Fitted encoders by column, for `encode=`. Several columns may share one.

    Unlike a dict, it may have more columns than the dataset that it is given to.
    """

    __module__ = "merlin_lite"

    def __init__(self, encoders: Mapping[str, Encoder]) -> None:
        if not isinstance(encoders, Mapping):
            raise TypeError(f"Give a dict of encoders by column, or Encoders, not {encoders!r}.")
        self._by_column = dict(encoders)
        for name, encoder in self._by_column.items():
            if not (isinstance(name, str) and isinstance(encoder, Encoder) and encoder._is_fitted):
                raise TypeError(
                    f"{encoder!r} for {name!r} is not a fitted encoder for a column. Give a Hash, "
                    "a Vocabulary, or what Dataset.fit() returns."
                )

    def __getitem__(self, column: str) -> Any:
        return self._by_column[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_column)

    def __len__(self) -> int:
        return len(self._by_column)

    def __repr__(self) -> str:
        lines = "".join(f"    {name!r}: {encoder!r},\n" for name, encoder in self.items())
        return f"Encoders({{\n{lines}}})" if self else "Encoders({})"

    def _among(self, leaves: Iterable[Leaf]) -> dict[str, Encoder]:
        """Those for these leaves, and for the structs around them."""
        held = {n for leaf in leaves for n in (prefixes(leaf.name) if leaf.path else [leaf.name])}
        return {name: encoder for name, encoder in self.items() if name in held}

    def save(
        self, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Write a folder of JSON and Parquet. Encoders that it holds are replaced, all at once."""
        tree, folder = open_tree(os.fspath(path), storage_options)
        tree.make_folder(folder)
        entries: dict[int, dict[str, Any]] = {}
        for column, encoder in self.items():
            if id(encoder) not in entries:
                entries[id(encoder)] = entry = {"columns": [], **description_of(encoder)}
                if isinstance(encoder, Vocabulary):
                    entry["file"] = _file_name(encoder)
                    _replace(tree, folder, entry["file"], partial(_write_vocabulary, encoder))
            entries[id(encoder)]["columns"].append(column)
        index = json.dumps({"version": _VERSION, "encoders": list(entries.values())}, indent=1)
        _replace(tree, folder, ENCODERS, lambda file: file.write(f"{index}\n".encode()))

        # Other ranks may still be writing the same vocabularies.
        used = {entry.get("file") for entry in entries.values()}
        for name in tree.names(folder):
            target = unfinished[1] if (unfinished := _UNFINISHED.fullmatch(name)) else name
            if VOCABULARY.fullmatch(target) and target not in used:
                tree.remove(join(folder, name))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> Self:
        """Those that `save` wrote to a folder."""
        tree, folder = open_tree(os.fspath(path), storage_options)
        place = join(folder, ENCODERS)
        if tree.look(place) is None:
            raise FileNotFoundError(f"There is no {place}. Give a folder that Encoders.save wrote.")
        encoders: dict[str, Encoder] = {}
        try:
            index = json.loads(bytes(_read(tree, place)))
            if index["version"] > _VERSION:
                raise DataError(f"{place} is of a later format. Upgrade merlin_lite.")
            for entry in index["encoders"]:
                place = f"the encoder of {', '.join(map(repr, entry['columns']))} in {folder}"
                encoders |= dict.fromkeys(entry["columns"], _load_one(tree, folder, entry))
            return cls(encoders)
        except DataError:
            raise
        except (OSError, LookupError, TypeError, ValueError, pa.ArrowException) as error:
            raise DataError(
                f"Cannot read {place}: {error}. Restore the folder, or fit and save again."
            ) from error


def _load_one(tree: Tree, folder: str, entry: Mapping[str, Any]) -> Encoder:
    if "file" not in entry:
        return restored(entry, [])
    if not VOCABULARY.fullmatch(entry["file"]):
        raise ValueError(f"{entry['file']!r} is not the name of a vocabulary's file")

    def rows() -> Iterator[Any]:
        # The file's bytes are freed before the lookup table is built.
        content = pa.BufferReader(_read(tree, join(folder, entry["file"])))
        file = pq.ParquetFile(content, page_checksum_verification=True)
        for group in range(file.num_row_groups):
            yield from file.read_row_group(group, ["value", "count"]).to_batches()

    encoder = restored(entry, rows())
    if not isinstance(encoder, Vocabulary) or _file_name(encoder) != entry["file"]:
        raise ValueError("its counts differ from those that were saved")
    return encoder


def _read(tree: Tree, path: str) -> pa.Buffer:
    if not isinstance(file := tree.look(path), File):
        raise FileNotFoundError(f"there is no {path}")
    # Another rank may save the same bytes meanwhile, which a `File` would take for a change.
    return tree.read(path, 0, file.size)


def _file_name(vocabulary: Vocabulary) -> str:
    digest = hashlib.sha256(f"{vocabulary._fingerprint}, {vocabulary._keys.type}".encode())
    digest.update(b"" if vocabulary.counts is None else vocabulary.counts.data)
    return f"vocabulary-{digest.hexdigest()[:32]}.parquet"


def _write_vocabulary(vocabulary: Vocabulary, file: IO[bytes]) -> None:
    schema = pa.schema({"id": pa.int64(), "value": vocabulary._keys.type, "count": pa.int64()})
    options = {"use_dictionary": ["count"], "column_encoding": {"id": "DELTA_BINARY_PACKED"}}
    with pq.ParquetWriter(file, schema, write_page_checksum=True, **options) as writer:
        for batch in rows_of(vocabulary):
            writer.write_batch(batch)


def _replace(tree: Tree, folder: str, name: str, write: Callable[[IO[bytes]], object]) -> None:
    # An upload appears whole or not at all, but not every remote file system is an object store.
    unfinished = join(folder, f".{name}.{uuid.uuid4().hex}")
    try:
        with tree.create(unfinished) as file:
            write(file)
        tree.move(unfinished, join(folder, name))
    finally:
        tree.remove(unfinished)
