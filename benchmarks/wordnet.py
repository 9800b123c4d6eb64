"""The subtree task of Ganea et al. (2018): does a noun lie under a given one?

A head sees a noun's point as the tangent vector that leads to it. At c = 1 it is then their
hyperbolic MLR, and at c = 0 their logistic regression on log₀.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import joblib
import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.model_selection import train_test_split
from torch import Tensor

import hnnlib
from benchmarks import wordnet_embedding
from hnnbook.search import TRIAL_SEED, best, search
from hnnlib.experiments.folders import resolve_data_dir
from hnnlib.nn.geometry import logmap0

SUBTREES = ("animal", "group", "worker", "mammal")
DIMENSIONS = (2, 4, 8, 16)
ARMS = {
    "flat": {"c": 0.0, "learned": False},
    "fixed": {"c": 1.0, "learned": False},
    "learned": {"c": 1.0, "learned": True},
}
SEEDS = (0, 1, 2)
STEPS, BATCH_SIZE, FIRST_RATE = 400, 256, 0.1

Part = tuple[Tensor, Tensor]


def measure(
    dimensions: Sequence[int] = DIMENSIONS, subtrees: Sequence[str] = SUBTREES
) -> dict[str, Any]:
    pairs, words = wordnet_embedding.read_nouns(wordnet_embedding.wordnet_folder())
    # It is long, so a second attempt goes on where the first one stopped.
    kept = joblib.Memory(resolve_data_dir(None) / "wordnet", verbose=0).cache
    cases, quality = [], {}
    for dim in dimensions:
        points = torch.tensor(kept(_embedding)(pairs.numpy(), dim, wordnet_embedding.EPOCHS))
        quality[dim] = wordnet_embedding.descendants_nearer(points, pairs)
        tangents = logmap0(points, points.new_tensor(1.0)).float().numpy()
        for word in subtrees:
            labels = np.zeros(len(points), np.int64)
            labels[pairs[pairs[:, 1] == words[word], 0]] = 1
            case = {"dim": dim, "subtree": word, "members": int(labels.sum())}
            cases.append(case | {"arms": kept(compare)(tangents, labels, STEPS)})
    settings = {"steps": STEPS, "batch_size": BATCH_SIZE, "seeds": SEEDS}
    sizes = {"nouns": len(points), "pairs": len(pairs), "epochs": wordnet_embedding.EPOCHS}
    return {"settings": settings | sizes, "descendants_nearer": quality, "cases": cases}


def _embedding(pairs: np.ndarray, dim: int, epochs: int) -> np.ndarray:
    return wordnet_embedding.embed(torch.tensor(pairs), dim, epochs).numpy()


def compare(tangents: np.ndarray, labels: np.ndarray, steps: int) -> dict[str, Any]:
    """Each arm's search for a rate on validation data, and then its seeds."""
    trained = partial(train, torch.tensor(tangents), torch.tensor(labels), steps)

    def tuned(arm: dict[str, Any]) -> dict[str, Any]:
        scores = search(FIRST_RATE, lambda lr: trained(TRIAL_SEED, **arm, lr=lr)["val_f1"])
        return {
            "lr": best(scores),
            "trials": sorted(map(list, scores.items())),
            "seeds": [trained(seed, **arm, lr=best(scores)) for seed in SEEDS],
        }

    return {name: tuned(arm) for name, arm in ARMS.items()}


def train(
    tangents: Tensor, labels: Tensor, steps: int, seed: int, c: Any, learned: Any, lr: float
) -> dict[str, float]:
    """SAM on Adam, with as many members as others in a batch. The seed also draws the split."""
    rest, test = train_test_split(
        np.arange(len(labels)), test_size=0.2, stratify=labels, random_state=seed
    )
    rows = (
        *train_test_split(rest, test_size=0.125, stratify=labels[rest], random_state=seed),
        test,
    )
    training, validation, testing = ((tangents[each], labels[each]) for each in rows)
    torch.manual_seed(seed)
    head = hnnlib.HyperbolicHead(tangents.shape[1], 2, c=c, clip=None, shift_scale=1.0)
    optimizer = hnnlib.SAM(torch.optim.Adam(head.parameters(), lr), head)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    held_out = list(_balanced(validation, 30))
    learner = (
        hnnlib.CurvatureLearner(head, F.cross_entropy, held_out, optimizer) if learned else None
    )
    for x, y in _balanced(training, steps):

        def closure(x: Tensor = x, y: Tensor = y) -> Tensor:
            optimizer.zero_grad()
            loss = F.cross_entropy(head(x), y)
            loss.backward()
            return loss

        optimizer.step(closure)
        schedule.step()
        if learner is not None:
            learner.step(x, y)

    def margins(part: Part) -> np.ndarray:
        return head(part[0]).diff()[:, 0].detach().nan_to_num().numpy()

    # Members are rare, so F1 hangs on the threshold, and each arm gets its best on validation.
    precision, recall, thresholds = precision_recall_curve(validation[1], margins(validation))
    threshold = thresholds[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])]
    parts = {"train_f1": training, "val_f1": validation, "f1": testing}
    scores = {name: f1_score(part[1], margins(part) >= threshold) for name, part in parts.items()}
    return {name: round(100 * float(f1), 3) for name, f1 in scores.items()} | {"c": float(head.c)}


def _balanced(part: Part, count: int) -> Iterator[Part]:
    x, y = part
    weights = 1 / y.bincount()[y]
    for rows in torch.multinomial(weights, count * BATCH_SIZE, replacement=True).view(count, -1):
        yield x[rows], y[rows]
