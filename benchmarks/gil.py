"""How much of the time some thread of this process holds the GIL. It needs Linux."""

import resource
import threading
import time
from collections.abc import Callable

_PAUSE_SECONDS = 0.001


def gil_share(work: Callable[[], object]) -> float:
    """A thread naps again and again, and notes whether it finds the GIL taken on waking.

    A nap is one voluntary context switch, and waiting for the GIL is at least one more.
    """
    taken: list[bool] = []
    over = threading.Event()

    def sample() -> None:
        while not (taken and over.is_set()):
            before = _switches()
            time.sleep(_PAUSE_SECONDS)
            taken.append(_switches() - before > 1)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        work()
    finally:
        over.set()
        sampler.join()
    return sum(taken) / len(taken)


def _switches() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
