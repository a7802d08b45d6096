"""Trains two towers to retrieve the films that a user rates. A tenth of the ratings is held out.

python examples/two_towers.py
torchrun --nproc-per-node=2 examples/two_towers.py --movielens ml-latest-small
"""

import argparse

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from checkpoint import Checkpoint
from merlin_lite import Bucketize, Categorify, Dataset, Join, Loader, Negatives
from movielens import parse_arguments
from ranks import process_group, say, sum_over_ranks

WIDTH, RETRIEVED = 32, 20


class TwoTowers(nn.Module):
    def __init__(self, sizes: dict[str, int]) -> None:
        super().__init__()
        self.users = nn.Embedding(sizes["userId"], WIDTH)
        self.ids = nn.Embedding(sizes["movieId"], WIDTH)
        self.years = nn.Embedding(sizes["year"], WIDTH)
        self.genres = nn.EmbeddingBag(sizes["genres"], WIDTH, include_last_offset=True)
        for table in self.parameters():
            nn.init.normal_(table, std=0.05)

    def films(self, ids: Tensor, batch: dict[str, Tensor], prefix: str = "") -> Tensor:
        genres = self.genres(batch[f"{prefix}genres__values"], batch[f"{prefix}genres__offsets"])
        films: Tensor = self.ids(ids) + self.years(batch[f"{prefix}year"]) + genres
        return films

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """The sampled softmax loss. Without logQ correction, it would shun popular films."""
        users, films = self.users(batch["userId"]), self.films(batch["movieId"], batch)
        others = self.films(batch["movieId_negatives"], batch, "negative_")
        positive = (users * films).sum(1) - batch["movieId_log_prob"]
        negative = users @ others.T - batch["movieId_negatives_log_prob"]
        negative = negative.masked_fill(batch["movieId_negatives_hits"], -torch.inf)
        return -torch.cat([positive[:, None], negative], 1).log_softmax(1)[:, 0].mean()


def main(args: argparse.Namespace, device: torch.device) -> None:
    ratings = Dataset(args.movielens / "ratings.csv", columns=["userId", "movieId"], device=device)
    train, valid = ratings.split([0.9, 0.1])
    ids = train.fit({"userId": Categorify(), "movieId": Categorify()})

    table = pd.read_csv(args.movielens / "movies.csv")
    table["genres"] = table["genres"].str.split("|")
    table["year"] = table.pop("title").str.extract(r"\((\d{4})\)\s*$")[0].astype("Int64")
    movies = Dataset(table, device=device)
    features = movies.fit({"genres": Categorify(), "year": Bucketize(20)})
    movies = movies.encode({**features, "movieId": ids["movieId"]})

    transforms = [
        Negatives("movieId", 256, counts=ids["movieId"].counts, power=0.75, shared=True),
        Join(movies, on="movieId"),
        Join(movies, on="movieId_negatives", right_on="movieId", prefix="negative_"),
    ]
    loader = Loader(train.encode(ids), args.batch_size, shuffle=True, transforms=transforms)

    torch.manual_seed(0)
    model = TwoTowers({name: e.num_embeddings for name, e in {**ids, **features}.items()})
    parallel = DistributedDataParallel(model.to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    checkpoint = Checkpoint(args.checkpoint, model=model, optimizer=optimizer, loader=loader)
    checkpoint.load()

    for _ in range(loader.state_dict()["epoch"], args.epochs):
        for step, (batch, _) in enumerate(loader, start=1):
            optimizer.zero_grad()
            parallel(batch).backward()
            optimizer.step()
            if step % args.save_every == 0:
                checkpoint.save()
        checkpoint.save()
    evaluate(model, train.encode(ids), valid.encode(ids), movies)


@torch.no_grad()
def evaluate(model: TwoTowers, train: Dataset, valid: Dataset, movies: Dataset) -> None:
    """Ranks the films that are new to a user. One that training never saw counts as a miss."""
    catalogue, rated = (next(Loader(d, d.num_rows, global_size=1))[0] for d in (movies, train))
    ids, pairs = catalogue["movieId"], torch.stack([rated["userId"], rated["movieId"]])
    sizes = model.users.num_embeddings, model.ids.num_embeddings
    seen = torch.sparse_coo_tensor(
        pairs, torch.ones_like(pairs[0]).bool(), sizes, check_invariants=True
    )
    popularity = pairs[1].bincount(minlength=sizes[1]).float()
    films = model.ids.weight.index_copy(0, ids, model.films(ids, catalogue))

    hits = {"two towers": 0, "most popular": 0}
    for batch, _ in Loader(valid, 1024, even_steps=False):
        left_out = seen.index_select(0, batch["userId"]).to_dense() | (popularity == 0)
        both = model.users(batch["userId"]) @ films.T, popularity
        for name, scores in zip(hits, both, strict=True):
            best = torch.where(left_out, -torch.inf, scores).topk(RETRIEVED).indices
            hits[name] += int((best == batch["movieId"][:, None]).sum())
    for name, count in hits.items():
        say(f"{name}: recall at {RETRIEVED} is {sum_over_ranks(count) / valid.num_rows:.4f}")


if __name__ == "__main__":
    with process_group() as device:
        main(parse_arguments(__doc__, epochs=3, batch_size=1024), device)
