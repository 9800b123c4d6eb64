"""Taking the logits' temperature and class biases out of a validation loss.

A larger c steepens the logits, so a raw validation loss would use c as a temperature: it would
lower c under a margin or a bias towards large classes, and raise it under noisy labels.
"""

from typing import Any

import torch
from torch import Tensor

_ITERATIONS = 10


def calibrated(logits: Any, targets: Any) -> Any:
    """Log-probabilities (B, C), at a temperature and biases fitted to the labels `targets`.

    The fit is ten rounds, which may stop short. Both count as constants, as they may at an optimum.
    Each class has one more sample added, so that an absent one keeps a finite bias. Outputs and
    targets of any other kind are left as they are.

    >>> logits = torch.tensor([[9.0, 0.0]] * 4 + [[0.0, 9.0]] * 4)
    >>> calibrated(logits, torch.tensor([0, 0, 0, 1, 0, 1, 1, 1])).softmax(1)[[0, -1], 0]
    tensor([0.7500, 0.2500])
    """
    if not (isinstance(logits, Tensor) and isinstance(targets, Tensor)):
        return logits
    if logits.ndim != 2 or targets.shape != logits.shape[:1] or targets.is_floating_point():
        return logits
    if len(logits) == 1:  # a fit would explain all of it away
        return logits
    z = logits.detach().to(torch.promote_types(logits.dtype, torch.float32))
    labels = (targets[:, None] == torch.arange(z.shape[1], device=z.device)).to(z.dtype)
    wanted, counted = labels.sum(0).log1p(), labels.sum(1, keepdim=True)  # 0 if it is ignored
    scale, bias = 1 / z.std().clamp(min=1), z.new_zeros(z.shape[1])
    for _ in range(_ITERATIONS):
        bias = bias + wanted - (scale * z + bias).log_softmax(1).logsumexp(0)
        p = (scale * z + bias).softmax(1) * counted
        centred = z - (p * z).sum(1, keepdim=True)
        newton = (labels * centred).sum() / ((p * centred**2).sum() + 1e-12)
        scale = (scale + newton).clamp(scale / 2, scale * 2)
    return (scale * logits + bias).log_softmax(1)  # which suits nll_loss too
