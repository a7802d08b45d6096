"""Commits that Spark makes and deltalake only reads, written by the protocol's specification."""

import json
import struct
import uuid
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pyroaring import BitMap64

_MAGIC = 1681511377


def commit(folder: Path, *actions: dict[str, Any]) -> None:
    version = 1 + max(int(log.stem) for log in folder.glob("_delta_log/*.json"))
    (folder / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def logged(folder: Path, kind: str) -> list[Any]:
    logs = sorted(folder.glob("_delta_log/*.json"))
    actions = (json.loads(line) for log in logs for line in log.read_text().splitlines())
    return [action[kind] for action in actions if kind in action]


def deletion_vector(rows: Sequence[int]) -> bytes:
    """Iceberg stores them so too."""
    body: bytes = struct.pack("<I", _MAGIC) + BitMap64(rows).serialize()
    return struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))


def delete_by_vectors(folder: Path, choose: Callable[[Path], Sequence[int]]) -> None:
    """Delete the rows that are chosen in each file, of a table that was only appended to."""
    actions = []
    for add in logged(folder, "add"):
        if rows := choose(folder / unquote(add["path"])):
            stored = folder / f"deletion_vector_{uuid.uuid4()}.bin"
            stored.write_bytes(b"\1" + (content := deletion_vector(rows)))
            vector = {"storageType": "p", "pathOrInlineDv": stored.as_uri(), "offset": 1}
            vector |= {"sizeInBytes": len(content) - 8, "cardinality": len(rows)}
            actions += [{"remove": {"path": add["path"], "dataChange": True}}]
            actions += [{"add": add | {"deletionVector": vector}}]
    commit(folder, *actions)
