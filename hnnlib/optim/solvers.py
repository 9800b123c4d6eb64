"""Ways to apply an inverse Hessian, each of which reports how it went."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

Operator = Callable[[Tensor], Tensor]

#: From best to worst. "truncated" means that the steps ran out first, as they do in training.
Status = Literal["converged", "truncated", "indefinite", "diverged", "non_finite"]

#: A dense Hessian of this side takes 200 MB in float64.
MAX_DENSE_SIZE = 5000
#: Conjugate gradients may pass through larger residuals, but one that ends here has blown up.
MAX_RESIDUAL = 100.0


@dataclass(frozen=True)
class Solution:
    vector: Tensor
    status: Status
    #: ‖b − Ax‖ / ‖b‖, or NaN where finding it would cost a further product.
    residual: float


def conjugate_gradients(operator: Operator, b: Tensor, steps: int) -> Solution:
    """Solve Ax = b. A may be singular, provided that b lies in its range."""
    x, residual, direction = torch.zeros_like(b), b, b
    start = energy = float(b @ b)
    if not 0 < start < math.inf:
        return Solution(x, "converged" if start == 0 else "non_finite", start)
    eps = torch.finfo(b.dtype).eps
    best, best_error = x, 1.0
    status: Status = "truncated"
    for _ in range(steps):
        product = operator(direction)
        curvature = float(direction @ product)
        if not 0 < curvature < math.inf:
            status = "indefinite" if math.isfinite(curvature) else "non_finite"
            break
        x = x + energy / curvature * direction
        residual = residual - energy / curvature * product
        previous, energy = energy, float(residual @ residual)
        error = math.sqrt(energy / start)
        if error < best_error:
            best, best_error = x, error
        if error < eps ** (2 / 3):
            break
        direction = residual + energy / previous * direction
    # Once the residual is down to rounding, further steps wander into A's null space.
    if best_error < min(eps ** (1 / 3), 1e-4):
        return Solution(best, "converged", best_error)
    error = math.sqrt(energy / start)
    return Solution(
        x, "diverged" if status == "truncated" and error > MAX_RESIDUAL else status, error
    )


def neumann_series(operator: Operator, b: Tensor, steps: int) -> Solution:
    """Σ (I − A)ʲ b for j = 0 … steps (Eqs. 140, 141). It diverges once an eigenvalue exceeds 2."""
    total = term = previous = b
    for _ in range(steps):
        previous, term = term, term - operator(term)  # Eq. 141
        total = total + term
    return Solution(total, "diverged" if term.norm() > previous.norm() else "truncated", math.nan)


def dense_solve(operator: Operator, b: Tensor) -> Solution:
    """A⁺b from the dense matrix. The pseudo-inverse allows for a model's symmetries."""
    if len(b) > MAX_DENSE_SIZE:
        raise ValueError(
            f"The exact inverse is for models of at most {MAX_DENSE_SIZE} weights, not {len(b)}. "
            "Use method='implicit'."
        )
    if not b.any():
        return Solution(b, "converged", 0.0)
    basis = torch.eye(len(b), dtype=b.dtype, device=b.device)
    matrix = torch.stack([operator(row) for row in basis])
    if not matrix.isfinite().all():
        return Solution(b, "non_finite", math.nan)
    cutoff = torch.finfo(b.dtype).eps ** (2 / 3)
    x = torch.linalg.pinv(matrix, rtol=cutoff, hermitian=True) @ b
    residual = float((matrix @ x - b).norm() / b.norm())
    return Solution(x, "converged" if residual < 1e-2 else "diverged", residual)
