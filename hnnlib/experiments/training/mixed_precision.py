"""Run a step in the precision that the settings ask for.

Some 16-bit kernels give wrong gradients without any error. So before a run trains in 16 bits, its
first gradient is compared with the one in float32.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn

from hnnlib._utils import distributed
from hnnlib._utils.derivatives import flatten
from hnnlib._utils.model_state import Copies, preserved
from hnnlib._utils.precision import tf32_convolutions, true_float32
from hnnlib.datasets.batches import Batch
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.settings import Precision
from hnnlib.measure.loss_probe import seeded
from hnnlib.objectives.base import Stage

#: A 16-bit gradient may differ from float32's by ERROR_FLOOR of its norm, plus ROUNDING_MARGIN
#: times the change that comes from rounding only the weights. In a deep, untrained network, that
#: change can be as large as the gradient itself.
ERROR_FLOOR, ROUNDING_MARGIN = 0.1, 4.0
#: Even then, the two gradients' norms must agree to within this factor.
MAX_NORM_RATIO = 2.0
#: The 16-bit precisions, each with the loss scales to try, since float16 can overflow.
REDUCED = {"bfloat16": (1.0,), "float16": (2.0**16, 2.0**12, 2.0**8, 2.0**4, 1.0)}


def autocast(device: torch.device, precision: Precision = "float32") -> AbstractContextManager:
    """Return torch's autocast for a 16-bit precision, and a context that does nothing otherwise."""
    if precision not in REDUCED:
        return nullcontext()
    # Autocast's cache of converted weights does not work in a CUDA graph.
    return torch.autocast(device.type, getattr(torch, precision), cache_enabled=False)


@contextmanager
def convolution_kernels(precision: Precision, fastest: bool) -> Iterator[None]:
    """Set cuDNN's flags within the block: whether it may use TF32, and how it chooses kernels.

    With `fastest`, cuDNN times its kernels for each new shape, unless torch must be deterministic.
    """
    cudnn = torch.backends.cudnn
    before, must_repeat = cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
    cudnn.benchmark = before or (fastest and not (cudnn.deterministic or must_repeat))
    try:
        with tf32_convolutions() if precision == "tf32" else nullcontext():
            yield
    finally:
        cudnn.benchmark = before


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Make the block independent of the caller's random state, gradient mode and precision flags.

    It also makes `device` the current GPU. Everything is restored afterwards.
    """
    with (
        torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
        seeded(0, device),
        torch.enable_grad(),
        true_float32(device),
    ):
        yield


def gradient(
    stage: Stage,
    batch: Batch,
    weights: list[nn.Parameter],
    precision: Precision,
    scale: float = 1.0,
) -> Tensor:
    """Return the gradient of the stage's loss in this precision, as one vector.

    The stage and torch's random state are left as they were.
    """
    with seeded(0, stage.task.device), preserved(stage):
        with autocast(stage.task.device, precision):
            loss = stage(batch)
        parts = torch.autograd.grad(scale * loss, weights, materialize_grads=True)
    return flatten(parts, loss) / scale


def check_gradient(stage: Stage, batch: Batch, precision: Precision) -> None:
    """Raise SettingsError if the backbone's gradient in `precision` is far from float32's."""
    weights = [weight for weight in stage.model.backbone.parameters() if weight.requires_grad]
    if not weights:
        return
    exact = gradient(stage, batch, weights, "float32")
    for scale in REDUCED[precision]:
        if (reduced := gradient(stage, batch, weights, precision, scale)).isfinite().all():
            break
    kept = Copies(weights)
    try:
        for weight in weights:
            weight.data.copy_(weight.data.to(getattr(torch, precision)))
        control = gradient(stage, batch, weights, "float32")
    finally:
        kept.restore()
    norms = torch.stack([v.norm() for v in (exact, reduced, reduced - exact, control - exact)])
    size, *others = distributed.average(norms).tolist()
    if not 0 < size < math.inf:  # the loop will say if the run diverges
        return
    ratio, error, rounding = (norm / size for norm in others)
    limit = ERROR_FLOOR + ROUNDING_MARGIN * rounding
    if not (error <= limit and 1 / MAX_NORM_RATIO < ratio < MAX_NORM_RATIO):
        raise SettingsError(
            f"The backbone's first gradient in {precision} has {ratio:.3g} times the norm of "
            f"float32's and is off by {error:.0%}, where rounding explains {limit:.0%}. torch's "
            f"{precision} kernels may be faulty for this backbone and input size on "
            f"{stage.task.device}. Pass precision='float32'."
        )
