"""Names beside and above a file that tell how to take it: a table's log, a write's mark..."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from merlin_lite._errors import DataError
from merlin_lite._storage.commit_logs import MARK, uncommitted
from merlin_lite._storage.trees import Tree, ancestors, blaming, each, join

# `to_parquet` keeps this in each folder that is not whole. It is named like the data and is not
# Parquet, so other readers fail on it too.
UNFINISHED = "part-UNFINISHED.parquet"
CONVERSIONS = "_conversions.arrow"
DESCRIPTIONS = ".merlin", "schema.pbtxt", CONVERSIONS
# What `Encoders.save` writes. It is never data, even among a dataset's files.
ENCODERS, VOCABULARY = "encoders.json", re.compile(r"vocabulary-[0-9a-f]{32}\.parquet")
TABLES = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata": "an Iceberg"}
_ICEBERG_VERSION = re.compile(r"(v\d+|\d+-.+?)(\.gz)?\.metadata\.json(\.gz)?")
_NAMES = {UNFINISHED, *DESCRIPTIONS, *TABLES}


class Signs:
    """Remembers what listings showed, to ask a store only about the folders that had none."""

    def __init__(self) -> None:
        self._listed: dict[str, set[str]] = {}
        self._commit_marks: dict[str, set[str]] = {}

    def note(self, folder: str, names: Sequence[str]) -> None:
        self._listed[folder] = _NAMES.intersection(names)
        if marks := set(filter(MARK.fullmatch, names)):
            self._commit_marks[folder] = marks

    def may_be_described(self, folder: str) -> bool:
        return not self._listed.get(folder, _NAMES).isdisjoint(DESCRIPTIONS)

    def unfinished(self, folders: Mapping[str, Tree]) -> set[str]:
        return {folder for folder, _ in self._find(folders, [UNFINISHED])}

    def uncommitted(self, paths: Mapping[str, Tree]) -> set[str]:
        below: dict[str, list[str]] = {}
        for path in paths if self._commit_marks else ():
            for folder in filter(self._commit_marks.get, ancestors(path)):
                below.setdefault(folder, []).append(path)

        def in_folder(folder: str) -> set[str]:
            own = below[folder]
            return uncommitted(paths[own[0]], folder, self._commit_marks[folder], own)

        return set().union(*each(paths.values(), in_folder, below))

    def refuse_tables(self, folders: Mapping[str, Tree], remedies: Mapping[str, str]) -> None:
        """`remedies` has one for each kind of table that is refused, by its key in `TABLES`."""
        above: dict[str, Tree] = {}
        for folder, tree in folders.items():
            # A link may lead into a table.
            real = folder if tree.is_remote else tree.identity(folder)
            above |= dict.fromkeys([*ancestors(folder), *ancestors(real)], tree)
        for folder, name in self._find(above, list(remedies)):
            if name != "metadata" or _has_iceberg_version(above[folder], join(folder, name)):
                raise DataError(
                    f"{folder} is {TABLES[name]} table, and only its {name} folder tells which "
                    f"of its rows were deleted or replaced. {remedies[name]}"
                )

    def _find(self, folders: Mapping[str, Tree], names: Sequence[str]) -> Iterator[tuple[str, str]]:
        def is_there(pair: tuple[str, str]) -> bool:
            with blaming(path := join(*pair)):
                try:
                    return folders[pair[0]].look(path) is not None
                except ConnectionError:
                    raise
                except OSError:  # a reader may be allowed nothing but the data
                    return False

        pairs = list(product(folders, names))
        yield from (pair for pair in pairs if pair[1] in self._listed.get(pair[0], ()))
        asked = [p for p in pairs if p[0] not in self._listed and folders[p[0]].has_neighbours]
        answers = each(folders.values(), is_there, asked)
        yield from (pair for pair, answer in zip(asked, answers, strict=True) if answer)


def _has_iceberg_version(tree: Tree, folder: str) -> bool:
    with blaming(folder):
        try:
            return bool(tree.children(folder, _ICEBERG_VERSION.fullmatch))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
