"""The usual baseline: c trained with the weights, on the training loss."""

from collections import Counter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib._utils import distributed
from hnnlib.nn.layers import curved_modules
from hnnlib.optim import bilevel


class JointCurvature:
    """c = softplus(θ), as in geoopt's learnable ball, with θ under the weights' SGD schedule."""

    def __init__(
        self, model: nn.Module, criterion: bilevel.Criterion, optimizer: Optimizer
    ) -> None:
        self.model, self.criterion, self.optimizer = model, criterion, optimizer
        self.head = bilevel.find_head(model)
        c = self.head.c.flatten().double()
        self.theta = c + (-torch.expm1(-c)).log()
        self.velocity = torch.zeros_like(self.theta)
        self._failures = c.new_zeros((), dtype=torch.long)
        self._loaded_counts: Counter[str] = Counter()

    @property
    def counts(self) -> Counter[str]:
        return self._loaded_counts + Counter(non_finite=int(self._failures))

    def step(self, x: Tensor, y: Any) -> None:
        self.update(x, y)

    def update(self, x: Tensor, y: Any) -> None:
        """It changes only tensors, in place, so a CUDA graph can hold it."""
        loss = bilevel.as_loss(bilevel.trace(self.model, x, "head", None), y, self.criterion, [])
        c = self.head.c.flatten().clone().requires_grad_()
        slope = distributed.average(torch.autograd.grad(loss([], c), c)[0]).double()
        finite, group = slope.isfinite().all(), self.optimizer.param_groups[0]
        self._failures += ~finite
        velocity = group.get("momentum", 0.0) * self.velocity + slope * self.theta.sigmoid()
        self.velocity.copy_(velocity.where(finite, self.velocity))
        self.theta -= (group["lr"] * velocity).where(finite, 0.0)
        for module in curved_modules(self.model):
            module.c.copy_(F.softplus(self.theta).view_as(self.head.c))

    def state_dict(self) -> dict[str, Any]:
        return {"theta": self.theta, "velocity": self.velocity, "counts": dict(self.counts)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.theta.copy_(state["theta"])
        self.velocity.copy_(state["velocity"])
        self._failures.zero_()
        self._loaded_counts = Counter(state["counts"])
