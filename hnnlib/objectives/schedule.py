"""How long a stage trains, with which optimiser, and at what learning rate."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import nn

OptimizerName = Literal["sgd", "nesterov", "adam"]
Decay = Literal["cosine", "constant", "step"]


@dataclass(frozen=True)
class Schedule:
    epochs: int
    lr: float
    weight_decay: float
    momentum: float = 0.9
    optimizer: OptimizerName = "sgd"
    decay: Decay = "cosine"
    #: The share of training over which the learning rate rises linearly from 0.
    warmup: float = 0.0
    #: For decay="step": the shares of training after which the learning rate falls tenfold.
    milestones: tuple[float, ...] = ()

    def rate(self, step: int, total: int) -> float:
        """Return the learning rate of step `step`, counted from 0, out of `total`.

        >>> Schedule(epochs=1, lr=0.2, weight_decay=0).rate(50, 100)
        0.1
        """
        rate = self.lr * min(1.0, (step + 1) / max(self.warmup * total, 1))
        if self.decay == "cosine":
            return rate * (1 + math.cos(math.pi * step / total)) / 2
        if self.decay == "step":
            return rate * 0.1 ** sum(step >= round(share * total) for share in self.milestones)
        return rate

    def scaled(self, share: float, **changes: Any) -> "Schedule":
        """Return a further stage's schedule, with `share` times the epochs, rounded up.

        >>> Schedule(epochs=200, lr=0.1, weight_decay=0).scaled(0.15).epochs
        30
        """
        return replace(self, epochs=max(math.ceil(round(share * self.epochs, 6)), 1), **changes)

    def make_optimizer(self, params: list[nn.Parameter]) -> torch.optim.Optimizer:
        # A fused optimiser can skip a step on the device, so the CPU need not wait to find out.
        fused = params[0].device.type in ("cpu", "cuda")
        shared: dict[str, Any] = {"weight_decay": self.weight_decay, "fused": fused}
        if self.optimizer == "adam":
            return torch.optim.Adam(params, self.lr, **shared)
        nesterov = self.optimizer == "nesterov" and self.momentum > 0
        return torch.optim.SGD(params, self.lr, self.momentum, nesterov=nesterov, **shared)
