"""Two small models of ratings, and one epoch of Adam."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from benchmarks.order.movielens import Integers, Ratings

WIDTH = 16


class Factorisation(nn.Module):
    """Every weight is one user's or one item's. The first of each vector is its bias."""

    def __init__(self, users: int, items: int) -> None:
        super().__init__()
        self.users = nn.Parameter(0.01 * torch.randn(users, 1 + WIDTH))
        self.items = nn.Parameter(0.01 * torch.randn(items, 1 + WIDTH))

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        user, item = self.users.index_select(0, users), self.items.index_select(0, items)
        return user[:, 0] + item[:, 0] + self.match(user[:, 1:], item[:, 1:])

    def match(self, user: Tensor, item: Tensor) -> Tensor:
        return (user * item).sum(1)


class Network(Factorisation):
    """Layers that all rows share take the place of the dot product."""

    def __init__(self, users: int, items: int) -> None:
        super().__init__(users, items)
        self.layers = nn.Sequential(nn.Linear(2 * WIDTH, 32), nn.ReLU(), nn.Linear(32, 1))

    def match(self, user: Tensor, item: Tensor) -> Tensor:
        return torch.flatten(self.layers(torch.cat([user, item], 1)))


MODELS = {"factorisation": Factorisation, "network": Network}


def held_out_rmse(
    name: str, ratings: Ratings, arrivals: Integers, steps: int, learning_rate: float, seed: int
) -> float:
    """`arrivals` has the step at which each training row comes."""
    torch.manual_seed(seed)
    model = MODELS[name](ratings.users, ratings.items)
    optimizer = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    mean = ratings.training["rating"].mean()

    def columns(rows: pd.DataFrame) -> list[Tensor]:
        series = rows["user"], rows["item"], rows["rating"] - mean
        return [torch.tensor(column.to_numpy()) for column in series]

    in_order = columns(ratings.training.iloc[arrivals.argsort(kind="stable")])
    sizes = np.bincount(arrivals, minlength=steps).tolist()
    for users, items, targets in zip(*(column.split(sizes) for column in in_order), strict=True):
        optimizer.zero_grad()
        # A sum, since a row weighs the same in the whole batch however many of this copy's come.
        (model(users, items) - targets).square().sum().backward()
        optimizer.step()

    users, items, targets = columns(ratings.held_out)
    with torch.no_grad():
        return float((model(users, items) - targets).square().mean().sqrt())
