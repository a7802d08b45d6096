"""The time that each thread spends waiting for bytes, as opposed to decoding them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_thread = threading.local()


def seconds_reading() -> float:
    """This thread's total so far."""
    return float(getattr(_thread, "seconds", 0.0))


def add_reading(seconds: float) -> None:
    _thread.seconds = seconds_reading() + seconds


@contextmanager
def reading() -> Iterator[None]:
    before, start = seconds_reading(), time.perf_counter()
    try:
        yield
    finally:
        _thread.seconds = before + time.perf_counter() - start
