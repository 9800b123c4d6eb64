"""The usual baseline: c trained with the weights, on the training loss."""

from collections import Counter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib._utils import distributed
from hnnlib.nn.layers import set_curvature
from hnnlib.optim import bilevel


class JointCurvature:
    """c = softplus(θ), as in geoopt's learnable ball, with θ under the weights' SGD schedule."""

    def __init__(
        self, model: nn.Module, criterion: bilevel.Criterion, optimizer: Optimizer
    ) -> None:
        self.model, self.criterion, self.optimizer = model, criterion, optimizer
        self.head = bilevel.find_head(model)
        c = self.head.c.flatten().cpu().double()
        self.theta = c + (-torch.expm1(-c)).log()
        self.velocity = torch.zeros_like(self.theta)
        self.counts: Counter[str] = Counter()

    def step(self, x: Tensor, y: Any) -> None:
        loss = bilevel.as_loss(bilevel.trace(self.model, x, "head", None), y, self.criterion, [])
        c = self.head.c.flatten().clone().requires_grad_()
        slope = distributed.average(torch.autograd.grad(loss([], c), c)[0]).cpu().double()
        if not slope.isfinite().all():
            self.counts["non_finite"] += 1
            return
        group = self.optimizer.param_groups[0]
        self.velocity = group.get("momentum", 0.0) * self.velocity + slope * self.theta.sigmoid()
        self.theta = self.theta - group["lr"] * self.velocity
        set_curvature(self.model, F.softplus(self.theta).view_as(self.head.c))

    def state_dict(self) -> dict[str, Any]:
        return {"theta": self.theta, "velocity": self.velocity, "counts": dict(self.counts)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.theta, self.velocity = state["theta"].cpu(), state["velocity"].cpu()
        self.counts = Counter(state["counts"])
