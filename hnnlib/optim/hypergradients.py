"""The hypergradient dF/dc, where F is the validation loss plus the scope sharpness (Eq. 130).

Both terms are taken at the trained weights, which themselves depend on c.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from hnnlib._utils.derivatives import Expander, Expansion, Loss, expand, flatten
from hnnlib._utils.kernels import twice_differentiable
from hnnlib._utils.precision import true_float32
from hnnlib.optim.estimators import Estimator, EstimatorName, as_estimator, sharpness_slopes
from hnnlib.optim.sharpness import sharpest_perturbation
from hnnlib.optim.solvers import NON_FINITE, STATUSES, ReadLate, Solution, Status, unread


@dataclass(frozen=True)
class Hypergradient:
    """The four terms of dF/dc, each shaped like c, and how the solve ended.

    `value` is their sum. The two sharpness terms are already multiplied by `sharpness_weight`.
    """

    #: The validation loss's derivative in c, at fixed weights.
    validation_direct: Tensor
    #: The change of the validation loss as the weights follow c, which is U₁ of Eq. 138.
    validation_response: Tensor
    #: The sharpness's derivative in c, at fixed weights. The paper takes it to be 0.
    sharpness_direct: Tensor
    #: The change of the sharpness as the weights follow c, which is U₂ of Eq. 139.
    sharpness_response: Tensor
    #: How the worst solve ended. Reading it, or `residual`, waits for the device.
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
        """Whether the status is "converged" or "truncated", so that `value` can be trusted."""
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
    """Estimate dF/dc, where F is `val_loss` plus the scope sharpness (Eq. 130).

    `params` are taken to minimise `train_loss`, and the estimate allows for how that minimum moves
    with c.

    Args:
        train_loss, val_loss: Each is f(params, c), and returns a scalar.
        params: The weights, at or near that minimum.
        c: The curvature. It may also be a vector of any hyper-parameters, at the cost of one solve
            for each entry.
        method: How dw/dc = −H⁻¹·∂²L/∂w∂c is found, for the training Hessian H.
            "implicit": `steps` conjugate-gradient steps on H + `damping`·I.
            "exact": the dense inverse of the same matrix (Eq. 136), for small models.
            "unrolled": through `steps` gradient steps of `step_size` from `params` (Eq. 135).
            "direct": it is taken to be 0, as if the weights did not follow c.
            "paper": the paper's series (Eq. 144), with J = `steps` and the step size `step_size`.
            An `hnnlib.optim.Estimator` ignores `steps`, `damping` and `step_size`.
        steps: The number of conjugate-gradient steps, gradient steps or steps of the series.
        damping: Added to H's diagonal. More makes the solve more stable, and its answer less exact.
        step_size: The learning rate of the unrolled steps, or of the paper's series.
        sharpness_weight: F is the validation loss plus this times the scope sharpness.
        perturbation: The offset ε̂ from `params` at which sharpness is measured, shaped like them.
            It counts as a constant when differentiating. The default is that of Eq. 128.
        sharpness_radius: The norm ρ of the default perturbation.
        sharpness_order: The order K of the sharpness measure (Eq. 129).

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
        return flatten(perturbation, train.slope).detach()

    train, val = (
        partial(expand, twice_differentiable()(loss), params, c) for loss in (train_loss, val_loss)
    )
    with torch.enable_grad(), true_float32(c.device):
        return estimate(
            train, val, estimator, Sharpness(sharpness_weight, sharpness_order, perturb)
        )


class Sharpness(NamedTuple):
    """The sharpness term of F: its weight, its order K, and the function that finds ε̂."""

    weight: float
    order: int
    perturb: Callable[[Expansion], Tensor]


def estimate(
    train_loss: Expander, val_loss: Expander, estimator: Estimator, sharpness: Sharpness
) -> Hypergradient:
    """Estimate dF/dc as the paper does: find dw/dc first, by one solve for each entry of c."""
    train, response = estimator.respond(train_loss)
    trained, ignored = train.offset, (train.ignores_params, train.ignores_c)
    offset = sharpness.perturb(train) if sharpness.weight and train.params else None
    del train  # so that only one graph is alive at a time
    val = val_loss(offset=trained, second_order=False)
    _check_dependence(*ignored, val)

    direct = u2 = torch.zeros_like(val.slope)
    if offset is not None:
        there = partial(train_loss, offset=offset if trained is None else trained + offset)
        direct, u2 = estimator.sharpness_terms(there, response, sharpness.order)
    u1 = response.matrix @ val.gradient  # Eq. 138
    return _summed(val, u1, sharpness.weight * direct, sharpness.weight * u2, response.solutions)


def estimate_by_gauss_newton(
    train_loss: Expander, val_loss: Expander, estimator: Estimator, sharpness: Sharpness
) -> Hypergradient:
    """Estimate dF/dc with the Gauss-Newton matrix G in place of the training loss's Hessian.

    Away from a minimum the Hessian can have negative eigenvalues, and G cannot. The solve is
    G⁻¹·∂F/∂w, so one for each term of F serves any number of curvatures. `train_loss` must take the
    keyword `gauss_newton`.
    """
    val = val_loss(second_order=False)
    direct = u2 = torch.zeros_like(val.slope)
    gradients = [val.gradient]
    if sharpness.weight and val.params:
        offset = sharpness.perturb(train_loss())
        in_w, direct = sharpness_slopes(train_loss(offset=offset), sharpness.order)
        gradients.append(in_w)
    train = train_loss(gauss_newton=True)
    solutions = [estimator.solve(train.hessian_product, -gradient) for gradient in gradients]
    u1 = train.mixed_product(solutions[0].vector)  # Eq. 138
    if len(solutions) > 1:
        u2 = train.mixed_product(solutions[1].vector)  # Eq. 139
    return _summed(val, u1, sharpness.weight * direct, sharpness.weight * u2, solutions)


def _summed(
    val: Expansion, u1: Tensor, direct: Tensor, u2: Tensor, solutions: list[Solution]
) -> Hypergradient:
    terms = val.slope, u1.view_as(val.slope), direct, u2.view_as(val.slope)
    status, residual = (
        torch.stack([unread(solution, field, val.slope) for solution in solutions]).max()
        for field in ("status", "residual")
    )
    finite = torch.stack(terms).sum(0).isfinite().all() & val.value.isfinite().all()
    return Hypergradient(*terms, status.masked_fill(~finite, NON_FINITE), residual)


def _check_dependence(train_ignores_params: bool, train_ignores_c: bool, val: Expansion) -> None:
    """Raise ValueError if the losses ignore their arguments, which would silently give 0."""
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
