"""SAM's second pass, which finds the gradient at the perturbed weights (Eq. 131)."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib._utils import distributed
from hnnlib._utils.model_state import Copies, own_tensor, restored, return_to_manifold
from hnnlib._utils.model_wrappers import find_ddp
from hnnlib._utils.precision import fresh_casts

#: Added to |w| in adaptive SAM so that zero weights are perturbed too (Kwon et al., 2021).
ADAPTIVE_FLOOR = 0.01


def take_pass(optimizer: Optimizer, closure: Callable[[], Any]) -> Any:
    optimizer.zero_grad()
    with fresh_casts(), torch.enable_grad():
        return closure()


def take_second_pass(
    optimizer: Optimizer,
    model: nn.Module,
    closure: Callable[[], Any],
    rho: float,
    adaptive: bool,
    before: Copies,
) -> Any:
    """Replace the first pass's gradients g with those at w + ρ·g/‖g‖, and return the loss there.

    If g is not finite, the model's buffers are restored from `before`, and the new gradient is made
    NaN so that the step is skipped.
    """
    weights, ddp = weights_with_gradients(optimizer), find_ddp(model)
    direction, norm = _ascent(weights, adaptive)
    # Every rank must agree to skip, or their weights would differ.
    failed = not_finite(norm if ddp is None else distributed.average(norm, ddp.process_group))
    before.restore_if(failed)
    _scale(direction, rho / norm.clamp(min=1e-30))
    with restored(model, weights):  # subtracting the perturbation again would round
        with torch.no_grad():
            torch._foreach_add_(weights, direction)  # Eq. 131
        for group in optimizer.param_groups:
            for point in group["params"]:
                if hasattr(point, "manifold") and point.grad is not None:
                    return_to_manifold(point)
        del direction
        model.zero_grad()  # otherwise a second optimiser would get the sum of both passes
        loss = take_pass(optimizer, closure)
    # Mark a failure in a gradient, since a GradScaler looks for it there too.
    for gradient in gradients_of(optimizer)[:1]:
        gradient.mul_(torch.where(failed, math.nan, 1.0))
    return loss


@torch.no_grad()
def _ascent(weights: list[Any], adaptive: bool) -> tuple[list[Tensor], Tensor]:
    """Return the perturbation's direction, and the norm to divide it by."""
    gradients = [weight.grad for weight in weights]
    if not adaptive:
        return gradients, total_norm(gradients)
    sizes = [weight.abs() + ADAPTIVE_FLOOR for weight in weights]
    scaled = list(torch._foreach_mul(gradients, sizes))
    return list(torch._foreach_mul(scaled, sizes)), total_norm(scaled)


@torch.no_grad()
def _scale(direction: list[Tensor], factor: Tensor) -> None:
    """Scale `direction` in place, and set its non-finite entries to 0.

    Even a failed step takes its second pass, so the perturbation must be finite.
    """
    torch._foreach_mul_(direction, factor)
    cleaned = Copies(part._values() if part.is_sparse else part for part in direction)
    for block in cleaned.blocks:
        block.nan_to_num_(0, 0, 0)
    cleaned.restore()


def not_finite(norm: Tensor) -> Tensor:
    """Return `~norm.isfinite()`, in two kernels instead of five."""
    return ~(norm < math.inf)


def weights_of(optimizer: Optimizer) -> list[Tensor]:
    return [own_tensor(weight) for group in optimizer.param_groups for weight in group["params"]]


def gradients_of(optimizer: Optimizer) -> list[Tensor]:
    return [weight.grad for weight in weights_of(optimizer) if weight.grad is not None]


def weights_with_gradients(optimizer: Optimizer) -> list[Tensor]:
    weights = [weight for weight in weights_of(optimizer) if weight.grad is not None]
    if not weights:
        raise RuntimeError("No weight has a gradient. The closure must call loss.backward().")
    return weights


def total_norm(tensors: list[Tensor]) -> Tensor:
    return nn.utils.get_total_norm([t.coalesce().values() if t.is_sparse else t for t in tensors])
