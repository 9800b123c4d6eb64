"""Adversarial attacks that use a classifier's gradient, and change each entry by at most ε.

The model runs in evaluation mode, and is left as it was.
"""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from hnnlib._utils.calling import logits_of
from hnnlib._utils.kernels import twice_differentiable
from hnnlib._utils.model_state import device_of, preserved
from hnnlib._utils.precision import true_float32
from hnnlib.errors import DataError, SettingsError
from hnnlib.measure.loss_probe import require_count

Bounds = tuple[float, float] | None
PIXEL_RANGE = (0.0, 1.0)
PGD_STEPS = 7


def fgsm(
    model: nn.Module, x: Tensor, y: Tensor, epsilon: float, *, bounds: Bounds = PIXEL_RANGE
) -> Tensor:
    """Return x after the fast gradient sign attack (Goodfellow et al., 2015).

    The attack adds ε times the sign of the cross-entropy's gradient with respect to x.

    Args:
        model: A classifier that returns logits.
        x: A batch of floating-point inputs.
        y: The true class of each input.
        epsilon: ε, the largest change that is allowed in any one entry of an input.
        bounds: The smallest and largest valid entry. Pass None for feature vectors or normalised
            images.

    >>> fgsm(nn.Identity(), torch.tensor([[0.5, 0.95]]), torch.tensor([0]), 0.1)
    tensor([[0.4000, 1.0000]])
    """
    return pgd(model, x, y, epsilon, steps=1, step_size=epsilon, bounds=bounds)


def pgd(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    epsilon: float,
    *,
    steps: int = PGD_STEPS,
    step_size: float | None = None,
    bounds: Bounds = PIXEL_RANGE,
) -> Tensor:
    """Return x after the projected gradient descent attack (Madry et al., 2018).

    The attack repeats the step of `fgsm`, and keeps the result within ε of x. It starts from x
    itself, not from a random point.

    Args:
        model: A classifier that returns logits.
        x: A batch of floating-point inputs.
        y: The true class of each input.
        epsilon: ε, the largest change that is allowed in any one entry of an input.
        steps: The number of steps.
        step_size: The change in each entry at each step. The default is ε/4.
        bounds: The smallest and largest valid entry. Pass None for feature vectors or normalised
            images.

    >>> pgd(nn.Identity(), torch.tensor([[5.0, 5.0]]), torch.tensor([0]), 1.0, bounds=None)
    tensor([[4., 6.]])
    """
    require_count(steps=steps)
    step_size = epsilon / 4 if step_size is None else step_size
    if not (0 <= epsilon < math.inf and 0 <= step_size < math.inf):
        raise SettingsError(
            f"epsilon={epsilon} and step_size={step_size} must both be finite and at least 0."
        )
    if not x.is_floating_point():
        raise DataError(f"An attack needs floating-point inputs, not {x.dtype}. Divide by 255.")
    x = x.detach()
    low, high = x - epsilon, x + epsilon
    if bounds is not None:
        if ((x < bounds[0]) | (x > bounds[1])).any():
            raise DataError(
                f"The inputs run from {x.min():.3g} to {x.max():.3g}, outside bounds={bounds}. "
                "Pass bounds=None for feature vectors or normalised images."
            )
        low, high = low.clamp(*bounds), high.clamp(*bounds)
    with preserved(model, training=False), torch.enable_grad(), true_float32(x.device):
        for _ in range(steps):
            x = (x + step_size * _loss_gradient_sign(model, x, y)).clamp(low, high)
    return x


def robust_accuracy(
    model: nn.Module,
    batches: Iterable[tuple[Tensor, Tensor]],
    epsilon: float,
    *,
    attack: Callable[..., Tensor] = pgd,
    bounds: Bounds = PIXEL_RANGE,
) -> float:
    """Return the percentage of samples that the model still gets right after an attack.

    Args:
        model: A classifier that returns logits.
        batches: Pairs of inputs and true classes, on the model's device.
        epsilon: ε, the largest change that is allowed in any one entry of an input.
        attack: `fgsm`, `pgd`, or your own function `attack(model, x, y, epsilon, bounds=...)`.
        bounds: The smallest and largest valid entry. Pass None for feature vectors or normalised
            images.

    >>> batch = torch.tensor([[0.9, 0.1], [0.6, 0.5]]), torch.tensor([0, 0])
    >>> robust_accuracy(nn.Identity(), [batch], 0.1, attack=fgsm)
    50.0
    """
    correct = total = 0
    with preserved(model, training=False), torch.no_grad(), true_float32(device_of(model)):
        for x, y in batches:
            attacked = attack(model, x, y, epsilon, bounds=bounds)
            correct += int((logits_of(model(attacked)).argmax(1) == y).sum())
            total += len(y)
    if not total:
        raise DataError("`batches` is empty.")
    return 100 * correct / total


def _loss_gradient_sign(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    with twice_differentiable():  # cuDNN's RNNs have no gradient in evaluation mode
        logits = logits_of(model(x))
    if not logits.requires_grad:
        raise SettingsError("The model passes no gradient to its input, so it cannot be attacked.")
    # The cross-entropy is softplus(margin), so the margin's gradient has the same signs. The
    # cross-entropy's own underflows to 0 on confident samples, which would make them look robust.
    labels = y[:, None]
    margin = logits.scatter(1, labels, -math.inf).logsumexp(1) - logits.gather(1, labels)[:, 0]
    (gradient,) = torch.autograd.grad(margin.sum(), x)
    if gradient.isnan().any():
        raise DataError("The gradient with respect to the inputs is nan, so no attack is defined.")
    return gradient.sign()
