"""An inequality, evaluated on many cases, and the verdict that follows."""

import math
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

#: A tight bound may be exceeded by this share, through rounding alone.
ROUNDING = 1e-9

#: A theorem's own inequality, a further form that the paper prints, or our repair of either.
Role = Literal["main", "printed", "mended", "repair of main"]
Verdict = Literal["holds", "holds, but is uninformative", "does not hold"]


@dataclass(frozen=True)
class Check:
    """`observed` ≤ `bound`, case by case. One violation refutes it, but no sample proves it.

    >>> import torch
    >>> Check(1, "x ≤ 2", "main", torch.tensor([1.0, 3.0]), torch.tensor([2.0, 2.0])).verdict
    'does not hold'
    """

    theorem: int
    name: str
    role: Role
    observed: Tensor
    bound: Tensor
    #: What can be had without the theorem. A bound that never gets below it is uninformative.
    trivial: Tensor | float = math.inf

    def __post_init__(self) -> None:
        if not self.observed.numel() or self.ratios.isnan().any() or (self.bound < 0).any():
            raise ValueError(
                f"{self.name} needs cases, each with a number and a bound of 0 or more."
            )

    @property
    def ratios(self) -> Tensor:
        return self.observed / self.bound

    @property
    def violations(self) -> Tensor:
        return self.ratios > 1 + ROUNDING

    @property
    def worst(self) -> float:
        return float(self.ratios.max())

    @property
    def verdict(self) -> Verdict:
        if self.violations.any():
            return "does not hold"
        return "holds" if (self.bound < self.trivial).any() else "holds, but is uninformative"
