"""Predicts clicks from Criteo's log as it is published, with no copy of it.

python examples/criteo.py
torchrun --nproc-per-node=2 examples/criteo.py --criteo train.txt
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.parallel import DistributedDataParallel

from click_log import COUNTS, IDS, NAMES, generated
from dlrm import DLRM, auc
from merlin_lite import Categorify, Dataset, Loader, Normalize, Stack
from ranks import process_group, say


def train(args: argparse.Namespace, device: torch.device) -> None:
    path = args.criteo or generated(args.data, args.rows)
    log = Dataset(
        path,
        device=device,
        names=NAMES,
        column_types=dict.fromkeys(IDS, "string"),
        pad_short_rows=True,  # some copies have lost their trailing tabs
        dtypes={"label": "float32"},
    )
    training, held_out = log.split([0.8, 0.2])

    # Every rank fits the same encoders, and they never see a held-out row.
    spec = {id_: Categorify(min_count=10) for id_ in IDS} | {c: Normalize(log=True) for c in COUNTS}
    encoders = training.fit(spec)
    # Half of the rows without a click go, and the others weigh double.
    training = training.downsample(0.5, where=[("label", "==", 0)], weight="weight")

    stacks = [Stack("counts", COUNTS), Stack("ids", IDS)]
    new_loader = partial(Loader, targets="label", transforms=stacks)
    loader = new_loader(training.encode(encoders), args.batch_size, shuffle=True)

    torch.manual_seed(0)
    model = DLRM(len(COUNTS), [encoders[name].num_embeddings for name in IDS]).to(device)
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003, fused=True)
    for _ in range(args.epochs):
        for batch, label in loader:
            loss = log_loss(parallel(batch["counts"], batch["ids"]), label, batch["weight"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    evaluate(model, new_loader(held_out.encode(encoders), 8192))


@torch.no_grad()
def evaluate(model: nn.Module, loader: Loader) -> None:
    own = [(model(batch["counts"], batch["ids"]).cpu(), label.cpu()) for batch, label in loader]
    by_rank = [own] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(by_rank, own)
    scores, labels = map(torch.cat, zip(*(pair for own in by_rank for pair in own), strict=True))

    say(f"{len(labels):,} held-out rows")
    for name, logits in ("click rate", labels.mean().logit().expand_as(labels)), ("DLRM", scores):
        say(f"{name:>10}: AUC {auc(logits, labels):.3f}, log loss {log_loss(logits, labels):.3f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "--criteo", type=Path, help="Criteo's train.txt, or a day of it; by default, one is made up"
    )
    add("--rows", type=int, default=100_000, help="how many rows to make up")
    add("--data", type=Path, default="build/example", help="where to keep them")
    add("--epochs", type=int, default=2)
    add("--batch-size", type=int, default=256, help="rows per step, on each rank")
    return parser.parse_args()


if __name__ == "__main__":
    arguments = parse_arguments()
    with process_group() as device:
        train(arguments, device)
