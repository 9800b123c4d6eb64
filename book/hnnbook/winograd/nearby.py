"""Choosing the step of a finite difference."""

import math
import warnings
from collections.abc import Sequence

from torch import Tensor
from torch.nn.utils import get_total_norm

from hnnbook.winograd.passes import KernelPass

#: The relative change in the last convolution's output at which a Hessian product is most exact.
#: Rounding spoils a smaller one, and the third derivative a larger one.
CHANGE = 2e-3
#: Within this factor of it, a product is right to about 1%.
LEEWAY = 3
_MOST_TRIES = 4


class Nearby:
    """Passes whose weights are a step from those of `base`, and whose ReLUs are as open."""

    def __init__(self, base: KernelPass, weights: Sequence[Tensor]) -> None:
        self.base, self.weights = base, weights
        self.distance = 1e-5 * float(get_total_norm(weights))

    def along(self, direction: Sequence[Tensor]) -> tuple[float, KernelPass]:
        """The multiple of `direction` that was added, and the pass there."""
        base, length = self.base, float(get_total_norm([d.double() for d in direction])) or 1.0
        for _ in range(_MOST_TRIES):
            step = self.distance / length or math.nan  # an infinite direction has no product
            there = [w + step * change for w, change in zip(self.weights, direction, strict=True)]
            moved = KernelPass(base.images, base.forms, there, base)
            before, after = base.layers[-1].z, moved.layers[-1].z
            excess = float((after - before).norm() / before.norm()) / CHANGE
            if not excess > 0:  # nothing moved, or a NaN that the caller will meet
                break
            self.distance /= excess
            if 1 / LEEWAY < excess < LEEWAY:
                break
        else:
            warnings.warn(
                "The Winograd kernels found no good step for a finite difference, so a Hessian "
                "product may be inexact. Without --winograd, torch takes it exactly.",
                RuntimeWarning,
                stacklevel=2,
            )
        return step, moved
