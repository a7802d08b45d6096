"""From a file, folder, glob or list of them to the files that it means."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from merlin_lite._errors import DataError
from merlin_lite._storage.files import Entry, File, Folder
from merlin_lite._storage.globs import matches
from merlin_lite._storage.signs import Signs
from merlin_lite._storage.trees import Tree, ancestors, blaming, each, join, open_tree
from merlin_lite._urls import shown

_WILDCARD = re.compile(r"[*?[]")
_NOT_WHOLE = (
    "is not a whole dataset: a write to it is under way or was interrupted. Wait for that to end, "
    "or run it again: an append or a replacement of partitions as it was, and any other with "
    "overwrite=True."
)
_AS_THEY_ARE = 'or pass engine="parquet" to read the files as they are, such rows included.'
_REMEDIES = {
    ".hoodie": f"Read it with its own library and give Dataset the Arrow table, {_AS_THEY_ARE}",
    "metadata": "Give Dataset the pyiceberg table, from its catalogue's load_table() or from "
    f"StaticTable.from_metadata() (pip install pyiceberg), {_AS_THEY_ARE}",
}
_DELTA_REMEDY = "Give Dataset that folder alone, and choose rows with filters=."


class DeltaFolder(DataError):
    """A path is that of a Delta table, whose files need no search."""


@dataclass(frozen=True)
class Found:
    file: File
    tree: Tree
    folders: tuple[str, ...]  # those above the file that may be Hive keys
    named: bool  # by the user, rather than met in a folder or by a glob
    within: str | None = None  # the folder that was given, if all that it holds is read
    fault: str | None = None  # why it must not be read, as the error says it
    homes: tuple[str, ...] = ()  # the folders that may hold its dataset's schema, best first

    @property
    def folder(self) -> str:
        return self.file.name.rpartition("/")[0] or "/"


class _Path(str):
    """Messages quote paths with `repr`, so that is where a URL loses its credentials."""

    def __repr__(self) -> str:
        return repr(shown(str(self)))


def as_paths(source: Any) -> list[str] | None:
    """The paths that `source` names, or None if it is a frame."""
    items = source if isinstance(source, list | tuple) else [source]
    if not items:
        raise ValueError("The list of paths is empty. Name at least one file or folder.")
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return None
    paths: list[str] = [_Path(os.fsdecode(item)) for item in items]
    path, count = Counter(paths).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"The list has {path!r} {count} times, but a file is read only once. List it once; "
            "to repeat its rows, list copies of it."
        )
    return paths


def find_files(
    paths: Sequence[str], storage_options: Mapping[str, Any] | None, in_tables: bool = False
) -> list[Found]:
    """Each once, in natural order, so that part_2 comes before part_10."""
    signs = Signs()
    places = [(*open_tree(path, storage_options), path.endswith("/")) for path in paths]
    groups = each([tree for tree, _, _ in places], lambda place: _expand(*place, signs), places)
    met = sorted((item for group in groups for item in group), key=_reading_order)
    found = _with_spelled_keys(_once_each(met))
    if left := signs.uncommitted({item.file.name: item.tree for item in found if not item.named}):
        found = [item for item in found if item.file.name not in left]
        others = f", as are {len(left) - 1:,} more" if len(left) > 1 else ""
        warnings.warn(
            f"{min(left)} is left out{others}: Spark has not committed it, or has replaced it.",
            stacklevel=2,
        )
    folders = {item.folder: item.tree for item in found}
    # Merlin's scripts always name an engine, so that is no consent to a Delta table's old rows.
    refused = {} if in_tables else _REMEDIES
    signs.refuse_tables(folders, refused | {"_delta_log": _DELTA_REMEDY})
    faults = {folder: f"{folder} {_NOT_WHOLE}" for folder in signs.unfinished(folders)}
    return [
        replace(item, fault=faults.get(item.folder), homes=_homes(item, signs)) for item in found
    ]


def split_glob(tree: Tree, path: str) -> tuple[str, list[str]]:
    """The folder where a glob's wildcards begin, and the names and patterns below it."""
    parts = path.split("/")
    for depth, part in enumerate(parts):
        # A folder may really be called "run[1]".
        if _WILDCARD.search(part) and not tree.look("/".join(parts[: depth + 1])):
            folder = "/".join(parts[:depth])
            return folder + "/" * (not folder or folder.endswith(":/")), parts[depth:]
    return path, []


def natural_key(path: str) -> tuple[list[list[str | int]], str]:
    parts = [re.split(r"([0-9]+)", part) for part in path.split("/")]
    return [[int(run) if i % 2 else run for i, run in enumerate(runs)] for runs in parts], path


class _Met(NamedTuple):
    found: Found
    identity: tuple[str, str]  # of its folder, and its own name


def _expand(tree: Tree, path: str, only_folders: bool, signs: Signs) -> list[_Met]:
    with blaming(path):
        entry = tree.look(path)
        if isinstance(entry, File):
            folder, _, name = path.rpartition("/")
            return [_Met(Found(entry, tree, (), True), (tree.identity(folder or "/"), name))]
        if entry:
            return list(_walk(tree, path, [], signs))
        folder, pattern = split_glob(tree, path)
        searchable = pattern and isinstance(tree.look(folder), Folder)
        pattern += ["*"] * only_folders
        if searchable and (met := list(_walk(tree, folder, pattern, signs))):
            return met
    raise FileNotFoundError(
        f"There is nothing at {path!r}. Give a file, a folder, a glob or a list of them; "
        "a relative path starts at the working directory."
    )


class _Visit(NamedTuple):
    """A folder on the way down."""

    path: str
    folders: tuple[str, ...]
    identities: tuple[str, ...]  # of the folders that led here, and its own


def _walk(tree: Tree, root: str, pattern: Sequence[str], signs: Signs) -> Iterator[_Met]:
    """The files that match `pattern`, or lie in a folder that does, level by level."""

    def children(visit: _Visit) -> list[tuple[str, Entry]]:
        def is_wanted(name: str) -> bool:
            names.append(name)
            return matches((*visit.folders, name), pattern, or_leads_on=True)

        names: list[str] = []
        with blaming(visit.path):
            listed = tree.children(visit.path, is_wanted)
        if "_delta_log" in names and visit.path == root and not pattern:
            raise DeltaFolder(f"{root} is a Delta table. {_DELTA_REMEDY}")
        signs.note(visit.path, names)
        return listed

    level = [_Visit(root, (), (tree.identity(root),))]
    while level:
        visits, level = level, []
        for visit, listed in zip(visits, each([tree], children, visits), strict=True):
            for name, entry in listed:
                if isinstance(entry, Folder):
                    level += _descend(tree, visit, name)
                elif matches((*visit.folders, name), pattern):
                    found = Found(entry, tree, visit.folders, False, None if pattern else root)
                    yield _Met(found, (visit.identities[-1], name))


def _descend(tree: Tree, visit: _Visit, name: str) -> list[_Visit]:
    path = join(visit.path, name)
    identity = tree.identity(path)
    if identity in visit.identities:  # a link back to a folder that is being read
        return []
    if any(earlier.startswith(join(identity, "")) for earlier in visit.identities):
        raise DataError(
            f"{path} links to a folder that holds it, so it is unclear which files are meant. "
            "Remove the link, or leave it out with a glob."
        )
    return [_Visit(path, (*visit.folders, name), (*visit.identities, identity))]


def _reading_order(met: _Met) -> tuple[Any, int]:
    # Of two mentions of a file, the one that shows more of its keys comes first.
    return natural_key(met.found.file.name), -len(met.found.folders)


def _once_each(met: Iterable[_Met]) -> list[Found]:
    kept: dict[tuple[str, str], Found] = {}
    repeats = []
    for found, identity in met:
        if first := kept.get(identity):
            if not set(filter(_key, found.folders)) <= set(first.file.name.split("/")):
                raise DataError(
                    f"{first.file.name} and {found.file.name} are one file under different keys. "
                    "Remove the link, or leave one out with a glob. If both count, copy the file."
                )
            repeats.append(found.file.name)
            found = replace(first, named=first.named or found.named)
        kept[identity] = found
    if repeats:
        others = f", as are {len(repeats) - 1:,} more" if repeats[1:] else ""
        warnings.warn(
            f"{repeats[0]} is named or linked twice{others}. Each file is read once.", stacklevel=2
        )
    return list(kept.values())


def _with_spelled_keys(found: list[Found]) -> list[Found]:
    """Add the `key=value` folders that the user spelled out, from where the files' paths part."""
    if not found:
        return found
    above = [item.file.name.split("/")[:-1] for item in found]
    levels = [len(set(names)) for names in zip(*above, strict=False)]
    shared = next((depth for depth, distinct in enumerate(levels) if distinct > 1), len(levels))
    # A key that only some paths have is more likely an accident of naming than a column.
    keys = set.intersection(*({_key(name) for name in names[shared:]} for names in above)) - {""}
    if not keys:
        return found
    spelled = (
        [name for name in names[shared : len(names) - len(item.folders)] if _key(name) in keys]
        for item, names in zip(found, above, strict=True)
    )
    return [
        replace(item, folders=(*names, *item.folders))
        for item, names in zip(found, spelled, strict=True)
    ]


def _homes(found: Found, signs: Signs) -> tuple[str, ...]:
    """The folder that was given; then the file's own, and on up through those that are keys."""
    homes = [found.within] if found.within else []
    for folder in ancestors(found.folder) if found.tree.has_neighbours else ():
        homes.append(folder)
        if not _key(folder.rpartition("/")[2]):
            break
    return tuple(filter(signs.may_be_described, dict.fromkeys(homes)))


def _key(folder: str) -> str:
    return folder.partition("=")[0] if "=" in folder else ""
