"""Trains the recommender with ColossalAI's Booster, which takes the loader as it is.

torchrun --nproc-per-node=2 examples/with_colossalai.py
torchrun --nproc-per-node=2 examples/with_colossalai.py --workers 2
torchrun --nproc-per-node=2 examples/with_colossalai.py --workers 2 --sampler
"""

import argparse
from typing import Any

import colossalai
import torch
from colossalai.accelerator import get_accelerator
from colossalai.booster import Booster
from colossalai.booster.plugin import TorchDDPPlugin
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader

import ratings
from merlin_lite import Dataset, Loader
from options import common_options
from ranks import say
from train import Recommender


def batches_and_sampler(args: argparse.Namespace, plugin: TorchDDPPlugin) -> tuple[Any, Any]:
    """Without `device=`, a loader uses this rank's GPU, and in workers the CPU."""
    dataset = Dataset(ratings.prepare(args.data, None, args.rows))
    if args.sampler:
        rows = dataset.rows(targets="liked")
        batches = plugin.prepare_dataloader(
            rows,
            args.batch_size,
            shuffle=True,
            num_workers=args.workers,
            collate_fn=rows.collate_fn,
        )
        return batches, batches.sampler
    loader = Loader(dataset, args.batch_size, shuffle=True, targets="liked")
    if args.workers:
        return DataLoader(loader, batch_size=None, num_workers=args.workers), loader.sampler
    return loader, loader.sampler


def train(args: argparse.Namespace) -> None:
    plugin, device = TorchDDPPlugin(), get_accelerator().get_current_device()
    booster = Booster(plugin=plugin)
    batches, sampler = batches_and_sampler(args, plugin)

    model = Recommender(ratings.ITEMS)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    model, optimizer, _, batches, _ = booster.boost(model, optimizer, dataloader=batches)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        losses = []
        for features, liked in batches:
            features = {name: tensor.to(device) for name, tensor in features.items()}
            loss = binary_cross_entropy_with_logits(model(features), liked.to(device))
            optimizer.zero_grad()
            booster.backward(loss, optimizer)
            optimizer.step()
            losses.append(loss.detach())
        say(f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}")


if __name__ == "__main__":
    parser = common_options(__doc__, checkpoints=False)
    parser.add_argument("--workers", type=int, default=0, help="DataLoader workers for each rank")
    parser.add_argument("--sampler", action="store_true", help="let the plugin shard and shuffle")
    arguments = parser.parse_args()
    colossalai.launch_from_torch(verbose=False)
    train(arguments)
    torch.distributed.destroy_process_group()
