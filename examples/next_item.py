"""Trains SASRec to predict the film that a user watches next. Each user's last film is held out.

python examples/next_item.py
torchrun --nproc-per-node=2 examples/next_item.py --movielens ml-latest-small --checkpoint run.pt
"""

import argparse

import pandas as pd
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from checkpoint import Checkpoint
from merlin_lite import Categorify, Dataset, Loader, Negatives, NextItem, Padding, Vocabulary
from movielens import parse_arguments
from ranks import process_group, say, sum_over_ranks

LENGTH, WIDTH = 30, 48
FIRST_FILM = 2  # after the ids for padding and for unknown films


class SASRec(nn.Module):
    def __init__(self, films: int) -> None:
        super().__init__()
        self.films = nn.Embedding(films, WIDTH)
        nn.init.normal_(self.films.weight, std=0.05)
        self.places = nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, WIDTH, batch_first=True, norm_first=True)

    def states(self, history: Tensor) -> Tensor:
        """(B, LENGTH, WIDTH). Padding is on the right, so no real film attends to it."""
        future = nn.Transformer.generate_square_subsequent_mask(LENGTH, history.device)
        states: Tensor = self.layer(self.films(history) + self.places, future, is_causal=True)
        return states

    def forward(self, batch: dict[str, Tensor], target: Tensor) -> Tensor:
        """The sampled softmax loss, with logQ correction."""
        states = self.states(batch["history"])
        positive = (states * self.films(target)).sum(-1) - batch["next_log_prob"]
        negative = states @ self.films(batch["next_negatives"]).T - batch["next_negatives_log_prob"]
        negative = negative.masked_fill(batch["next_negatives_hits"][:, None], -torch.inf)
        losses = -torch.cat([positive[..., None], negative], -1).log_softmax(-1)[..., 0]
        return (losses * (target != 0)).mean()


def main(args: argparse.Namespace, device: torch.device) -> None:
    ratings = pd.read_csv(args.movielens / "ratings.csv").sort_values(["timestamp", "movieId"])
    histories = ratings.groupby("userId", as_index=False).agg(history=("movieId", list))
    everything = Dataset(histories, device=device)
    earlier = everything.without_last(1, ["history"])
    encoders = earlier.fit({"history": Categorify()})
    films = encoders["history"]

    transforms = [
        NextItem("history", max_length=LENGTH, crop="random"),
        Padding(LENGTH),
        Negatives("next", 128, counts=films.counts, power=0.5, shared=True),
    ]
    train = earlier.encode(encoders)
    loader = Loader(train, args.batch_size, shuffle=True, transforms=transforms, targets="next")

    torch.manual_seed(dist.get_rank())
    model = SASRec(films.num_embeddings).to(device)
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, fused=True)
    checkpoint = Checkpoint(args.checkpoint, model=model, optimizer=optimizer, loader=loader)
    checkpoint.load()

    steps = 0
    for _ in range(loader.state_dict()["epoch"], args.epochs):
        for batch, target in loader:
            optimizer.zero_grad()
            parallel(batch, target).backward()
            optimizer.step()
            if (steps := steps + 1) % args.save_every == 0:
                checkpoint.save()
    checkpoint.save()
    evaluate(model.eval(), everything.encode(encoders), films)


@torch.no_grad()
def evaluate(model: SASRec, dataset: Dataset, films: Vocabulary) -> None:
    """Ranks all films but those seen. A held-out film that training never saw counts as a miss."""
    last = NextItem("history", predict="last")
    loader = Loader(dataset, 256, transforms=last, targets="next", even_steps=False)
    popularity = torch.tensor(films.counts, dtype=torch.float32, device=loader.device)
    hits = {"SASRec": 0, "most popular": 0}
    for step, (batch, target) in enumerate(loader):
        seen, offsets = batch["history__values"], batch["history__offsets"]
        users, lengths = torch.arange(len(target), device=seen.device), offsets.diff()
        recent = lengths.clamp(max=LENGTH)
        places = (offsets[1:] - recent)[:, None] + torch.arange(LENGTH, device=seen.device)
        states = model.states(seen[places.clamp(max=len(seen) - 1)])[users, recent - 1]

        both = states @ model.films.weight.T, popularity.repeat(len(users), 1)
        for name, scores in zip(hits, both, strict=True):
            scores[users.repeat_interleave(lengths), seen] = scores[:, :FIRST_FILM] = -torch.inf
            best = scores.topk(10).indices
            hits[name] += int((best == target[:, None]).sum())
            if step == 0:
                say(f"{name} gives user {batch['userId'][0]} the films {films.decode(best[0])}")
    for name, count in hits.items():
        say(f"{name}: recall at 10 is {sum_over_ranks(count) / dataset.num_rows:.4f}")


if __name__ == "__main__":
    with process_group() as device:
        main(parse_arguments(__doc__, epochs=40, batch_size=32), device)
