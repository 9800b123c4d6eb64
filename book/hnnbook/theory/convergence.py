"""Theorems 11 and 12, on objectives whose Lipschitz constants are known exactly."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from hnnbook.theory.checks import Check
from hnnlib.optim.sam import SAM

STEPS = 500
#: η and ρ̂ at the first step, and the first weight.
STEP_SIZE, RADIUS, START = 0.5, 0.05, 3.0
#: Eq. 181's C_w2 for log cosh, whose L_G and L_H are 1. The loss is convex, so a step of SAM is at
#: least as steep as the gradient, and the proof goes through with β = 1.
WEIGHT_FLOOR = RADIUS + STEP_SIZE / 2
#: E_cur1 and E_cur2. The estimate is wrong by their sum, as far as Theorem 10 allows.
BIAS = 0.05
CURVATURE_FLOOR = 9 * (BIAS**2 + BIAS**2)


def sam_path(steps: int) -> Tensor:
    """w before the first step of SAM on log cosh w and after each, on Theorem 11's schedule."""
    w = nn.Parameter(torch.tensor(START, dtype=torch.float64))
    optimizer = SAM(torch.optim.SGD([w]), nn.ParameterList([w]))

    def closure() -> Any:
        optimizer.zero_grad()
        loss = w.cosh().log()
        loss.backward()
        return loss

    path = [START]
    for t in range(1, steps + 1):
        optimizer.param_groups[0]["lr"] = STEP_SIZE / math.sqrt(t)
        optimizer.rho = RADIUS / math.sqrt(t)
        optimizer.step(closure)
        path.append(w.item())
    return torch.tensor(path, dtype=torch.float64)


def weight_checks(steps: int = STEPS) -> list[Check]:
    """Theorem 11, for each T from 2 to `steps`."""
    path = sam_path(steps)
    least = path[:-1].tanh().square().cummin(0).values[1:]
    losses, t = path.cosh().log(), torch.arange(2, steps + 1, dtype=torch.float64)
    top = (losses[0] - losses[2:]) / STEP_SIZE + WEIGHT_FLOOR * (1 + t.log())  # Eq. 181
    return [
        Check(11, "Eq. 180", "main", least, top / t.log()),
        Check(11, "Eq. 180 over √T", "mended", least, top / t.sqrt()),
    ]


def curvature_check(steps: int = STEPS) -> Check:
    """Theorem 12 on F = (c − 1)²/2, with a row for each end of its range of step sizes."""
    rates = torch.tensor([1 / 8, 1 / 4], dtype=torch.float64)
    path = [torch.full_like(rates, START)]
    for _ in range(steps):
        path.append(path[-1] - rates * (path[-1] - 1 + 2 * BIAS))  # Eq. 132
    squares, t = (torch.stack(path, 1) - 1).square(), torch.arange(1, steps + 1)
    descent = (squares[:, :1] - squares[:, 1:]) / 2
    bound = 64 / 3 * descent / t + CURVATURE_FLOOR  # Eq. 198
    return Check(12, "Eq. 198", "main", squares[:, :-1].cumsum(1) / t, bound)
