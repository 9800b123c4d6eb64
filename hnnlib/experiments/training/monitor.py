"""What a run measures after each epoch, and at its end."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hnnlib._utils.model_state import preserved
from hnnlib.errors import DataError
from hnnlib.measure.landscape import sharpness_curve
from hnnlib.nn.head import true_gradients
from hnnlib.nn.layers import find_ball
from hnnlib.objectives.base import Evaluation, Objective, Stage

#: Sharpness is Eq. 69 at this radius, on a fixed sample of the training set.
SHARPNESS_RADIUS = 0.05
EPOCH_SAMPLES = 64
FINAL_SAMPLES = 1024


class Monitor:
    def __init__(self, objective: Objective) -> None:
        self.batches = objective.diagnostic_batches(EPOCH_SAMPLES)

    def measure(self, stage: Stage, validation: Evaluation) -> dict[str, float | None]:
        sharpness = _sharpness(stage.model, self.batches)
        return {
            "val_accuracy": validation.metrics.get("accuracy"),
            "val_nll": validation.metrics.get("nll"),
            "sharpness": sharpness if math.isfinite(sharpness) else None,
            **_geometry(stage.model),
        }


def final_results(objective: Objective) -> tuple[dict[str, float], dict[str, Any]]:
    """The only place where a run's metrics meet the test set."""
    model = objective.model
    test, validation = objective.evaluate(model, "test"), objective.evaluate(model, "val")
    sample = objective.diagnostic_batches(FINAL_SAMPLES)
    with torch.no_grad(), preserved(model, training=False):
        right = torch.cat([model(x).argmax(1) == y for x, y in sample])
    metrics = test.metrics | {f"val_{name}": value for name, value in validation.metrics.items()}
    metrics |= {"train_accuracy": 100 * float(right.float().mean()), **_geometry(model)}
    metrics["sharpness"] = _sharpness(model, sample)
    head = find_ball(model)
    several = head is not None and head.c.numel() > 1
    return metrics, test.details | ({"curvatures": head.c.tolist()} if head and several else {})


def _sharpness(model: nn.Module, batches: list[tuple[Tensor, Tensor]]) -> float:
    def loss(batch: tuple[Tensor, Tensor]) -> Tensor:
        return F.cross_entropy(model(batch[0]), batch[1])

    params = [p for p in model.parameters() if p.requires_grad]
    if not params:
        return 0.0
    try:
        with preserved(model, training=False), true_gradients(model):
            return float(sharpness_curve(loss, params, [SHARPNESS_RADIUS], batches=batches))
    except DataError:  # the loss or its gradient is not finite
        return math.nan


def _geometry(model: nn.Module) -> dict[str, float]:
    """c, which is 0 for a Euclidean model and the mean over a product's balls, and the radius."""
    head = find_ball(model)
    if head is None:
        return {"c": 0.0}
    return {"c": float(head.c.mean())} | ({} if head.clip is None else {"clip": float(head.clip)})
