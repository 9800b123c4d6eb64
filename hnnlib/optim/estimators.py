"""Ways to find how the trained weights follow the curvature: dw/dc = −H⁻¹·∂²L/∂w∂c (Eq. 136)."""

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
    """dw/dc and ∂²L/∂c∂w, with a solution and a row for each entry of c."""

    solutions: list[Solution]
    #: None if the estimator had no use for it.
    mixed: Tensor | None = None

    @property
    def matrix(self) -> Tensor:
        return torch.stack([solution.vector for solution in self.solutions])


class Estimator:
    """How a hypergradient applies the inverse of the training Hessian H.

    To use your own, override `solve`, and pass an instance as the `method` of `hypergradient` or
    the `estimator` of `CurvatureLearner`. This one takes H to be the identity:

    >>> class Identity(Estimator):
    ...     def solve(self, hessian, b):
    ...         return Solution(b, "truncated", math.nan)
    """

    def solve(self, hessian: Operator, b: Tensor) -> Solution:
        """Estimate H⁻¹b, where `hessian(v)` is Hv. Both vectors are flat."""
        raise NotImplementedError(f"{type(self).__name__} must define solve(hessian, b).")

    def respond(self, loss: Expander) -> tuple[Expansion, Response]:
        """Return the training loss at the weights that count as trained, and dw/dc there.

        Solving against the mixed derivative, and not against ∂F/∂w, serves U₁ and U₂ at once. It
        also keeps the system consistent: a model's symmetries make H singular, and this vector
        respects them where the perturbed sharpness does not.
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
    """`steps` conjugate-gradient steps on H + `damping`·I."""

    steps: int = 2
    damping: float = 0.0

    def solve(self, hessian: Operator, b: Tensor) -> Solution:
        return solvers.conjugate_gradients(_damped(hessian, self.damping), b, self.steps)


@dataclass(frozen=True)
class Exact(Estimator):
    """The dense inverse of H + `damping`·I, for small models."""

    damping: float = 0.0

    def solve(self, hessian: Operator, b: Tensor) -> Solution:
        return solvers.dense_solve(_damped(hessian, self.damping), b)  # Eq. 136


@dataclass(frozen=True)
class Paper(Estimator):
    """The paper's estimate (Eq. 144), with J = `steps` and two corrections that keep it finite.

    The series has a step size α, as in Lorraine et al. (2020), whom the paper cites for it.
    Eq. 143's factor is the slope of `sharpness_measure`, which is the paper's up to ‖g‖² = 1/2.
    Beyond that the paper's polynomial grows without limit, and one such batch can ruin a run.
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
    """No response at all, as if the weights did not follow c."""

    def respond(self, loss: Expander) -> tuple[Expansion, Response]:
        train = loss()
        still = Solution(torch.zeros_like(train.gradient), "converged", math.nan)
        return train, Response([still] * train.slope.numel())


@dataclass(frozen=True)
class Unrolled(Estimator):
    """The derivative of `steps` gradient steps of `step_size`, carried forward with them."""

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
