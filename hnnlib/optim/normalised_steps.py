"""Adam's step direction, for a few hyper-parameters."""

import torch
from torch import Tensor

#: Shorter memories than Adam's usual ones, as a run has only some hundreds of updates.
BETAS = (0.8, 0.99)


class NormalisedSteps:
    """Turns noisy gradients of any scale into steps of at most about 1.

    torch's Adam owns its parameter. Here the coordinate itself changes between steps.

    >>> NormalisedSteps(2)(torch.tensor([1e-6, -50.0], dtype=torch.float64)).float()
    tensor([ 1., -1.])
    """

    def __init__(self, size: int) -> None:
        self.moments = torch.zeros(2, size, dtype=torch.float64)
        self.updates = 0

    def __call__(self, gradient: Tensor) -> Tensor:
        self.updates += 1
        betas = torch.tensor(BETAS, dtype=torch.float64).view(2, 1)
        self.moments.lerp_(torch.stack([gradient, gradient**2]), 1 - betas)
        mean, square = self.moments / (1 - betas**self.updates)
        return mean / (square.sqrt() + 1e-30)
