"""The loss along lines and planes through the weights w.

The model runs in the mode that it is in. The weights are restored exactly, even after an error.
Results are in float64, and are `inf` or `nan` wherever the loss is.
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
    """Return how much the loss rises when the weights move up its gradient by each radius.

    This is the paper's estimate of sharpness (Eq. 69): L(w + ε) − L(w), with ε = ρ∇L/‖∇L‖. If the
    gradient is zero, the direction is random.

    Args:
        loss_fn: Returns the mean loss of one batch. With no `batches`, it takes no argument.
        params: The weights to vary. Those that need no gradient are left out.
        radii: The values of ρ. A negative one steps down the gradient, as in the paper's w ± ε.
        batches: A list or a DataLoader. The loss L is the mean over all their samples.
        model: If given, its buffers, such as BatchNorm's, are restored after each pass.
        seed: Fixes any random direction, and any dropout or shuffling.
        steps: The number of directions to try at each radius. Each further one is the gradient at
            the last w + ε. The highest loss counts, so more steps come closer to Eq. 69's maximum.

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
    """Return the loss as the weights move in a random direction, as in the paper's Figure 1.

    The values are L(w + ζ‖w‖·o/‖o‖), for a random vector o. No gradient is taken, so `loss_fn` may
    return an accuracy instead.

    Args:
        loss_fn: Returns the mean loss of one batch. With no `batches`, it takes no argument.
        params: The weights to vary. Those that need no gradient are left out.
        fractions: The values of ζ, which is the distance moved as a fraction of the weights' norm.
        batches: A list or a DataLoader. The loss L is the mean over all their samples.
        model: If given, its buffers, such as BatchNorm's, are restored after each pass.
        seed: Fixes the direction o, and any dropout or shuffling. Models of the same shape get the
            same direction from the same seed.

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
    """Return the loss on a square grid in a random plane through the weights.

    Entry (i, j) is L(w + offsets[i]·u + offsets[j]·v), for random directions u and v. These are
    normalised as by Li et al. (2018): each filter or row of them has the norm of that filter in w,
    and biases and normalisation scales do not move. If no weight is a matrix, each tensor counts as
    one filter.

    Args:
        loss_fn: Returns the mean loss of one batch. With no `batches`, it takes no argument.
        params: The weights to vary. Those that need no gradient are left out.
        offsets: The grid's coordinates, which are the same along both directions.
        batches: A list or a DataLoader. The loss L is the mean over all their samples.
        model: If given, its buffers, such as BatchNorm's, are restored after each pass.
        seed: Fixes the two directions, and any dropout or shuffling.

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
        raise SettingsError(
            f"`{name}` must be a list of one or more finite numbers, not {values!r}."
        )
    return tensor.tolist()
