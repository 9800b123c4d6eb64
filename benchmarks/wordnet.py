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
from benchmarks.arms import SEEDS, Arm, Scores, changed, compare, rivals
from hnnlib.experiments.folders import resolve_data_dir
from hnnlib.nn.geometry import logmap0

SUBTREES = ("animal", "group", "worker", "mammal")
DIMENSIONS = (2, 4, 8)
STEPS, BATCH_SIZE, FIRST_LR = 400, 256, 0.1
#: The head measures its scales, so one sweep serves all three: c on features × s acts as c·s².
ARMS = rivals(0, 0.3, 1, 3, 10) | {
    f"Learned from {c:g}, features × {scale:g}": Arm(c, {}, scale=scale, tuned=False)
    for c in (1, 1e-4)
    for scale in (0.3, 1, 3)
    if (c, scale) != (1, 1)
}
#: These run in 4 dimensions alone.
ABLATION = changed(
    {
        "No calibration": {"calibrate": False},
        "No guard": {"guard": None},
        "The Hessian": {"estimator": "implicit"},
        "Direct gradient only": {"estimator": "direct"},
        "Sharpness at the paper's weight": {"sharpness_weight": 1.0},
    }
)

Part = tuple[Tensor, Tensor]


def measure(
    dimensions: Sequence[int] = DIMENSIONS, subtrees: Sequence[str] = SUBTREES
) -> dict[str, Any]:
    pairs, words = wordnet_embedding.read_nouns(wordnet_embedding.wordnet_folder())
    # The embeddings are slow to fit, and do not depend on the code that is measured.
    kept = joblib.Memory(resolve_data_dir(None) / "wordnet", verbose=0).cache
    cases, quality = [], {}
    for dim in dimensions:
        points = torch.tensor(kept(_embedding)(pairs.numpy(), dim, wordnet_embedding.EPOCHS))
        quality[dim] = wordnet_embedding.descendants_nearer(points, pairs)
        tangents = logmap0(points, points.new_tensor(1.0)).float()
        for word in subtrees:
            labels = torch.zeros(len(points), dtype=torch.long)
            labels[pairs[pairs[:, 1] == words[word], 0]] = 1
            arms = ARMS | ABLATION if dim == 4 else ARMS
            found = compare(partial(train, tangents, labels, STEPS), arms, FIRST_LR)
            cases.append({"data": word, "dim": dim, "members": int(labels.sum()), "arms": found})
    settings = {"steps": STEPS, "batch_size": BATCH_SIZE, "seeds": SEEDS}
    sizes = {"nouns": len(points), "pairs": len(pairs), "epochs": wordnet_embedding.EPOCHS}
    return {"settings": settings | sizes, "descendants_nearer": quality, "cases": cases}


def _embedding(pairs: np.ndarray, dim: int, epochs: int) -> np.ndarray:
    return wordnet_embedding.embed(torch.tensor(pairs), dim, epochs).numpy()


def train(tangents: Tensor, labels: Tensor, steps: int, arm: Arm, seed: int, lr: float) -> Scores:
    """Train by Adam, with as many members as others in a batch. The seed also draws the split."""
    rest, test = train_test_split(
        np.arange(len(labels)), test_size=0.2, stratify=labels, random_state=seed
    )
    rows = (
        *train_test_split(rest, test_size=0.125, stratify=labels[rest], random_state=seed),
        test,
    )
    training, validation, testing = ((arm.scale * tangents[each], labels[each]) for each in rows)
    torch.manual_seed(seed)
    head = hnnlib.HyperbolicHead(tangents.shape[1], 2, c=arm.c, clip=None)
    raw_c = torch.tensor(float(arm.c)).expm1().log().requires_grad_(arm.joint)  # as geoopt holds it
    optimizer = torch.optim.Adam([*head.parameters(), raw_c], lr, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    held_out, learner = list(_balanced(validation, 40)), None
    if arm.learner is not None:
        learner = hnnlib.CurvatureLearner(head, F.cross_entropy, held_out, optimizer, **arm.learner)
    for x, y in _balanced(training, steps):
        if arm.joint:
            head.c = F.softplus(raw_c)
        optimizer.zero_grad()
        F.cross_entropy(head(x), y).backward()
        optimizer.step()
        if learner is not None:
            learner.step(x, y)
        schedule.step()

    def margins(part: Part) -> np.ndarray:
        return head(part[0]).diff()[:, 0].detach().nan_to_num().numpy()

    # Members are rare, so F1 hangs on the threshold, and each arm gets its best on validation.
    precision, recall, thresholds = precision_recall_curve(validation[1], margins(validation))
    threshold = thresholds[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])]
    parts = {"validation": validation, "test": testing}
    scores = {name: f1_score(part[1], margins(part) >= threshold) for name, part in parts.items()}
    c = float(f"{head.c.item() * arm.scale**2:.4g}")  # on the features as they are
    return {name: round(100 * float(f1), 3) for name, f1 in scores.items()} | {"c": [c]}


def _balanced(part: Part, count: int) -> Iterator[Part]:
    x, y = part
    weights = 1 / y.bincount()[y]
    for rows in torch.multinomial(weights, count * BATCH_SIZE, replacement=True).view(count, -1):
        yield x[rows], y[rows]
