"""The usual baseline: c trained with the weights, on the training loss."""

from collections import Counter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib._utils import distributed
from hnnlib.nn.numerics import inverse_softplus
from hnnlib.optim.bilevel import Criterion, Problem
from hnnlib.optim.model_curvatures import ModelCurvatures


class JointCurvature:
    """Trains c on the training loss, by SGD with the weights' learning rate and momentum.

    The trained parameter is θ, where c = softplus(θ) as in geoopt's ball.
    """

    def __init__(self, model: nn.Module, criterion: Criterion, optimizer: Optimizer) -> None:
        self.model, self.criterion, self.optimizer = model, criterion, optimizer
        self._curvatures = ModelCurvatures(model, [])
        c = self._curvatures.read().double()
        self.theta = inverse_softplus(c)
        self.velocity = torch.zeros_like(self.theta)
        self._failures = c.new_zeros((), dtype=torch.long)
        self._loaded_counts: Counter[str] = Counter()

    @property
    def counts(self) -> Counter[str]:
        return self._loaded_counts + Counter(non_finite=int(self._failures))

    def step(self, x: Tensor, y: Any) -> None:
        self.update(x, y)

    def update(self, x: Tensor, y: Any) -> None:
        """Take one step. It changes only tensors, in place, so a CUDA graph can capture it."""
        with Problem(self.model, self._curvatures, []) as problem:
            slope = problem.expand(self.criterion, x, y, second_order=False).slope
        slope = distributed.average(slope).double()
        finite, group = slope.isfinite().all(), self.optimizer.param_groups[0]
        self._failures += ~finite
        velocity = group.get("momentum", 0.0) * self.velocity + slope * self.theta.sigmoid()
        self.velocity.copy_(velocity.where(finite, self.velocity))
        self.theta -= (group["lr"] * velocity).where(finite, 0.0)
        self._curvatures.write(F.softplus(self.theta))

    def state_dict(self) -> dict[str, Any]:
        return {"theta": self.theta, "velocity": self.velocity, "counts": dict(self.counts)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.theta.copy_(state["theta"])
        self.velocity.copy_(state["velocity"])
        self._failures.zero_()
        self._loaded_counts = Counter(state["counts"])
