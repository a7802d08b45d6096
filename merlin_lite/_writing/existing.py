"""What an output folder holds already, and whether it may be replaced."""

import os
import re
from dataclasses import dataclass, field

from merlin_lite._sources.hive import folder_key
from merlin_lite._sources.parquet.source import ParquetSource
from merlin_lite._sources.source import Source
from merlin_lite._storage.files import File
from merlin_lite._storage.globs import is_side_file
from merlin_lite._storage.signs import CONVERSIONS, TABLES, UNFINISHED, Signs
from merlin_lite._storage.trees import Tree, each, join
from merlin_lite._writing.scratch import SCRATCH_NAME, scratch_name

# As we, Spark, Dask, pyarrow and Merlin name a dataset's files. Others may be anyone's.
_OF_A_DATASET = re.compile(
    r"part[-_.][0-9].*\.parquet|\.part[-_.].*\.crc|\._SUCCESS\.crc"
    r"|_SUCCESS|_metadata|_common_metadata|_metadata\.json|_file_list\.txt|schema\.pbtxt"
    f"|{re.escape(CONVERSIONS)}"
)


@dataclass
class ExistingFiles:
    """Paths within the folder. A folder's ends in a slash, and the top one is empty."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    marked: list[str] = field(default_factory=list)  # the folders that are marked as unfinished
    scratches: list[str] = field(default_factory=list)

    @property
    def parts(self) -> list[str]:
        return [file for file in self.files if file.rpartition("/")[2].startswith("part")]

    def finished_appends(self) -> set[str]:
        """The scratch folders of appends that had nothing left to do but remove them."""
        ids = (part.removesuffix(".parquet").rpartition("-")[2] for part in self.parts)
        names = {scratch_name(write_id, appends=True) for write_id in ids}
        return set() if self.marked else names.intersection(self.scratches)

    def names(self) -> set[str]:
        return {*self.files, *(folder + UNFINISHED for folder in self.marked), *self.scratches}


def refuse_file_or_table(tree: Tree, root: str) -> None:
    if isinstance(tree.look(root), File):
        raise FileExistsError(f"{root} is a file. Give a folder that is new or empty.")
    remedy = "Write with its own library, or to another folder."
    Signs().refuse_tables({root: tree}, dict.fromkeys(TABLES, remedy))


def survey(tree: Tree, root: str) -> ExistingFiles:
    """Refuses a folder that holds more than a dataset. Hidden files are left out, and alone."""
    existing, level = ExistingFiles(), [""]
    while level:
        existing.folders += level
        listings = each([tree], lambda folder: tree.names(join(root, folder)), level)
        found = [(f, *e) for f, names in zip(level, listings, strict=True) for e in names.items()]
        level = []
        for folder, name, is_folder in found:
            if is_folder and not folder and SCRATCH_NAME.fullmatch(name):
                existing.scratches.append(name)
            elif is_folder and folder_key(name) and not name.startswith("."):
                level.append(f"{folder}{name}/")
            elif not is_folder and name == UNFINISHED:
                existing.marked.append(folder)
            elif not is_folder and _OF_A_DATASET.fullmatch(name):
                existing.files.append(folder + name)
            elif not _can_stay(folder + name, is_folder):
                raise FileExistsError(
                    f"{root} holds {folder + name!r}, which is not part of a dataset as "
                    "to_parquet writes them, and is never overwritten. Give a folder that is new "
                    "or empty."
                )
    return existing


def _can_stay(path: str, is_folder: bool) -> bool:
    if path == ".merlin":
        return is_folder  # the schema file would be written through a link
    return path.rpartition("/")[2].startswith(".") or path == "lost+found"


def refuse_own_source(root: str, source: Source) -> None:
    inside = join(_place(root), "")
    origins = source.origins()
    for file, _ in (own for origin in origins for own in origin.pieces_by_file()):
        folder, _, name = file.name.rpartition("/")
        # It may be a link that lies in the folder, or one that leads into it.
        places = join(_place(f"{folder}/"), name), _place(file.name)
        if any(join(place, "").startswith(inside) for place in places):
            raise ValueError(
                f"{root} holds {file.name}, which this dataset is read from. Write to another "
                "folder."
            )
    parquet = (origin for origin in origins if isinstance(origin, ParquetSource))
    for folder in (own for origin in parquet for own in origin.whole_folders):
        above = join(_place(folder), "")
        between = inside.removeprefix(above).split("/")
        if inside.startswith(above) and not any(map(is_side_file, between)):
            raise ValueError(
                f"{root} is inside {folder}, which this dataset is read from, and which would "
                "then hold each row twice. Write beside that folder."
            )


def _place(path: str) -> str:
    """The same for all spellings of a path, such as s3:// and s3a://."""
    _, separator, rest = path.partition("://")
    return separator + rest.strip("/") if separator else os.path.realpath(path)
