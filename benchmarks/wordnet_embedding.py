"""WordNet's nouns, embedded in the ball of c = 1 with a loss like Nickel and Kiela's (2017)."""

import os
from functools import cache
from pathlib import Path

import geoopt
import torch
import torch.nn.functional as F
from torch import Tensor

from hnnlib.errors import MissingDataError

EPOCHS, BURN_IN, BATCH_SIZE, NEGATIVES, RATE = 12, 1, 2048, 4, 0.3
_HYPERNYM_POINTERS = ("@", "@i")


def wordnet_folder() -> Path:
    folder = Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet"))
    if not (folder / "data.noun").is_file():
        raise MissingDataError(
            f"{folder} has no data.noun. Install Debian's wordnet-base, or set WNSEARCHDIR to the "
            "dict folder of WordNet 3.0."
        )
    return folder


def _entries(path: Path) -> list[list[str]]:
    lines = path.read_text("utf-8").splitlines()
    return [line.partition("|")[0].split() for line in lines if not line.startswith(" ")]


def read_nouns(folder: Path) -> tuple[Tensor, dict[str, int]]:
    """Every (noun, ancestor) pair of synset numbers, and the number of each word's first sense."""
    synsets = _entries(folder / "data.noun")
    number = {fields[0]: index for index, fields in enumerate(synsets)}
    parents = [
        [number[fields[at + 1]] for at, field in enumerate(fields) if field in _HYPERNYM_POINTERS]
        for fields in synsets
    ]

    @cache
    def ancestors(noun: int) -> frozenset[int]:
        return frozenset(parents[noun]).union(*map(ancestors, parents[noun]))

    pairs = [(noun, above) for noun in range(len(synsets)) for above in sorted(ancestors(noun))]
    # A word's line ends with its senses, the most common first, and its third field counts them.
    words = {word[0]: number[word[-int(word[2])]] for word in _entries(folder / "index.noun")}
    return torch.tensor(pairs), words


def distance(x: Tensor, y: Tensor) -> Tensor:
    """In the ball of c = 1."""
    room = (1 - x.square().sum(-1)) * (1 - y.square().sum(-1))
    return torch.acosh(1 + 1e-12 + 2 * (x - y).square().sum(-1) / room)


def embed(pairs: Tensor, dim: int, epochs: int = EPOCHS) -> Tensor:
    """Points whose descendants lie nearer to them than random nouns do.

    The other way round, an ancestor need only sit near the origin, and subtrees form very slowly.
    """
    generator, nouns = torch.Generator().manual_seed(0), int(pairs.max()) + 1
    ball = geoopt.PoincareBall()
    points = 1e-3 * torch.randn(nouns, dim, generator=generator, dtype=torch.float64)
    for epoch in range(epochs):
        rate = RATE / 10 if epoch < BURN_IN else RATE
        for batch in pairs[torch.randperm(len(pairs), generator=generator)].split(BATCH_SIZE):
            others = torch.randint(nouns, (len(batch), NEGATIVES), generator=generator)
            rows = torch.cat([batch.flip(1), others], 1)
            x = points[rows].requires_grad_()
            loss = -F.log_softmax(-distance(x[:, :1], x[:, 1:]), 1)[:, 0].sum()
            (gradient,) = torch.autograd.grad(loss, x)
            moved, place, uses = rows.flatten().unique(return_inverse=True, return_counts=True)
            total = torch.zeros_like(points[moved]).index_add_(0, place, gradient.flatten(0, 1))
            # An ancestor of many is in a batch hundreds of times, and their sum would throw it.
            slope = ball.egrad2rgrad(points[moved], total / uses[:, None].sqrt())
            points[moved] = ball.retr(points[moved], -rate * slope)
    return points


def descendants_nearer(points: Tensor, pairs: Tensor) -> float:
    """How often, in percent, a descendant is nearer to its ancestor than a random noun is."""
    others = torch.randint(len(points), (len(pairs),), generator=torch.Generator().manual_seed(0))
    noun, ancestor = points[pairs].unbind(1)
    return 100 * float(
        (distance(noun, ancestor) < distance(ancestor, points[others])).double().mean()
    )
