"""The work that every contender is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

WINDOW = 524_288
# Stacked, the columns `dense_0`, `dense_1`, ... arrive as one tensor, `dense`, and so on.
STACKS = ("dense", "id")
# Padded, a list keeps this many of its last items, with zeros before them.
PADDED_LENGTH = 50


@dataclass(frozen=True)
class Job:
    folder: Path
    device: str = "cpu"
    batch_size: int = 8_192
    window: int = WINDOW
    layout: Literal["plain", "stacked", "padded", "torchrec"] = "plain"
    simulated: bool = False  # whether the GPU is the tests' simulator
    compiled: bool = True  # whether Numba finds the kernels of earlier runs
    # Only merlin_lite has these.
    cache: bool = False
    decoder: str = "auto"
    options: Mapping[str, Any] = field(default_factory=dict)  # for its Loader, over all others

    def stacks(self, columns: list[str]) -> dict[str, list[str]]:
        """Each stacked tensor's name and columns."""
        names = STACKS if self.layout == "stacked" else ()
        return {name: [c for c in columns if c.startswith(f"{name}_")] for name in names}
