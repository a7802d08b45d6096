"""The folders of Hugging Face's `datasets`, where caches and other splits lie beside the data."""

import json
import re
from collections.abc import Sequence

from merlin_lite._arguments import listing
from merlin_lite._errors import DataError
from merlin_lite._storage.files import File
from merlin_lite._storage.paths import Found
from merlin_lite._storage.trees import Tree, blaming, each, join

_CACHE = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")


def without_leftovers(found: Sequence[Found]) -> list[Found]:
    """All but the Arrow files that such a folder does not count as its data."""
    met = [item for item in found if not item.named and item.file.name.endswith(".arrow")]
    trees = {item.folder: item.tree for item in met if item.tree.has_neighbours}
    states = each(trees.values(), lambda folder: _data_files(trees[folder], folder), list(trees))
    listed = {folder: own for folder, own in zip(trees, states, strict=True) if own is not None}
    names = {item.file.name for item in found}
    for folder in {item.folder for item in met if item.within} & listed.keys():
        if missing := sorted(listed[folder] - names):
            raise DataError(
                f"{join(folder, 'state.json')} lists {listing(missing)}, which the folder lacks. "
                "Restore the files, or save the dataset again."
            )
        above = folder.rpartition("/")[0]
        splits = sorted(other for other in listed if other.rpartition("/")[0] == above)
        if splits[1:] and join(above, "dataset_dict.json") in names:
            raise DataError(
                f"{above} holds a Hugging Face DatasetDict, whose splits would be mixed: "
                f"{listing(splits)}. Open one of them, or list those that you mean."
            )

    def is_leftover(item: Found) -> bool:
        if item.folder in listed:
            return item.file.name not in listed[item.folder]
        # What `load_dataset` keeps has no list.
        is_cache = _CACHE.fullmatch(item.file.name.rpartition("/")[2])
        return bool(is_cache) and join(item.folder, "dataset_info.json") in names

    leftovers = {item.file for item in met if is_leftover(item)}
    return [item for item in found if item.file not in leftovers]


def _data_files(tree: Tree, folder: str) -> set[str] | None:
    with blaming(path := join(folder, "state.json")):
        try:
            file = tree.look(path)
            state = json.loads(bytes(file.read(0, file.size))) if isinstance(file, File) else {}
            return {join(folder, entry["filename"]) for entry in state["_data_files"]}
        except (PermissionError, ValueError, LookupError, TypeError):  # it is some other state
            return None
