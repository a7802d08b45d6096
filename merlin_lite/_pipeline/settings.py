"""A loader's arguments, once they have been checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch

from merlin_lite.plan.passes import World

USUAL_LIMIT = "2GiB"


@dataclass(frozen=True)
class Settings:
    batch_size: int
    memory_limit: int
    device: torch.device | None
    decoder: str
    world: World | None
    shuffle: bool = False
    seed: int = 0
    seed_fn: Callable[[], Any] | None = None
    window: int | Literal["all"] | None = None
    lanes: int | None = None
    sweeps: int = 1
    is_global: bool = False  # whether `batch_size` is that of all ranks together
    drop_last: bool = False
    even_steps: bool = True
    cache: bool = False
    threads: int | None = None
    as_arrays: bool = False  # NumPy or CuPy arrays in place of tensors

    def rank_batch_size(self, world: int) -> int:
        return max(1, self.batch_size // world) if self.is_global else self.batch_size
