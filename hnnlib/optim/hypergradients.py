"""The derivative in c of F = validation loss + scope sharpness at the trained weights (Eq. 130)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from hnnlib._utils.derivatives import Expansion, Loss, flatten
from hnnlib._utils.kernels import twice_differentiable
from hnnlib._utils.precision import true_float32
from hnnlib.optim.estimators import Estimator, EstimatorName, as_estimator
from hnnlib.optim.sharpness import sharpest_perturbation
from hnnlib.optim.solvers import NON_FINITE, STATUSES, ReadLate, Status, unread


@dataclass(frozen=True)
class Hypergradient:
    """dF/dc by its terms, each shaped like c. The sharpness terms include their weight."""

    #: ∂L_V/∂c at fixed weights.
    validation_direct: Tensor
    #: U₁ (Eq. 138): what the validation loss gains as the weights follow c.
    validation_response: Tensor
    #: ∂ŝn/∂c at fixed weights, which the paper takes to be 0.
    sharpness_direct: Tensor
    #: U₂ (Eq. 139).
    sharpness_response: Tensor
    #: That of the worst solve. Reading it, or `residual`, waits for the device.
    status: ReadLate[Status] = ReadLate(STATUSES.__getitem__)
    #: The solve's relative residual, or NaN if the estimator has none.
    residual: ReadLate[float] = ReadLate(float)

    @property
    def validation(self) -> Tensor:
        return self.validation_direct + self.validation_response

    @property
    def sharpness(self) -> Tensor:
        return self.sharpness_direct + self.sharpness_response

    @property
    def value(self) -> Tensor:
        return self.validation + self.sharpness  # Eq. 133

    @property
    def ok(self) -> bool:
        """Whether `value` is fit to step along."""
        return self.status in ("converged", "truncated")


def hypergradient(
    train_loss: Loss,
    val_loss: Loss,
    params: Sequence[Tensor],
    c: float | Tensor,
    *,
    method: EstimatorName | Estimator = "implicit",
    steps: int = 2,
    damping: float = 0.0,
    sharpness_weight: float = 1.0,
    perturbation: Sequence[Tensor] | None = None,
    sharpness_radius: float = 0.05,
    sharpness_order: int = 2,
    step_size: float = 1.0,
) -> Hypergradient:
    """Estimate dF/dc, where `params` minimise `train_loss`.

    Args:
        train_loss, val_loss: Each is f(params, c), and returns a scalar.
        params: The weights, at or near that minimum.
        c: It may be a vector of any hyper-parameters, at the cost of one solve for each entry.
        method: How dw/dc = −H⁻¹·∂²L/∂w∂c is found, for the training Hessian H.
            "implicit": `steps` conjugate-gradient steps on H + `damping`·I.
            "exact": the dense inverse of the same matrix (Eq. 136), for small models.
            "unrolled": through `steps` gradient steps of `step_size` from `params` (Eq. 135).
            "direct": not at all, as if the weights did not follow c.
            "paper": the paper's estimate (Eq. 144), by a series of J = `steps` and `step_size`.
            An `hnnlib.optim.Estimator`: in its own way, with its own constants.
        steps, damping, step_size: The constants of `method`.
        sharpness_weight: F is the validation loss plus this times the scope sharpness.
        perturbation: ε̂, shaped like `params`. It is a constant when differentiating.
        sharpness_radius: The norm of the default ε̂, which is Eq. 128's.
        sharpness_order: K in Eq. 129.

    Here the minimum is w = c, so the validation loss w² has derivative 2c:

    >>> result = hypergradient(
    ...     lambda w, c: 5 * (w[0] - c).square().sum(),
    ...     lambda w, c: w[0].square().sum(),
    ...     [torch.tensor([3.0])],
    ...     3.0,
    ... )
    >>> result.value, result.status
    (tensor(6.), 'converged')
    """
    params = [p.detach() for p in params]
    if not isinstance(c, Tensor):
        c = params[0].new_tensor(c) if params else torch.tensor(float(c))
    estimator = as_estimator(method, steps, damping, step_size)
    if perturbation is not None and [e.shape for e in perturbation] != [p.shape for p in params]:
        raise ValueError("perturbation must hold one tensor for each of params, of its shape.")

    def perturb(train: Expansion) -> Tensor:
        if perturbation is None:
            return sharpest_perturbation(train, sharpness_radius)
        return flatten(perturbation, train.c).detach()

    losses = twice_differentiable()(train_loss), twice_differentiable()(val_loss)
    with true_float32(c.device):
        return estimate(*losses, params, c, estimator, perturb, sharpness_weight, sharpness_order)


def estimate(
    train_loss: Loss,
    val_loss: Loss,
    params: list[Tensor],
    c: Tensor,
    estimator: Estimator,
    perturb: Callable[[Expansion], Tensor],
    weight: float,
    order: int,
) -> Hypergradient:
    """`hypergradient` for checked arguments, where `perturb` gives ε̂ from the training loss."""
    # The backbone's convolutions stay in the precision that the caller trains them in.
    with torch.enable_grad(), true_float32(c.device, convolutions=False):
        train, response = estimator.respond(train_loss, params, c)
        params, ignored = train.params, (train.ignores_params, train.ignores_c)
        offset = perturb(train) if weight and params else None
        del train  # so that only one graph is alive at a time
        val = Expansion(val_loss, params, c, second_order=False)
        _check_dependence(*ignored, val)

        direct, u2 = torch.zeros_like(c), torch.zeros_like(c)
        if offset is not None:
            there = partial(Expansion, train_loss, params, c, offset=offset)
            direct, u2 = estimator.sharpness_terms(there, response, order)
        u1 = response.matrix @ val.gradient  # Eq. 138

    terms = val.slope, u1.view_as(c), weight * direct, weight * u2.view_as(c)
    status, residual = (
        torch.stack([unread(solution, field, c) for solution in response.solutions]).max()
        for field in ("status", "residual")
    )
    finite = torch.stack(terms).sum(0).isfinite().all() & val.value.isfinite().all()
    return Hypergradient(*terms, status.masked_fill(~finite, NON_FINITE), residual)


def _check_dependence(train_ignores_params: bool, train_ignores_c: bool, val: Expansion) -> None:
    """Losses that call a model as it stands would give a derivative of 0, which looks sound."""
    if train_ignores_params:
        fault = "train_loss does not use the params that it is given"
    elif train_ignores_c and val.ignores_c:
        fault = "Neither loss uses the c that it is given"
    elif val.ignores_params and val.ignores_c:
        fault = "val_loss uses neither of its arguments"
    else:
        return
    raise ValueError(
        f"{fault}. Pass them to a model with torch.func.functional_call, or use CurvatureLearner."
    )
