import importlib.util
import os
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from merlin_lite import Dataset
from tests.simulator import simulate
from tests.support import ROOT

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# CUDA reads CUDA_VISIBLE_DEVICES once. This makes it do so before a test can change it.
_HAS_GPU = torch.cuda.is_available()


def _has_protobuf():
    return importlib.util.find_spec("google") and importlib.util.find_spec("google.protobuf")


# Their parameters are made with protobuf, and an error in collecting would stop the whole run.
collect_ignore = [] if _has_protobuf() else ["schema"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Only tests marked `gpu` see one, so that the others run alike on every machine."""
    with pytest.MonkeyPatch.context() as patch:
        if _HAS_GPU and not item.get_closest_marker("gpu"):
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
            patch.setattr(torch.cuda, "device_count", lambda: 0)
            patch.setattr(torch.cuda, "is_available", lambda: False)
        return (yield)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("MERLIN_LITE_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no public test data at {folder}; set MERLIN_LITE_DATA")
    return folder


@pytest.fixture
def counted_by_arrow(monkeypatch):
    """Small buffers too come from Arrow, whose count of bytes then shows any that is left."""
    monkeypatch.setattr("merlin_lite.backends.host.memory._SMALL_BYTES", 0)


@pytest.fixture(params=[False, True], ids=["plain", "restarting"])
def press_ctrl_c(request):
    """For another thread to call. With Polars imported, the signal restarts system calls."""

    def press():
        # Python sleeps through a signal that comes just as its main thread starts to wait.
        time.sleep(0.3)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.3)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.siginterrupt(signal.SIGINT, not request.param)
    yield press
    signal.signal(signal.SIGINT, before)


@dataclass(frozen=True)
class Target:
    """A device and a decoder to run a behavioural test on."""

    device: torch.device
    decoder: str

    def dataset(self, source, *arguments, **options):
        return Dataset(source, *arguments, device=self.device, decoder=self.decoder, **options)


_GPU_TARGETS = [
    "simulated-arrow",
    "simulated-cudf",
    pytest.param("hardware-arrow", marks=pytest.mark.gpu),
    pytest.param("hardware-cudf", marks=pytest.mark.gpu),
]


def _open_target(name):
    kind, _, decoder = name.partition("-")
    if kind == "host":
        yield Target(torch.device("cpu"), "pages")
    elif kind == "simulated":
        with simulate(gpus=2, cudf=decoder == "cudf") as machine:
            yield Target(torch.device("cuda", 1), decoder)
            assert machine.contexts <= {1}
    else:
        yield from _open_hardware(decoder)


def _open_hardware(decoder):
    if not _HAS_GPU:
        pytest.skip("no GPU")
    if decoder == "cudf" and importlib.util.find_spec("pylibcudf") is None:
        pytest.skip("no cuDF")
    import cupy

    # The last GPU, since a loader that ignores its ordinal still works on the first.
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    # The test may select a device and a stream; the next must not inherit them.
    with cupy.cuda.Device():
        yield Target(device, decoder)
        torch.cuda.set_device(device)
        cupy.cuda.Stream(null=True).use()
        torch.cuda.synchronize()  # so that a kernel's fault fails the test that caused it


@pytest.fixture(params=["host", *_GPU_TARGETS])
def target(request):
    yield from _open_target(request.param)


@pytest.fixture(params=_GPU_TARGETS)
def gpu_target(request):
    yield from _open_target(request.param)
