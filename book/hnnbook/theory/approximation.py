"""Theorems 9 and 10, on problems whose Lipschitz constants are known exactly."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hnnbook.theory.checks import Check
from hnnlib.optim.estimators import EstimatorName
from hnnlib.optim.hypergradients import Hypergradient, hypergradient

#: K, which the paper does not give.
ORDER = 2
GRADIENT_NORMS = np.linspace(0.05, 1.95, 20)
HESSIANS = (0.25, 0.5, 1.5, 2.5, 4.0, 8.0)
SERIES_STEPS = (1, 2, 3, 5, 8)
RADII = (0.001, 0.003, 0.01, 0.03, 0.08)


def exact_sharpness(gradient: Tensor) -> Tensor:
    """Eq. 118. The matrix ggᵀ has rank 1, so its inverse is read as the pseudo-inverse."""
    fisher = torch.outer(gradient, gradient)
    return gradient @ torch.linalg.pinv(fisher, rtol=1e-10, hermitian=True) @ gradient


def series_sharpness(gradient: Tensor, order: int = ORDER) -> Tensor:
    """Eq. 120, term by term."""
    contraction = torch.eye(len(gradient)) - torch.outer(gradient, gradient)
    powers = [torch.linalg.matrix_power(contraction, i) for i in range(order + 1)]
    return gradient @ torch.stack(powers).sum(0) @ gradient


def sharpness_checks() -> list[Check]:
    """Theorem 9 at the minimum of hw²/2, which Eq. 115 asks for. The norms are ‖g‖ = hρ, at ŵ."""
    norms = torch.from_numpy(GRADIENT_NORMS)
    gradients = norms[:, None] * norms.new_tensor([0.6, 0.8])
    errors = torch.stack([exact_sharpness(g) - series_sharpness(g) for g in gradients]).abs()
    # In t = hw, the slope of ŝn changes by at most L_G4/h² within the scope.
    squares = (norms[:, None] * torch.linspace(0, 1, 1001)).square()
    bends = 2 * (ORDER + 1) * (1 - squares) ** (ORDER - 1) * (1 - (2 * ORDER + 1) * squares)
    bound = 1 + norms**2 * bends.abs().amax(1)  # Eq. 146
    # Both measures lie between 0 and 1 wherever ‖g‖ < 1, as the proof assumes.
    return [Check(9, "Eq. 145", "main", errors, bound, trivial=1.0)]


@dataclass(frozen=True)
class OneWeight:
    """Training loss hw²/2 + bw³/6 − cw and validation loss w, on |w| ≤ ρ, at c = 0.

    The minimum is w = 0, so δ = 0 in Lemma 3. L_Ḡ and L_G3 are 1, and L_G′ is b.
    """

    #: h.
    hessian: float
    #: J.
    steps: int = 2
    #: ρ.
    radius: float = 0.05
    #: b.
    cubic: float = 0.1

    def estimate(self, method: EstimatorName) -> Hypergradient:
        def train(params: list[Tensor], c: Tensor) -> Tensor:
            (w,) = params
            return self.hessian * w**2 / 2 + self.cubic * w**3 / 6 - c * w

        w = torch.zeros((), dtype=torch.float64)
        return hypergradient(
            train,
            lambda params, _: params[0],
            [w],
            0.0,
            method=method,
            steps=self.steps,
            perturbation=[w + self.radius],
            sharpness_order=ORDER,
        )

    def terms(self, method: EstimatorName) -> Tensor:
        """U₁ and U₂."""
        result = self.estimate(method)
        return torch.stack([result.validation_response, result.sharpness_response])

    def series_bound(self, exponent: int) -> float:
        """Eq. 155, whose exponent is printed as J. L_Hs is read as the least eigenvalue."""
        high, low = (self.hessian + sign * self.cubic * self.radius for sign in (1, -1))
        return (high - low + low * (1 + high) ** exponent) / (high * low)

    def sharpness_bound(self) -> float:
        """Eq. 173, with K + 1 for K as in the estimator."""
        steepest = self.hessian * self.radius + self.cubic * self.radius**2 / 2
        low = self.hessian - self.cubic * self.radius
        return 2 * self.radius * (ORDER + 1) * steepest * self.cubic / low


def hypergradient_checks() -> list[Check]:
    """Theorem 10 and its lemmas. Lemma 3 has a row for each of HESSIANS, a column for each J."""
    problems = [OneWeight(h, steps) for h in HESSIANS for steps in SERIES_STEPS]
    exact, errors = _errors(problems)
    printed, mended, second = errors.new_tensor(
        [
            [p.series_bound(p.steps), p.series_bound(p.steps + 1), p.sharpness_bound()]
            for p in problems
        ]
    ).T
    total, size = errors.sum(1).abs(), exact.sum(1).abs()  # an estimate of 0 is wrong by `size`
    grid = len(HESSIANS), len(SERIES_STEPS)

    by_radius = [OneWeight(h, radius=radius) for h in HESSIANS for radius in RADII]
    bounds = errors.new_tensor([problem.sharpness_bound() for problem in by_radius])
    return [
        Check(10, "Eq. 179", "main", total, printed + second, trivial=size),
        Check(10, "Lemma 3", "printed", errors[:, 0].abs().view(grid), printed.view(grid)),
        Check(10, "Lemma 4", "printed", _errors(by_radius)[1][:, 1].abs(), bounds),
        Check(
            10, "Eq. 179 with J + 1 for J", "repair of main", total, mended + second, trivial=size
        ),
    ]


def _errors(problems: list[OneWeight]) -> tuple[Tensor, Tensor]:
    exact = torch.stack([problem.terms("exact") for problem in problems])
    return exact, torch.stack([problem.terms("paper") for problem in problems]) - exact
