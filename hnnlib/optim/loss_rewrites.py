"""Two changes that the learner makes to torch's own losses, wherever a criterion calls them.

They intercept the call of the loss function. Its argument is known to be a prediction, whereas a
model's output might be logits or embeddings.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CLASS_LOSSES = {F.cross_entropy, F.nll_loss}
#: The losses that are convex in their first argument, and not linear in it.
_CONVEX_LOSSES = _CLASS_LOSSES | {
    *(F.binary_cross_entropy, F.binary_cross_entropy_with_logits, F.soft_margin_loss),
    *(F.mse_loss, F.huber_loss, F.smooth_l1_loss),
}
_CALIBRATION_ROUNDS = 10
#: A logit below this, such as −∞ or −10⁴, is taken to rule its class out.
_MASKED = -5e3


class Calibrating(TorchFunctionMode):
    """A context in which a cross-entropy with integer labels first calibrates its logits.

    A larger c makes the logits steeper, so a raw validation loss would use c as a temperature. It
    would lower c when training has a margin or favours large classes, and raise it when the
    training labels are noisy.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _CLASS_LOSSES and args[0].ndim > 1 and not args[1].is_floating_point():
            by_sample, labels = args[0].movedim(1, -1), args[1].flatten()
            labels = labels.masked_fill(labels == kwargs["ignore_index"], -1)
            fitted = calibrated(by_sample.flatten(0, -2), labels)
            args = fitted.view(by_sample.shape).movedim(-1, 1), args[1]
            if kwargs["weight"] is not None:
                kwargs["weight"] = kwargs["weight"].to(fitted.dtype)
        return func(*args, **kwargs)


def calibrated(logits: Tensor, labels: Tensor) -> Tensor:
    """Return log-probabilities, at a temperature and class biases that are fitted to `labels`.

    The logits are (batch, classes). Rows with a negative label play no part in the fit. No gradient
    flows through the temperature or the biases, which loses nothing at their optimum. Each class is
    counted as having one more sample, so that an absent class keeps a finite bias.

    >>> logits = torch.tensor([[9.0, 0.0]] * 4 + [[0.0, 9.0]] * 4)
    >>> calibrated(logits, torch.tensor([0, 0, 0, 1, 0, 1, 1, 1])).softmax(1)[[0, -1], 0]
    tensor([0.7500, 0.2500])
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    one_hot = (labels[:, None] == torch.arange(logits.shape[1], device=logits.device)).to(logits)
    sizes, counted = one_hot.sum(0), one_hot.sum(1, keepdim=True)
    masked = logits < _MASKED
    live, penalty = counted * ~masked, masked * _MASKED
    z = logits.detach().where(live > 0, 0.0)
    z = (z - z.sum(1, keepdim=True) / live.sum(1, keepdim=True).clamp(min=1)) * live
    scale, bias = (z.square().sum() / live.sum()).clamp(min=1).rsqrt(), torch.zeros_like(sizes)
    for _ in range(_CALIBRATION_ROUNDS):
        given = ((scale * z + bias + penalty).log_softmax(1) + counted.log()).logsumexp(0)
        bias = bias + (sizes.log1p() - given).where(live.any(0), 0.0)
        p = (scale * z + bias + penalty).softmax(1) * counted
        centred = z - (p * z).sum(1, keepdim=True)
        newton = (one_hot * centred).sum() / ((p * centred**2).sum() + 1e-12)
        scale = (scale + newton).clamp(scale / 2, scale * 2)
    fitted = scale * logits.masked_fill(masked, 0.0) + bias + penalty
    # If every label is the same, as when a contrastive loss puts the positive first, a bias alone
    # would fit them. The logits are then left uncalibrated.
    return fitted.where((sizes > 0).sum() > 1, logits).log_softmax(1)  # as nll_loss needs


class GaussNewton(TorchFunctionMode):
    """A context that records the predictions which torch's convex losses are given.

    `without_linear_part` then makes a loss whose Hessian is the Gauss-Newton matrix.
    """

    def __init__(self) -> None:
        super().__init__()
        self.predictions: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _CONVEX_LOSSES and args[0].requires_grad:
            # Take a view, so that two losses on the same tensor each get their own gradient.
            self.predictions.append(noted := args[0].view_as(args[0]))
            # nll_loss is linear. Normalising its log-probabilities again leaves its value alone,
            # and gives it the second derivative of a cross-entropy.
            args = (
                noted.log_softmax(min(noted.ndim - 1, 1)) if func is F.nll_loss else noted,
                *args[1:],
            )
        return func(*args, **(kwargs or {}))

    def without_linear_part(self, loss: Tensor) -> Tensor:
        """Return `loss` minus its first-order term in the predictions.

        The Hessian of the result is the Gauss-Newton matrix. Any term of `loss` that is not one of
        torch's convex losses keeps its own Hessian.
        """
        if not self.predictions:
            return loss
        slopes = torch.autograd.grad(
            loss, self.predictions, retain_graph=True, materialize_grads=True
        )
        pairs = zip(slopes, self.predictions, strict=True)
        return loss - sum((slope * prediction).sum() for slope, prediction in pairs)
