"""The derivative in c of F = validation loss + scope sharpness at the trained weights (Eq. 130)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import torch
from torch import Tensor

from hnnlib import solvers
from hnnlib.derivatives import Expansion, Loss, flatten
from hnnlib.precision import without_autocast
from hnnlib.sharpness import sharpest_perturbation, sharpness_measure
from hnnlib.solvers import Solution, Status

Estimator = Literal["implicit", "paper", "direct", "exact", "unrolled"]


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
    status: Status
    #: The solve's relative residual, or NaN if the estimator has none.
    residual: float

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


@torch.enable_grad()
def hypergradient(
    train_loss: Loss,
    val_loss: Loss,
    params: Sequence[Tensor],
    c: float | Tensor,
    *,
    method: Estimator = "implicit",
    steps: int = 2,
    damping: float = 0.0,
    sharpness_weight: float = 1.0,
    perturbation: Sequence[Tensor] | None = None,
    sharpness_radius: float = 0.05,
    sharpness_order: int = 2,
    step_size: float = 1.0,
) -> Hypergradient:
    """Estimate dF/dc, where `params` minimise `train_loss`. Both losses are f(params, c).

    c may be a vector of any hyper-parameters, at the cost of one solve for each entry.

    Args:
        method: How dw/dc = −H⁻¹·∂²L/∂w∂c is found, for the training Hessian H.
            "implicit": `steps` conjugate-gradient steps on H + `damping`·I.
            "exact": the dense inverse of the same matrix (Eq. 136), for small models.
            "unrolled": through `steps` gradient steps of `step_size` from `params` (Eq. 135).
            "direct": not at all, as if the weights did not follow c.
            "paper": Eq. 144 with J = `steps`, and only its exponents and square mended.
        perturbation: ε̂, shaped like `params`. By default it is Eq. 128's, of norm
            `sharpness_radius`. Either way it is a constant when differentiating.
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
    check_estimator(method, steps, damping)
    if perturbation is not None and [e.shape for e in perturbation] != [p.shape for p in params]:
        raise ValueError("perturbation must hold one tensor for each of params, of its shape.")
    with without_autocast(c):
        if method == "unrolled":
            params, solutions = _unroll(train_loss, params, c, steps, step_size)
        train = Expansion(train_loss, params, c)
        val = Expansion(val_loss, params, c, second_order=False)
        _check_dependence(train, val)
        if method != "unrolled":
            mixed = train.mixed() if method != "direct" else c.new_zeros(c.numel(), 1)
            solutions = [_respond(train, row, method, steps, damping) for row in mixed]
        response = torch.stack([solution.vector for solution in solutions])  # dw/dc

        direct, through_weights = torch.zeros_like(c), torch.zeros_like(c)
        if sharpness_weight and params:
            if perturbation is None:
                offset = sharpest_perturbation(train, sharpness_radius)
            else:
                offset = flatten(perturbation, c).detach()
            del train  # so that only one second-order graph is alive
            there = Expansion(train_loss, params, c, offset=offset, second_order=method != "paper")
            if method == "paper":
                through_weights = _printed_sharpness_term(there.gradient, mixed, sharpness_order)
            else:
                in_w, direct = _sharpness_slopes(there, sharpness_order)
                through_weights = response @ in_w  # Eq. 139

        result = Hypergradient(
            validation_direct=val.slope,
            validation_response=(response @ val.gradient).view_as(c),  # Eq. 138
            sharpness_direct=sharpness_weight * direct,
            sharpness_response=sharpness_weight * through_weights.view_as(c),
            status=max((solution.status for solution in solutions), key=get_args(Status).index),
            residual=max(solution.residual for solution in solutions),
        )
    finite = result.value.isfinite().all() and val.value.isfinite().all()
    return result if finite else replace(result, status="non_finite")


def check_estimator(method: str, steps: int, damping: float) -> None:
    if method not in get_args(Estimator):
        raise ValueError(f"The estimator must be one of {get_args(Estimator)}, not {method!r}.")
    if steps < 0 or not 0 <= damping < math.inf:
        raise ValueError(f"steps and damping must be at least 0, not {steps} and {damping}.")


def _check_dependence(train: Expansion, val: Expansion) -> None:
    """Losses that call a model as it stands would give a derivative of 0, which looks sound."""
    if train.ignores_params:
        fault = "train_loss does not use the params that it is given"
    elif train.ignores_c and val.ignores_c:
        fault = "Neither loss uses the c that it is given"
    elif val.ignores_params and val.ignores_c:
        fault = "val_loss uses neither of its arguments"
    else:
        return
    raise ValueError(
        f"{fault}. Pass them to a model with torch.func.functional_call, or use CurvatureLearner."
    )


def _respond(train: Expansion, mixed: Tensor, method: str, steps: int, damping: float) -> Solution:
    """dw/dc for one entry of c (Eq. 136).

    Solving against the mixed derivative, and not against ∂F/∂w, serves U₁ and U₂ at once. It also
    keeps the system consistent: a model's symmetries make H singular, and this vector respects
    them where the perturbed sharpness does not.
    """

    def damped(vector: Tensor) -> Tensor:
        return train.hessian_product(vector) + damping * vector

    if method == "direct":
        return Solution(torch.zeros_like(train.gradient), "converged", math.nan)
    if method == "paper":
        return solvers.neumann_series(train.hessian_product, -mixed, steps)  # Eq. 140
    if method == "exact":
        return solvers.dense_solve(damped, -mixed)
    return solvers.conjugate_gradients(damped, -mixed, steps)


def _unroll(
    loss: Loss, params: list[Tensor], c: Tensor, steps: int, step_size: float
) -> tuple[list[Tensor], list[Solution]]:
    """The weights after gradient descent, and their derivatives in c, carried forward."""
    moved = torch.zeros_like(flatten(params, c))
    response = moved.new_zeros(c.numel(), len(moved))
    changes = []
    for _ in range(steps):
        here = Expansion(loss, params, c, offset=moved)
        change = torch.stack([here.hessian_product(row) for row in response]) + here.mixed()
        response = response - step_size * change  # Eq. 135
        moved = moved - step_size * here.gradient
        changes.append(float(change.norm()))
    grew = bool(changes) and changes[-1] > solvers.MAX_RESIDUAL * changes[0]
    end = Expansion(loss, params, c, offset=moved, second_order=False).params
    return end, [Solution(row, "diverged" if grew else "truncated", math.nan) for row in response]


def _sharpness_slopes(there: Expansion, order: int) -> tuple[Tensor, Tensor]:
    """∂ŝn/∂w and ∂ŝn/∂c at the perturbed weights."""
    gradient = there.gradient.clone().requires_grad_()
    (slope,) = torch.autograd.grad(sharpness_measure(gradient @ gradient, order), gradient)
    return there.gradient_slopes(slope)  # Eq. 134


def _printed_sharpness_term(gradient: Tensor, mixed: Tensor, order: int) -> Tensor:
    return -2 * (order + 1) * (1 - gradient @ gradient) ** order * (mixed @ gradient)  # Eq. 143
