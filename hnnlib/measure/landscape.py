"""The loss along lines and planes through the weights.

The loss is given as in `hessian`. The weights are restored bit for bit, even after an error.
Results are float64, and hold `inf` or `nan` where the moved loss does.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hnnlib._utils.derivatives import unflatten
from hnnlib.errors import SettingsError
from hnnlib.measure.loss_probe import LossFunction, LossProbe, require_count


def sharpness_curve(
    loss_fn: LossFunction,
    params: Iterable[Tensor],
    radii: Sequence[float] | Tensor,
    *,
    batches: Iterable[Any] | None = None,
    model: nn.Module | None = None,
    seed: int = 0,
    steps: int = 1,
) -> Tensor:
    """L(w + ε) − L(w) at each radius ρ, with ε = ρ∇L/‖∇L‖: the paper's estimate of Eq. 69.

    A negative radius steps down the gradient, as in the paper's w ± ε. With more `steps`, ε turns
    to the gradient at w + ε and the highest loss counts, which comes closer to Eq. 69's maximum.
    Where the gradient is zero, the direction is random.

    >>> w = torch.tensor([3.0, 4.0], requires_grad=True)
    >>> sharpness_curve(lambda: w @ w, [w], [-5, 0, 5])
    tensor([-25.,   0.,  75.], dtype=torch.float64)
    """
    require_count(steps=steps)
    distances = _coordinates(radii, "radii")
    probe = LossProbe(loss_fn, params, batches, model, seed)
    uphill = _ascent_direction(probe)

    def highest_loss(radius: float) -> Tensor:
        offset = radius * uphill
        losses = [_loss_at(probe, offset)]
        while len(losses) < steps and losses[-1].isfinite():
            with probe.moved(offset):
                offset = abs(radius) * _ascent_direction(probe)
            losses.append(_loss_at(probe, offset))
        return torch.stack(losses).max()

    return torch.stack([highest_loss(radius) for radius in distances]) - probe.loss  # Eq. 69


def perturbation_profile(
    loss_fn: LossFunction,
    params: Iterable[Tensor],
    fractions: Sequence[float] | Tensor,
    *,
    batches: Iterable[Any] | None = None,
    model: nn.Module | None = None,
    seed: int = 0,
) -> Tensor:
    """L(w + ζ‖w‖·o/‖o‖) at each fraction ζ, as in the paper's Figure 1.

    Models of one shape share the random direction o if they share `seed`. No gradient is taken,
    so `loss_fn` may return an accuracy.

    >>> w = torch.tensor([3.0, 4.0], requires_grad=True)
    >>> start = w.detach().clone()
    >>> perturbation_profile(lambda: (w - start).norm(), [w], [0, 0.5, 1])
    tensor([0.0000, 2.5000, 5.0000], dtype=torch.float64)
    """
    zetas = _coordinates(fractions, "fractions")
    probe = LossProbe(loss_fn, params, batches, model, seed)
    direction = probe.weights().norm() * _unit(probe.random_vector())
    return torch.stack([_loss_at(probe, zeta * direction) for zeta in zetas])


def loss_surface(
    loss_fn: LossFunction,
    params: Iterable[Tensor],
    offsets: Sequence[float] | Tensor,
    *,
    batches: Iterable[Any] | None = None,
    model: nn.Module | None = None,
    seed: int = 0,
) -> Tensor:
    """The matrix of L(w + offsets[i]·u + offsets[j]·v), for two random directions u and v.

    Each filter (row) of u and v has the norm of that filter in w, and biases and normalisation
    scales stay put (Li et al., 2018). If no weight has rows, each tensor counts as one filter.

    >>> w = torch.tensor([[3.0, 4.0]], requires_grad=True)
    >>> start = w.detach().clone()
    >>> loss_surface(lambda: (w - start).norm(), [w], [0, 0.5])[0]
    tensor([0.0000, 2.5000], dtype=torch.float64)
    """
    grid = _coordinates(offsets, "offsets")
    probe = LossProbe(loss_fn, params, batches, model, seed)
    u, v = _filter_normalised_direction(probe), _filter_normalised_direction(probe)
    losses = [_loss_at(probe, a * u + b * v) for a in grid for b in grid]
    return torch.stack(losses).view(len(grid), len(grid))


def _filter_normalised_direction(probe: LossProbe) -> Tensor:
    has_filters = any(p.ndim > 1 for p in probe.params)
    pieces = []
    for p, noise in zip(probe.params, unflatten(probe.random_vector(), probe.params), strict=True):
        if p.ndim > 1 or not has_filters:
            within = tuple(range(1, p.ndim)) or None
            weight_norm, noise_norm = (
                torch.linalg.vector_norm(t, dim=within, keepdim=True) for t in (p.detach(), noise)
            )
            pieces.append(noise * weight_norm / noise_norm)
        else:
            pieces.append(torch.zeros_like(noise))
    return probe.flatten(pieces)


def _ascent_direction(probe: LossProbe) -> Tensor:
    gradient = probe.gradient()
    return _unit(gradient if gradient.any() else probe.random_vector())


def _unit(vector: Tensor) -> Tensor:
    vector = vector / vector.abs().max()  # so that no square overflows or underflows
    return vector / vector.norm()


def _loss_at(probe: LossProbe, offset: Tensor) -> Tensor:
    with probe.moved(offset):
        return torch.tensor(probe.value(), dtype=torch.float64)


def _coordinates(values: Sequence[float] | Tensor, name: str) -> list[float]:
    tensor = torch.as_tensor(values, dtype=torch.float64, device="cpu")
    if tensor.ndim != 1 or not len(tensor) or not tensor.isfinite().all():
        raise SettingsError(f"`{name}` must be a list of one or more finite numbers: {values!r}.")
    return tensor.tolist()
