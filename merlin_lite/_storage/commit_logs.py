"""Parts that Spark's own readers pass over: a job that fails or runs again leaves them behind."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from merlin_lite._errors import DataError
from merlin_lite._storage.files import Entry, File
from merlin_lite._storage.trees import Tree, blaming, each, join

_STREAM_LOG = "_spark_metadata"
MARK = re.compile(rf"{_STREAM_LOG}|_(started|committed)_\d+")
_BATCH = re.compile(r"(\d+)(\.compact)?")
_SPARK_PART = re.compile(r"part-\d+-(?:tid-(\d+)-)?[0-9a-f]{8}-.*")


def uncommitted(tree: Tree, folder: str, marks: Collection[str], paths: Sequence[str]) -> set[str]:
    """Those of the `paths` below a folder that its `marks` rule out."""
    parts = {path: part for path in paths if (part := _SPARK_PART.fullmatch(_name(path)))}
    if _STREAM_LOG in marks:
        listed = _streamed(tree, join(folder, _STREAM_LOG))
        return {path for path, part in parts.items() if part[0] not in listed}
    # On Databricks, a job's parts have its number, and each folder has its own marks.
    own = {path: part for path, part in parts.items() if path == join(folder, part[0])}
    jobs = {part[1] for part in own.values()}
    failed = {
        job for job in jobs if f"_started_{job}" in marks and f"_committed_{job}" not in marks
    }
    removed: set[str] = set()
    if len(jobs) > 1:
        with blaming(folder):
            commits = tree.children(
                folder, lambda name: name.startswith("_committed_") and name in marks
            )
        for lines in each([tree], _json_lines, (entry for _, entry in commits)):
            removed.update(name for line in lines for name in line.get("removed", ()))
    return {path for path, part in own.items() if part[1] in failed or part[0] in removed}


def _streamed(tree: Tree, log: str) -> set[str]:
    """The parts' names. They are unique, and the folder may have moved."""
    with blaming(log):
        batches = tree.children(log, _BATCH.fullmatch)
    # A compacted batch lists all the parts before it too.
    first = max((int(name.split(".")[0]) for name, _ in batches if "." in name), default=0)
    read = (entry for name, entry in batches if int(name.split(".")[0]) >= first)
    lines = (line for own in each([tree], _json_lines, read) for line in own)
    return {_name(line.get("path", "")) for line in lines if line.get("action") == "add"}


def _json_lines(entry: Entry) -> list[dict[str, Any]]:
    if not isinstance(entry, File):
        return []
    with blaming(entry.name):
        lines = bytes(entry.read(0, entry.size)).splitlines()
    try:
        return [json.loads(line) for line in lines if line.startswith(b"{")]
    except ValueError as error:
        raise DataError(
            f"Cannot read {entry.name}, which tells which parts are data: {error}. Restore it, or "
            "list the files that you mean."
        ) from None


def _name(path: str) -> str:
    return path.rpartition("/")[2]
