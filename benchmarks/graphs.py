"""Link prediction on the Disease and Airport graphs of Chami et al. (2019).

The model is the two-layer hyperbolic GCN of `book/examples/gcn_model.py`, with a c for each layer.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch import Tensor

import hnnlib
from benchmarks.arms import SEEDS, Arm, Scores, changed, compare, rivals
from book.examples.gcn_model import LinkPredictor, link_batch
from hnnlib.errors import MissingDataError
from hnnlib.experiments.folders import resolve_data_dir

GRAPHS, DIMENSIONS = ("disease", "airport"), (2, 16)
STEPS, FIRST_LR, NON_LINKS = 200, 0.02, 10_000
#: At its first value the model is as good as flat.
ARMS = rivals(0.001, 0.1, 0.3, 1, 3, 10)
#: These run on Disease alone, where the choice of c matters most.
ABLATION = changed(
    {
        "The Hessian": {"estimator": "implicit"},
        "Direct gradient only": {"estimator": "direct"},
        "Sharpness at the paper's weight": {"sharpness_weight": 1.0},
    }
) | {"Learned from 0.0001": Arm(1e-4, learner={}, tuned=False)}


def measure(
    graphs: Sequence[str] = GRAPHS, dimensions: Sequence[int] = DIMENSIONS, steps: int = STEPS
) -> dict[str, Any]:
    cases = []
    for name in graphs:
        arms = ARMS | ABLATION if name == "disease" else ARMS
        for dim in dimensions:
            trained = partial(train, *read_graph(name), name == "airport", dim, steps)
            cases.append({"data": name, "dim": dim, "arms": compare(trained, arms, FIRST_LR)})
    return {"settings": {"steps": steps, "seeds": SEEDS}, "cases": cases}


def read_graph(name: str) -> tuple[Tensor, Tensor]:
    """Return the nodes' features, and each link once as a pair of node numbers."""
    path = resolve_data_dir(None) / "graphs" / f"{name}.npz"
    if not path.is_file():
        raise MissingDataError(
            f"There is no {path}. Take the graph from the data folder of HazyResearch/hgcn on "
            "GitHub, and save its features as the array x, and its links, (links, 2), as edges."
        )
    with np.load(path) as file:
        return torch.tensor(file["x"]).float(), torch.tensor(file["edges"]).long()


def train(
    x: Tensor, links: Tensor, by_degree: bool, dim: int, steps: int, arm: Arm, seed: int, lr: float
) -> Scores:
    """Train by Adam on 85% of the links, and return the AUC on 5% and on the other 10%.

    With `by_degree`, a node's degree in the training links is one of its features.
    """
    torch.manual_seed(seed)
    nodes, shuffled = len(x), links[torch.randperm(len(links))]
    val, test, seen = shuffled.tensor_split([len(links) // 20, len(links) * 3 // 20])
    if by_degree:
        x = torch.cat([x, F.one_hot(seen.flatten().bincount(minlength=nodes).clamp(max=6))], 1)
    others = non_links(links, nodes)
    model = LinkPredictor(x, seen, dim, arm.c)
    if arm.joint:
        model.requires_grad_()
    optimizer = torch.optim.Adam(model.parameters(), lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    criterion, held_out = (
        F.binary_cross_entropy_with_logits,
        [link_batch(val, nodes) for _ in range(20)],
    )
    learner = None
    if arm.learner is not None:
        learner = hnnlib.CurvatureLearner(model, criterion, held_out, optimizer, **arm.learner)
    for _ in range(steps):
        pairs, labels = link_batch(seen, nodes)
        optimizer.zero_grad()
        criterion(model(pairs), labels).backward()
        optimizer.step()
        if learner is not None:
            learner.step(pairs, labels)
        schedule.step()

    @torch.no_grad()
    def auc(linked: Tensor, unlinked: Tensor) -> float:
        logits = model(torch.cat([linked, unlinked])).nan_to_num()
        return round(100 * float(roc_auc_score(np.arange(len(logits)) < len(linked), logits)), 3)

    c = [float(f"{layer.ball.c.item():.4g}") for layer in (model.first, model.second)]
    return {"validation": auc(val, others[::2]), "test": auc(test, others[1::2]), "c": c}


def non_links(links: Tensor, nodes: int) -> Tensor:
    """Draw pairs of different nodes that are linked in neither direction."""
    pairs, code = torch.randint(nodes, (NON_LINKS, 2)), torch.tensor([nodes, 1])
    known = torch.cat([links, links.flip(1)]) @ code
    return pairs[~torch.isin(pairs @ code, known) & (pairs[:, 0] != pairs[:, 1])]
