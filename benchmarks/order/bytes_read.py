"""The bytes that opening a table and one epoch read, from disk and from the tests' S3 server."""

import hashlib
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benchmarks.contenders.loader import new_loader
from benchmarks.contenders.row_groups import files_in
from benchmarks.job import Job

_BUCKET = "tables"


def from_disk(job: Job) -> int:
    """It needs Linux."""
    before = _read_so_far()
    _epoch(job)
    return _read_so_far() - before


def from_s3(job: Job) -> int:
    with _serving(job.folder) as proxy:
        _epoch(job, url=f"s3://{_BUCKET}/", storage_options=proxy.options)
        return int(proxy.sent)


def _epoch(job: Job, **place: Any) -> None:
    with new_loader(job, **place) as loader:
        for _ in loader:
            pass


def _read_so_far() -> int:
    return int(Path("/proc/self/io").read_text().partition("rchar:")[2].split()[0])


@contextmanager
def _serving(folder: Path) -> Iterator[Any]:
    """moto copies a whole object for each range, so it only lists, and the disk serves."""
    s3_server = import_module("tests.io.s3_server")
    os.environ.update(s3_server.ISOLATION)
    os.environ.pop("AWS_PROFILE", None)
    files = {f"/{_BUCKET}/{path.name}": path for path in files_in(folder)}
    proxy = s3_server.Proxy()
    proxy.put(_BUCKET)
    for name in files:
        proxy.put(name[1:])
    ask_moto = proxy.forward

    def sized(entry: re.Match[bytes]) -> bytes:
        return b"%b<Size>%d" % (entry[1], (folder / entry[2].decode()).stat().st_size)

    def forward(method: str, path: str, body: Any, headers: Any) -> tuple[int, Any, bytes]:
        if file := files.get(urlsplit(path).path):
            return _part(file, method, headers.get("Range"))
        status, answer, listing = ask_moto(method, path, body, headers)
        return status, answer, re.sub(rb"(<Key>(.*?)</Key>.*?)<Size>0", sized, listing, flags=re.S)

    proxy.forward = forward
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    try:
        yield proxy
    finally:
        proxy.shutdown()
        proxy.server_close()


def _part(file: Path, method: str, wanted: str | None) -> tuple[int, dict[str, str], bytes]:
    size = file.stat().st_size
    headers = {"Content-Length": str(size), "ETag": f'"{hashlib.md5().hexdigest()}"'}  # as listed
    if not wanted:
        return 200, headers, b"" if method == "HEAD" else file.read_bytes()
    first, last = wanted.removeprefix("bytes=").split("-")
    part = range(size)[int(first) : int(last or size) + 1] if first else range(size)[-int(last) :]
    headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
    with file.open("rb") as opened:
        return 206, headers, os.pread(opened.fileno(), len(part), part.start)
