"""However a pass ends, nothing is left behind. The garbage collector is off throughout."""

import gc
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pyarrow as pa
import pytest

from merlin_lite import DataError, Dataset, Loader
from merlin_lite._parallel.task_pool import Pool
from merlin_lite._sources.parquet.page_decoder.decoder import PageDecoder
from tests.simulator import simulate
from tests.support import child_environment, loader_threads, run_python, write_layout

pytestmark = pytest.mark.usefixtures("counted_by_arrow")


@pytest.fixture
def folder(tmp_path):
    return write_layout(tmp_path, [[500] * 4] * 2)


@pytest.fixture(autouse=True)
def _no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def make(dataset, **options):
    # So little memory that row groups are read in parts and much work is still queued.
    return Loader(dataset, 20, True, shuffle_window=200, memory_limit="48KiB", threads=3, **options)


def holdings():
    return len(loader_threads()), descriptors(), pa.total_allocated_bytes()


def descriptors():
    found = set()
    for number in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            found.add((number, os.fstat(number).st_ino))
    return found


def gained_since(before):
    """Other tests' threads may still be closing descriptors, so only new ones count."""
    return tuple(now - then for now, then in zip(holdings(), before, strict=True))


def break_out(loader):
    for _ in loader:
        assert loader_threads()
        break


def raise_inside(loader):
    try:
        for _ in loader:
            raise KeyError
    except KeyError:
        pass


def leave_with_block(loader):
    with loader:
        next(loader), loader.peek()


def peek_then_iterate(loader):
    loader.peek()
    break_out(loader)


ENDINGS = [break_out, raise_inside, leave_with_block, peek_then_iterate, list]


@pytest.mark.parametrize("end", ENDINGS)
def test_a_pass_leaves_nothing_while_its_loader_lives(folder, end):
    loader = make(Dataset(folder, device="cpu"))
    before = holdings()
    end(loader)
    assert gained_since(before) == (0, set(), 0)


def drop_loaders(dataset, count):
    for number in range(count):
        loader = make(dataset, cache=number % 10 == 0)
        if number % 2:
            next(loader)
        else:
            ENDINGS[number // 2 % 4](loader)


@pytest.mark.slow
def test_200_dropped_loaders_leave_nothing(folder):
    dataset = Dataset(folder, device="cpu")
    before = holdings()
    drop_loaders(dataset, 200)
    assert gained_since(before) == (0, set(), 0)


@pytest.mark.parametrize("decoder", ["arrow", "cudf"])
@pytest.mark.slow
def test_200_dropped_loaders_leave_nothing_on_a_gpu(tmp_path, decoder):
    with simulate(gpus=2) as machine:
        dataset = Dataset(write_layout(tmp_path, [[60] * 4]), device=1, decoder=decoder)
        before = holdings()
        drop_loaders(dataset, 200)
        assert machine.peak_bytes[1] > 0
        assert not any(machine.live_bytes.values())
        assert gained_since(before)[:2] == (0, set())
        assert machine.contexts == {1}


def test_an_error_leaves_nothing(folder):
    loader = make(Dataset(folder, device="cpu"))
    (folder / "part_1.parquet").unlink()
    before = holdings()
    try:
        for _ in loader:
            pass
    except DataError:
        assert not loader_threads()
        _ = None
    else:
        pytest.fail("no error")
    assert gained_since(before) == (0, set(), 0)


def test_an_error_on_a_thread_reaches_the_loop_with_its_cause(folder, monkeypatch):
    def broken(*_):
        raise ZeroDivisionError("deep inside") from KeyError("the cause")

    monkeypatch.setattr(PageDecoder, "__call__", broken)
    with pytest.raises(ZeroDivisionError, match="deep inside") as caught:
        next(make(Dataset(folder, device="cpu")))
    assert isinstance(caught.value.__cause__, KeyError)
    assert caught.traceback[-1].name == "broken"


def test_stopping_wakes_a_thread_that_waits(folder, monkeypatch):
    entered, release, decode = threading.Event(), threading.Event(), PageDecoder.__call__
    monkeypatch.setattr(
        PageDecoder, "__call__", lambda *a: (entered.set(), release.wait(), decode(*a))[2]
    )
    loader, outcome = make(Dataset(folder, device="cpu")), []

    def consume():
        with pytest.raises(RuntimeError, match="was stopped"):
            next(loader)
        outcome.append("woken")

    consumer = threading.Thread(target=consume)
    consumer.start()
    entered.wait()
    threading.Timer(0.3, release.set).start()
    loader.stop()
    consumer.join(30)
    assert outcome == ["woken"]


def test_ctrl_c_wakes_a_loop_that_waits(folder, monkeypatch, press_ctrl_c):
    def stall(*arguments, original=PageDecoder.__call__):
        if first.acquire(blocking=False):
            press_ctrl_c()
            woken.append(interrupted.wait(10))
        return original(*arguments)

    def close(pool, original=Pool.close):
        interrupted.set()
        original(pool)

    first, interrupted, woken = threading.Lock(), threading.Event(), []
    monkeypatch.setattr(PageDecoder, "__call__", stall)
    monkeypatch.setattr(Pool, "close", close)
    with pytest.raises(KeyboardInterrupt):
        list(make(Dataset(folder, device="cpu")))
    assert woken == [True]


SCRIPT = """
import sys
from merlin_lite import Dataset, Loader
dataset = Dataset(sys.argv[1], device="cpu")
loader = Loader(dataset, 20, True, shuffle_window=200, memory_limit="48KiB")
iterator = iter(loader)
next(iterator)
"""


@pytest.mark.slow
def test_the_interpreter_exits_with_a_live_iterator(folder):
    assert run_python("-c", SCRIPT, folder).stderr == ""


@pytest.mark.slow
def test_ctrl_c_ends_the_process(folder):
    forever = "print(flush=True)\nwhile True:\n    for _ in loader: pass"
    command = [sys.executable, "-c", SCRIPT + forever, folder]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell that runs the tests in the background has them ignore this signal.
    command[2] = "import signal; signal.signal(2, signal.default_int_handler)" + command[2]
    with subprocess.Popen(command, env=child_environment(), **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=25)
        finally:
            process.kill()
    assert errors.strip().endswith("KeyboardInterrupt")


def test_a_pass_makes_do_with_the_threads_that_it_can_start(folder, monkeypatch):
    start = threading.Thread.start

    def start_only_one(thread):
        if loader_threads():
            raise RuntimeError("can't start new thread")
        start(thread)

    loader = make(Dataset(folder, device="cpu"))
    monkeypatch.setattr(threading.Thread, "start", start_only_one)
    assert len(list(loader)) == len(loader)


def test_stopping_from_another_thread_never_ends_a_pass_early(folder):
    loader, done = make(Dataset(folder, device="cpu")), threading.Event()

    def keep_stopping():
        for _ in range(40):
            done.wait(0.01)
            loader.stop()

    stopper, iterator, ids = threading.Thread(target=keep_stopping), iter(loader), []
    stopper.start()
    while len(ids) < 4000:
        try:
            ids += next(iterator)[0]["id"].tolist()
        except RuntimeError as error:
            if "was stopped" not in str(error):
                raise
    done.set()
    stopper.join()
    assert sorted(ids) == list(range(4000))
