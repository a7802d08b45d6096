import fsspec
import pytest

from merlin_lite._sources.parquet.row_group import RowGroup
from merlin_lite._storage import remote_requests
from merlin_lite._storage.remote_file import RemoteFile
from tests.io.s3_server import ISOLATION, Bucket, serving


@pytest.fixture(scope="module")
def server():
    pytest.importorskip("s3fs")
    pytest.importorskip("moto.server")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ISOLATION.items():
            patch.setenv(name, value)
        patch.delenv("AWS_PROFILE", raising=False)
        with serving() as proxy:
            yield proxy


@pytest.fixture
def proxy(server):
    server.reset()
    return server


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between attempts, which are recorded instead of taken."""
    taken = []
    monkeypatch.setattr(remote_requests, "time", type("time", (), {"sleep": taken.append}))
    return taken


@pytest.fixture
def bucket(proxy, pauses):
    return Bucket(proxy)


@pytest.fixture
def upload():
    store = fsspec.filesystem("memory")

    def copy(path):
        store.pipe("/seeks/a.parquet", path.read_bytes())
        return "memory://seeks/a.parquet"

    yield copy
    store.store.pop("/seeks/a.parquet", None)


@pytest.fixture
def fetched(monkeypatch):
    sizes, fill = [], RemoteFile._fill
    monkeypatch.setattr(RemoteFile, "_fill", lambda *a: sizes.append(len(a[2])) or fill(*a))
    return sizes


@pytest.fixture
def scans(monkeypatch):
    """The row group, columns and rows of everything that Arrow decodes."""
    seen, scan = [], RowGroup.scan

    def recorded(group, columns, batch_rows):
        for arrays in scan(group, columns, batch_rows):
            seen.append((group.index, list(columns), len(arrays[columns[0]])))
            yield arrays

    monkeypatch.setattr(RowGroup, "scan", recorded)
    return seen
