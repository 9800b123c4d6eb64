"""Ways to find how the trained weights w follow the curvature c.

That *response* is dw/dc = −H⁻¹·∂²L/∂w∂c (Eq. 136), where L is the training loss and H is its
Hessian. U₁ and U₂ are the changes that the response makes to the validation loss and to the
sharpness ŝn.
"""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from hnnlib._utils.derivatives import Expander, Expansion
from hnnlib.optim import solvers
from hnnlib.optim.sharpness import sharpness_measure
from hnnlib.optim.solvers import Operator, Solution

EstimatorName = Literal["implicit", "paper", "direct", "exact", "unrolled"]


@dataclass(frozen=True)
class Response:
    """The response dw/dc, as one solution for each entry of c."""

    solutions: list[Solution]
    #: The mixed derivative ∂²L/∂c∂w, with a row for each entry of c, or None if the estimator does
    #: not keep it.
    mixed: Tensor | None = None

    @property
    def matrix(self) -> Tensor:
        return torch.stack([solution.vector for solution in self.solutions])


class Estimator:
    """The base class of ways to apply the inverse of the training Hessian H.

    To use your own, override `solve`, and pass an instance as the `method` of `hypergradient` or
    the `estimator` of `CurvatureLearner`. This example takes H to be the identity:

    >>> class Identity(Estimator):
    ...     def solve(self, hessian, b):
    ...         return Solution(b, "truncated", math.nan)
    """

    def solve(self, hessian: Operator, b: Tensor) -> Solution:
        """Estimate H⁻¹b, where `hessian(v)` is Hv. Both vectors are flat."""
        raise NotImplementedError(f"{type(self).__name__} must define solve(hessian, b).")

    def respond(self, loss: Expander) -> tuple[Expansion, Response]:
        """Return the training loss's derivatives at the trained weights, and dw/dc there.

        The right-hand side of the solve is the mixed derivative, and not ∂F/∂w, so that one solve
        serves both U₁ and U₂. That also keeps the system solvable. A model's symmetries make H
        singular, and the mixed derivative lies in H's range, while the gradient of the perturbed
        sharpness need not.
        """
        train = loss()
        mixed = train.mixed()
        return train, Response([self.solve(train.hessian_product, -row) for row in mixed], mixed)

    def sharpness_terms(
        self, perturbed: Expander, response: Response, order: int
    ) -> tuple[Tensor, Tensor]:
        """Return ∂ŝn/∂c at fixed weights, and U₂. `perturbed()` is the training loss at w + ε̂."""
        in_w, in_c = sharpness_slopes(perturbed(), order)
        return in_c, response.matrix @ in_w  # Eq. 139


@dataclass(frozen=True)
class Implicit(Estimator):
    """Takes `steps` conjugate-gradient steps on H + `damping`·I."""

    steps: int = 2
    damping: float = 0.0

    def solve(self, hessian: Operator, b: Tensor) -> Solution:
        return solvers.conjugate_gradients(_damped(hessian, self.damping), b, self.steps)


@dataclass(frozen=True)
class Exact(Estimator):
    """Inverts H + `damping`·I as a dense matrix, which only a small model allows."""

    damping: float = 0.0

    def solve(self, hessian: Operator, b: Tensor) -> Solution:
        return solvers.dense_solve(_damped(hessian, self.damping), b)  # Eq. 136


@dataclass(frozen=True)
class Paper(Estimator):
    """The paper's estimate (Eq. 144), with J = `steps` and two corrections that keep it finite.

    First, the series has a step size α, as in Lorraine et al. (2020), whom the paper cites for it.
    Second, the factor in Eq. 143 is the slope of `sharpness_measure`, which equals the paper's
    polynomial up to ‖g‖² = 1/2. That polynomial is unbounded, so one batch with a large gradient g
    could ruin a run.
    """

    steps: int = 2
    step_size: float | Tensor = 1.0

    def solve(self, hessian: Operator, b: Tensor) -> Solution:
        return solvers.neumann_series(hessian, b, self.steps, self.step_size)  # Eq. 140

    def sharpness_terms(
        self, perturbed: Expander, response: Response, order: int
    ) -> tuple[Tensor, Tensor]:
        assert response.mixed is not None
        there = perturbed(second_order=False)
        u2 = -response.mixed @ _sharpness_slope(there.gradient, order)  # Eq. 143
        return torch.zeros_like(there.slope), u2


@dataclass(frozen=True)
class Direct(Estimator):
    """Ignores the response, as if the weights did not follow c."""

    def respond(self, loss: Expander) -> tuple[Expansion, Response]:
        train = loss()
        still = Solution(torch.zeros_like(train.gradient), "converged", math.nan)
        return train, Response([still] * train.slope.numel())


@dataclass(frozen=True)
class Unrolled(Estimator):
    """Differentiates through `steps` gradient steps of `step_size`, in forward mode (Eq. 135)."""

    steps: int = 2
    step_size: float = 1.0

    def respond(self, loss: Expander) -> tuple[Expansion, Response]:
        here = loss()
        moved = torch.zeros_like(here.gradient)
        response = moved.new_zeros(here.slope.numel(), len(moved))
        changes = []
        for _ in range(self.steps):
            change = torch.stack([here.hessian_product(row) for row in response]) + here.mixed()
            response = response - self.step_size * change  # Eq. 135
            moved = moved - self.step_size * here.gradient
            changes.append(change.norm())
            here = loss(offset=moved)
        first, last = (changes[0], changes[-1]) if changes else moved.new_zeros(2)
        grew = solvers.has_grown(solvers.MAX_RESIDUAL * first, last)
        status = torch.where(grew, solvers.DIVERGED, solvers.TRUNCATED)
        solutions = [Solution(row, status, math.nan) for row in response]
        return here, Response(solutions)


def as_estimator(
    method: EstimatorName | Estimator, steps: int, damping: float, step_size: float = 1.0
) -> Estimator:
    """Return the estimator of that name. One that is given as an object is returned as it is."""
    if isinstance(method, Estimator):
        return method
    check_estimator(method, steps, damping)
    return {
        "implicit": Implicit(steps, damping),
        "paper": Paper(steps, step_size),
        "direct": Direct(),
        "exact": Exact(damping),
        "unrolled": Unrolled(steps, step_size),
    }[method]


def check_estimator(method: str, steps: int, damping: float) -> None:
    if method not in get_args(EstimatorName):
        raise ValueError(
            f"The estimator must be one of {get_args(EstimatorName)}, or an instance of "
            f"hnnlib.optim.Estimator, not {method!r}."
        )
    if steps < 0 or not 0 <= damping < math.inf:
        raise ValueError(f"steps and damping must be at least 0, not {steps} and {damping}.")


def sharpness_slopes(perturbed: Expansion, order: int) -> tuple[Tensor, Tensor]:
    """Return the derivatives of ŝn in w and in c (Eq. 134), from the training loss at w + ε̂."""
    return perturbed.gradient_slopes(_sharpness_slope(perturbed.gradient, order))


def _sharpness_slope(gradient: Tensor, order: int) -> Tensor:
    """Return ∂ŝn/∂g, at the training loss's gradient g."""
    g = gradient.clone().requires_grad_()
    return torch.autograd.grad(sharpness_measure(g @ g, order), g)[0]


def _damped(hessian: Operator, damping: float) -> Operator:
    return lambda vector: hessian(vector) + damping * vector
