"""A small DLRM (Naumov et al., 2019), and the usual score of click models."""

import torch
from torch import Tensor, nn


class DLRM(nn.Module):
    """Embeds each id and the counts, and judges by the products of all pairs of those vectors."""

    def __init__(self, counts: int, table_sizes: list[int], width: int = 8) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(n, width, padding_idx=0) for n in table_sizes)
        for table in self.tables.parameters():
            table.data *= 0.05
        self.bottom = nn.Sequential(nn.Linear(counts, 64), nn.ReLU(), nn.Linear(64, width))
        pairs = len(table_sizes) * (len(table_sizes) + 1) // 2
        self.top = nn.Sequential(nn.Linear(width + pairs, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, counts: Tensor, ids: Tensor) -> Tensor:
        dense = self.bottom(counts)
        embedded = [table(column) for table, column in zip(self.tables, ids.T, strict=True)]
        vectors = torch.stack([dense, *embedded], dim=1)  # (rows, features, width)
        features = vectors.shape[1]
        left, right = torch.triu_indices(features, features, offset=1, device=ids.device)
        products = (vectors @ vectors.mT)[:, left, right]
        return torch.flatten(self.top(torch.cat([dense, products], dim=1)))


def auc(scores: Tensor, labels: Tensor) -> float:
    """How often a click scores above a row without one. A tie counts half."""
    others = scores[labels == 0].sort().values
    below = [torch.searchsorted(others, scores[labels == 1], right=side) for side in (False, True)]
    return torch.cat(below).double().mean().item() / len(others)
