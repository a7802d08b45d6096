"""Saving a job, so that it can be killed at any moment and resumed on any number of ranks."""

import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ranks import is_leader, say


class Checkpoint:
    """One file for all that has a `state_dict`, and for the ranks' random states.

    All ranks must call `save` together. With no path, it does nothing.
    """

    def __init__(self, path: Path | None, **parts: Any) -> None:
        self.path = path
        self.parts = parts

    def load(self) -> None:
        if self.path is None or not self.path.exists():
            return
        say(f"Resuming from {self.path}")
        states = torch.load(self.path, map_location="cpu")
        for name, part in self.parts.items():
            part.load_state_dict(states[name])
        # Dropout goes on as it would have. A rank that is new to the job keeps its own state.
        if own := states["random"].get(dist.get_rank()):
            torch.set_rng_state(own["cpu"])
            if "cuda" in own and torch.cuda.is_available():
                torch.cuda.set_rng_state(own["cuda"])

    def save(self) -> None:
        if self.path is None:
            return
        own = {"cpu": torch.get_rng_state()}
        if torch.cuda.is_available():
            own["cuda"] = torch.cuda.get_rng_state()
        by_rank: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(by_rank, own)
        # The loader's state is the same on every rank, as is the model's, so one rank saves.
        if not is_leader():
            return
        states = {name: part.state_dict() for name, part in self.parts.items()}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self.path.with_name(f"{self.path.name}.unfinished")
        with unfinished.open("wb") as file:
            torch.save(states | {"random": dict(enumerate(by_rank))}, file)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(self.path)  # atomic: the old checkpoint or the new, never half of one
