"""Ways to turn a hypergradient into a new curvature (Eq. 132)."""

import torch
from torch import Tensor

#: Steps do not lower the reach below this. The ball is as good as flat there, and below it the
#: hyperboloid loses its precision.
MIN_REACH = 0.03
#: A step multiplies the reach plus this offset by a factor, so that c can both leave 0 and travel
#: far.
REACH_OFFSET = 0.3
#: The share of the running mean of the signs that each update keeps.
MEMORY = 0.6


def plain_descent(c: Tensor, slope: Tensor, step_size: float) -> Tensor:
    """Take the paper's step (Eq. 132). It stops at c = 0, below which there is no ball."""
    return (c - step_size * slope).clamp(min=0)  # Eq. 132


class SignSteps:
    """hnnlib's step rule, which moves the reach √c·radius against the hypergradient's sign.

    The hypergradient's size varies by orders of magnitude during training, so only its sign is
    used. If m is the running mean of the signs, a step adds −lr·m·|m| to log(reach +
    `REACH_OFFSET`). So steps are large while the signs agree, and small while they are noise.

    >>> steps, one = SignSteps(torch.zeros(2)), torch.ones(2)
    >>> steps.move(one, torch.tensor([1e-6, -50.0]), one, lr=0.25, weights_lr=0.1)
    tensor([0.9007, 1.1089])
    """

    def __init__(self, like: Tensor) -> None:
        self.mean_sign = torch.zeros_like(like)
        #: The weights' highest learning rate so far. Below it, c's steps shrink in proportion.
        self.peak_weights_lr = like.new_zeros(())

    def move(
        self, c: Tensor, slope: Tensor, radius: Tensor, lr: float, weights_lr: float | Tensor
    ) -> Tensor:
        """Return the next c. A slope that is not finite leaves the running mean as it was."""
        mean = self.mean_sign.lerp(slope.sign().to(self.mean_sign), 1 - MEMORY)
        self.mean_sign.copy_(mean.where(slope.isfinite().all(), self.mean_sign))
        # The hypergradient assumes that the weights follow c, so c slows down when they do.
        pace = (weights_lr / self.peak_weights_lr.clamp_(min=weights_lr)).nan_to_num()
        step, reach = -lr * pace * mean * mean.abs(), c.sqrt() * radius
        moved = (reach + REACH_OFFSET) * step.exp() - REACH_OFFSET
        return (moved.maximum(reach.clamp(max=MIN_REACH)) / radius).square().where(step != 0, c)
