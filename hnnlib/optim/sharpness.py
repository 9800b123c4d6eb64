"""The scope sharpness measure (Eqs. 121 to 129)."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from hnnlib._utils.derivatives import Expansion, Loss, expand
from hnnlib._utils.kernels import twice_differentiable
from hnnlib._utils.precision import true_float32

_FALLBACK_ITERATIONS = 10


def sharpness_measure(gradient_square: Tensor, order: int = 2) -> Tensor:
    """Return the sharpness ŝn = 1 − (1 − ‖g‖²)^(K+1) of a gradient g, for K = `order` (Eq. 125).

    That polynomial leaves [0, 1] for a large gradient, such as a minibatch can have. So above
    ‖g‖² = 1/2 it is replaced by a hyperbola, which has the same value and slope there and rises
    towards 1.

    >>> sharpness_measure(torch.tensor([0.0, 0.5, 4.0]), order=1)
    tensor([0.0000, 0.7500, 0.9833])
    """
    if order < 0:
        raise ValueError(f"The sharpness order must be at least 0, not {order}.")
    low = gradient_square <= 0.5
    polynomial = 0 - torch.expm1((order + 1) * torch.log1p(-gradient_square * low))  # Eq. 125
    excess = (gradient_square - 0.5) * ~low
    return torch.where(low, polynomial, 1 - 0.5 ** (order + 1) / (1 + 2 * (order + 1) * excess))


def sharpest_perturbation(loss: Expansion, radius: float, *, minibatch: bool = False) -> Tensor:
    """Return the step ε̂ of norm `radius` that raises the sharpness most, as a vector (Eq. 128).

    The sharpness rises with ‖g‖², so its gradient points along Hg, for the loss's gradient g and
    Hessian H. At a minimum, g = 0 gives no direction. There ‖g‖ grows fastest along H's dominant
    eigenvector, which power iteration finds. With `minibatch`, that case is not checked, because a
    minibatch's loss is never at its minimum and the check would wait for the device.
    """
    gradient = loss.gradient
    direction = loss.hessian_product(_unit(gradient))
    eps = torch.finfo(gradient.dtype).eps
    if not minibatch and (gradient.norm() <= eps or not direction.any()):
        start = torch.randn(len(gradient), generator=torch.Generator().manual_seed(0), device="cpu")
        direction = start.to(gradient)
        for _ in range(_FALLBACK_ITERATIONS):
            direction = loss.hessian_product(_unit(direction))
    return radius * _unit(direction)  # Eq. 128


@torch.enable_grad()
def scope_sharpness(
    loss: Callable[[list[Tensor]], Tensor],
    params: Iterable[Tensor],
    *,
    radius: float = 0.05,
    order: int = 2,
) -> Tensor:
    """Return the sharpness of `loss` at the sharpest point within `radius` of `params` (Eq. 129).

    >>> scope_sharpness(lambda w: w[0].square().sum(), [torch.zeros(3)], radius=0.1, order=0)
    tensor(0.0400)
    """
    params = list(params)
    unused_c = params[0].new_zeros(()).real
    with true_float32(unused_c.device), twice_differentiable():
        return _scope_sharpness(lambda w, _: loss(w), params, unused_c, radius, order)


def _scope_sharpness(
    loss: Loss, params: list[Tensor], c: Tensor, radius: float, order: int
) -> Tensor:
    here = expand(loss, params, c)
    if here.ignores_params:
        raise ValueError(
            "loss does not use the params that it is given. "
            "Pass them to a model with torch.func.functional_call."
        )
    offset = sharpest_perturbation(here, radius)
    there = expand(loss, params, c, offset=offset, second_order=False)
    return sharpness_measure(there.gradient @ there.gradient, order)  # Eq. 129


def _unit(vector: Tensor) -> Tensor:
    return vector / vector.norm().clamp(min=torch.finfo(vector.dtype).tiny)
