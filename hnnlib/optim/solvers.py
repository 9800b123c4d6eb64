"""Ways to apply an inverse Hessian, each of which reports how it went."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

import torch
from torch import Tensor

Operator = Callable[[Tensor], Tensor]
_Value = TypeVar("_Value")

#: From best to worst. "truncated" means that the steps ran out first, as they do in training.
Status = Literal["converged", "truncated", "indefinite", "diverged", "non_finite"]
STATUSES: tuple[Status, ...] = get_args(Status)
#: On a device, a status is its index.
CONVERGED, TRUNCATED, INDEFINITE, DIVERGED, NON_FINITE = range(len(STATUSES))

#: A dense Hessian of this side takes 200 MB in float64.
MAX_DENSE_SIZE = 5000
#: Conjugate gradients may pass through larger residuals, but one that ends here has blown up.
MAX_RESIDUAL = 100.0
#: A long solve on a CPU looks this often whether it has finished. A GPU would have to be awaited.
_LOOK_EVERY = 8


class ReadLate(Generic[_Value]):
    """A dataclass's field that may be given as a tensor, and is read only when it is asked for."""

    def __init__(self, convert: Callable[[Any], _Value]) -> None:
        self.convert = convert

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        if instance is None:
            raise AttributeError(self.name)  # which tells the dataclass that there is no default
        value = vars(instance)[self.name]
        return self.convert(value.item()) if isinstance(value, Tensor) else value

    def __set__(self, instance: object, value: _Value | Tensor) -> None:
        vars(instance)[self.name] = value


def unread(outcome: object, field: str, like: Tensor) -> Tensor:
    """A `status` or a `residual`, as a tensor on the device of `like`."""
    value = vars(outcome)[field]
    if isinstance(value, str):
        return like.new_full((), STATUSES.index(value), dtype=torch.long)
    return value if isinstance(value, Tensor) else like.new_full((), value)


@dataclass(frozen=True)
class Solution:
    """An estimate of A⁻¹b, and how the solve went."""

    vector: Tensor
    #: "converged", "truncated", "indefinite", "diverged" or "non_finite".
    status: ReadLate[Status] = ReadLate(STATUSES.__getitem__)
    #: ‖b − Ax‖ / ‖b‖, or NaN where finding it would cost a further product.
    residual: ReadLate[float] = ReadLate(float)


def conjugate_gradients(operator: Operator, b: Tensor, steps: int) -> Solution:
    """Solve Ax = b. A may be singular, provided that b lies in its range.

    A solve that has ended is masked, so that the host never waits to learn of it.
    """
    x, residual, direction = torch.zeros_like(b), b, b
    start = energy = b @ b
    eps = torch.finfo(b.dtype).eps
    best, best_error = x, torch.ones_like(start)
    going = (start > 0) & start.isfinite()
    status = torch.where(start.isfinite(), TRUNCATED, NON_FINITE)
    for step in range(steps):
        if step and step % _LOOK_EVERY == 0 and b.is_cpu and not going.tolist():
            break
        product = operator(direction)
        curvature = direction @ product
        failed = going & ~((curvature > 0) & curvature.isfinite())
        status = torch.where(curvature.isfinite(), INDEFINITE, NON_FINITE).where(failed, status)
        going = going & ~failed
        x = (x + energy / curvature * direction).where(going, x)
        residual = (residual - energy / curvature * product).where(going, residual)
        previous, energy = energy, residual @ residual
        error = (energy / start).sqrt()
        best, best_error = x.where(error < best_error, best), error.fmin(best_error)
        going = going & ~(error < eps ** (2 / 3))
        direction = (residual + energy / previous * direction).where(going, 0.0)
    error = (energy / start).sqrt()
    status = status.masked_fill((status == TRUNCATED) & (error > MAX_RESIDUAL), DIVERGED)
    # Once the residual is down to rounding, further steps wander into A's null space.
    best_error = best_error * (start != 0)
    converged = best_error < min(eps ** (1 / 3), 1e-4)
    status = status.masked_fill(converged, CONVERGED)
    return Solution(best.where(converged, x), status, best_error.where(converged, error))


def neumann_series(
    operator: Operator, b: Tensor, steps: int, step_size: float | Tensor = 1.0
) -> Solution:
    """Approximate A⁻¹b by α Σ (I − αA)ʲ b, for j = 0 … `steps` and α = `step_size`.

    At α = 1 these are Eqs. 140 and 141. The series diverges once an eigenvalue exceeds 2/α.
    """
    total = term = previous = step_size * b
    for _ in range(steps):
        previous, term = term, term - step_size * operator(term)  # Eq. 141
        total = total + term
    grew = has_grown(previous.norm(), term.norm())
    return Solution(total, torch.where(grew, DIVERGED, TRUNCATED), math.nan)


def has_grown(before: Tensor, after: Tensor) -> Tensor:
    """Whether a norm has risen. Two that have both overflowed count as a rise."""
    return (after > before) | after.isinf()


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
