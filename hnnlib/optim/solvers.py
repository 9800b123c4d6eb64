"""Solvers for Ax = b, where A is known only by its products. Each reports how it ended."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

import torch
from torch import Tensor

Operator = Callable[[Tensor], Tensor]
_Value = TypeVar("_Value")

#: How a solve ended, from best to worst. "truncated" means that the steps ran out first, which is
#: usual in training.
Status = Literal["converged", "truncated", "indefinite", "diverged", "non_finite"]
STATUSES: tuple[Status, ...] = get_args(Status)
#: In a tensor, a status is stored as its index.
CONVERGED, TRUNCATED, INDEFINITE, DIVERGED, NON_FINITE = range(len(STATUSES))

#: A dense Hessian of this many weights takes 200 MB in float64.
MAX_DENSE_SIZE = 5000
#: A solve has diverged if its relative residual ends above this. It may be larger on the way.
MAX_RESIDUAL = 100.0
#: On a CPU, a solve checks once in this many steps whether it can stop. On a GPU it never checks,
#: since that would wait for the device.
_LOOK_EVERY = 8


class ReadLate(Generic[_Value]):
    """A dataclass field that may hold a tensor, which becomes a Python value only when it is read.

    So code that never reads the field never waits for the device.
    """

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
    """Return the outcome's `status` or `residual` as a tensor, without waiting for the device."""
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
    """Solve Ax = b by conjugate gradients. A may be singular, provided that b lies in its range.

    Once the solve has ended, a mask keeps the remaining steps from changing it. Breaking out of the
    loop would mean waiting for a GPU.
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
    """Return whether a norm has risen. An infinite `after` always counts as a rise."""
    return (after > before) | after.isinf()


def dense_solve(operator: Operator, b: Tensor) -> Solution:
    """Solve Ax = b by the dense pseudo-inverse, since a model's symmetries can make A singular."""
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
