"""Join, NextItem and Negatives as a careful user writes them: per batch, in torch, with no loop
over rows."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import torch
from torch import Tensor

Features: TypeAlias = dict[str, Tensor]


class TorchJoin:
    """Finds rows by position, and raises on a missing key."""

    def __init__(self, items: pa.Table, on: str) -> None:
        self._on, self._flat, self._lists = on, {}, {}
        keys = torch.tensor(items["id"].to_numpy())
        self._rows = torch.full((int(keys.max()) + 1,), -1)
        self._rows[keys] = torch.arange(len(keys))
        for name in items.drop_columns("id").column_names:
            column = items[name].combine_chunks()
            if pa.types.is_list(column.type):
                offsets = torch.tensor(column.offsets.to_numpy()).long()
                self._lists[name] = torch.tensor(column.values.to_numpy()), offsets, offsets.diff()
            elif pa.types.is_fixed_size_list(column.type):
                self._flat[name] = torch.tensor(column.values.to_numpy()).view(len(keys), -1)
            else:
                self._flat[name] = torch.tensor(column.to_numpy())

    def __call__(self, features: Features) -> Features:
        is_list = self._on not in features
        rows = self._rows.index_select(0, features[self._on + "__values" * is_list])
        if rows.min() < 0:
            raise KeyError(self._on)
        for name, table in self._flat.items():
            features[name + "__values" * is_list] = table.index_select(0, rows)
            if is_list:
                features[f"{name}__offsets"] = features[f"{self._on}__offsets"]
        for name, (values, starts, all_lengths) in self._lists.items():
            lengths = all_lengths.index_select(0, rows)
            offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
            shifts = (starts.index_select(0, rows) - offsets[:-1]).repeat_interleave(lengths)
            features[f"{name}__values"] = values.index_select(0, shifts + torch.arange(len(shifts)))
            features[f"{name}__offsets"] = offsets
        return features


def torch_next_item(features: Features, length: int, at_random: bool) -> Features:
    """`items`, `dwell` and `next`, padded on the right."""
    offsets = features["items__offsets"]
    pairs = (offsets.diff() - 1).clamp(min=0)
    spare = (pairs - length).clamp(min=0)
    skipped = (torch.rand(len(spare)) * (spare + 1)).long() if at_random else spare
    steps = torch.arange(length)
    is_padding = steps >= pairs[:, None]
    places = ((offsets[:-1] + skipped)[:, None] + steps).masked_fill_(is_padding, 0).view(-1)

    def padded(values: Tensor) -> Tensor:
        return values.index_select(0, places).view(-1, length).masked_fill_(is_padding, 0)

    items, dwell = features["items__values"], features["dwell__values"]
    return {"items": padded(items), "dwell": padded(dwell), "next": padded(items[1:])}


class TorchNegatives:
    """Draws by the alias method, which beats `torch.multinomial`, and again where it has to."""

    def __init__(self, ids: int, count: int, weights: npt.NDArray[Any] | None) -> None:
        self._ids, self._count = ids, count
        self._alias = None if weights is None else _alias_table(weights)
        shares = np.ones(ids - 1) if weights is None else weights[1:]
        self._log_probs = torch.tensor(np.append(0, np.log(shares / shares.sum()))).float()

    def __call__(self, features: Features) -> Features:
        item = features["item"]
        drawn = self._draw(len(item) * self._count).view(-1, self._count)
        avoided = item[:, None]
        if "items__values" in features:
            lengths = features["items__offsets"].diff()
            avoided = avoided.repeat(1, int(lengths.max()) + 1)
            avoided[torch.arange(avoided.shape[1]) < lengths[:, None]] = features["items__values"]
            avoided = avoided.sort().values
        rows, places = _is_among(drawn, avoided).nonzero(as_tuple=True)
        while len(rows):
            drawn[rows, places] = again = self._draw(len(rows))
            hits = _is_among(again[:, None], avoided[rows])[:, 0]
            rows, places = rows[hits], places[hits]

        if self._alias:
            log_probs = self._log_probs.index_select(0, drawn.view(-1)).view_as(drawn)
        else:
            log_probs = torch.full(drawn.shape, float(self._log_probs[1]))
        return features | {
            "item_negatives": drawn,
            "item_negatives_log_prob": log_probs,
            "item_log_prob": self._log_probs.index_select(0, item),
        }

    def _draw(self, count: int) -> Tensor:
        ids = torch.randint(1, self._ids, (count,))
        if self._alias is None:
            return ids
        stays, others = (table.index_select(0, ids) for table in self._alias)
        return torch.where(torch.rand(count) < stays, ids, others)


def _is_among(ids: Tensor, sorted_rows: Tensor) -> Tensor:
    if sorted_rows.shape[1] == 1:
        return ids == sorted_rows
    places = torch.searchsorted(sorted_rows, ids).clamp_(max=sorted_rows.shape[1] - 1)
    return sorted_rows.gather(1, places) == ids


def _alias_table(weights: npt.NDArray[Any]) -> tuple[Tensor, Tensor]:
    """For each id from 1 on, how likely it is to stay, and what replaces it otherwise."""
    stays = (weights * (len(weights) - 1) / weights[1:].sum()).tolist()
    others = list(range(len(stays)))
    light, heavy = ([i for i in others[1:] if (stays[i] < 1) == side] for side in (True, False))
    while light and heavy:
        i = light.pop()
        others[i] = giver = heavy[-1]
        stays[giver] -= 1 - stays[i]
        if stays[giver] < 1:
            light.append(heavy.pop())
    return torch.tensor(stays), torch.tensor(others)
