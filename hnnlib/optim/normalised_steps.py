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
        self.updates = torch.zeros((), dtype=torch.long)
        self._betas = torch.tensor(BETAS, dtype=torch.float64).view(2, 1)

    def to(self, device: torch.device) -> None:
        vars(self).update({name: tensor.to(device) for name, tensor in vars(self).items()})

    def __call__(self, gradient: Tensor) -> Tensor:
        """A gradient that is not finite leaves the state as it was."""
        finite = gradient.isfinite().all()
        self.updates += finite
        moved = self.moments.lerp(torch.stack([gradient, gradient**2]), 1 - self._betas)
        self.moments.copy_(moved.where(finite, self.moments))
        mean, square = moved / (1 - self._betas**self.updates)
        return mean / (square.sqrt() + 1e-30)
