"""The largest eigenvalues of a symmetric matrix, from matrix-vector products alone."""

from collections.abc import Callable

import torch
from torch import Tensor

from hnnlib.errors import DataError

#: A function that takes vectors as rows, and returns the matrix's product with each.
Product = Callable[[Tensor], Tensor]

#: The number of vectors that are multiplied at once. They share one pass through the model.
BLOCK = 3
_SPARE_VECTORS = 16
_MAX_RESTARTS = 300
#: A purely relative tolerance could never be met at an eigenvalue of 0. So this share of a typical
#: eigenvalue is added to each before the tolerance is applied.
_FLOOR = 0.01


def largest_eigenvalues(
    product: Product, draw: Callable[[], Tensor], k: int, tolerance: float
) -> Tensor:
    """Return the k largest eigenvalues in descending order, each as often as it occurs.

    This is block Lanczos iteration with thick restarts. `draw` returns a random vector, and the
    basis takes that vector's dtype and device. A block of b vectors can find at most b copies of a
    repeated eigenvalue. So if it finds b copies, the search is repeated with a wider block. A small
    matrix is formed whole instead.

    >>> diagonal = torch.cat([torch.tensor([5.0, 5.0, -9.0]), torch.linspace(0, 1, 97)])
    >>> largest_eigenvalues(diagonal.mul, lambda: torch.randn(100), 3, 1e-4).round(decimals=3)
    tensor([5., 5., 1.])
    """
    like, block = draw(), min(BLOCK, k)
    while (rows := 2 * (k + block) + _SPARE_VECTORS) < len(like):
        values, slack = _iterate(
            product, _Basis(like.new_empty(rows, len(like)), draw), k, block, tolerance
        )
        highest, lowest = values[: k - block + 1], values[block - 1 :]
        repeats = highest - lowest <= slack[block - 1 :]
        # A further copy of the last value would change nothing.
        if not (repeats & (highest > values[-1] + slack[-1])).any():
            return values.to(like.dtype)
        block = min(4 * block, k)
    matrix = product(torch.eye(len(like)).to(like)).cpu().double()
    return torch.linalg.eigvalsh((matrix + matrix.T) / 2).flip(0)[:k].to(like.dtype)


class _Basis:
    """An orthonormal basis, held in the first `count` rows of `vectors`."""

    def __init__(self, vectors: Tensor, draw: Callable[[], Tensor]) -> None:
        self.vectors, self.draw, self.count = vectors, draw, 0

    def add(self, vector: Tensor) -> Tensor:
        """Extend the basis so that it spans `vector`, and return the coordinates of `vector`."""
        known = self.vectors[: self.count]
        once = vector - (coordinates := known @ vector) @ known
        # Orthogonalise again to remove rounding errors. If little is left, nothing was new.
        vector = once - (correction := known @ once) @ known
        coordinates += correction
        if (rest := _length(vector)) > _length(once) / 2 + torch.finfo(vector.dtype).tiny:
            self.vectors[self.count] = vector / rest
            self.count += 1
        else:  # the basis spans an invariant subspace, so continue from a random vector
            self.add(self.draw())
        return torch.cat([coordinates.cpu().double(), torch.tensor([rest], dtype=torch.float64)])

    def restart(self, combinations: Tensor) -> None:
        """Shrink the basis: replace its first vectors by these fewer combinations of them."""
        kept, old = combinations.shape
        combinations, count = combinations.to(self.vectors), kept + self.count - old
        for part in self.vectors.split(2**16, dim=1):  # in parts, so that it needs no second basis
            part[:count] = torch.cat([combinations @ part[:old], part[old : self.count]])
        self.count = count


def _iterate(
    product: Product, basis: _Basis, k: int, block: int, tolerance: float
) -> tuple[Tensor, Tensor]:
    """Return estimates of the k largest eigenvalues, and the error that each may have."""
    rows, eps = len(basis.vectors), torch.finfo(basis.vectors.dtype).eps
    # Column j holds the coordinates of the product with vector j.
    projected = torch.zeros(rows, rows, dtype=torch.float64)
    for _ in range(block):
        basis.add(basis.draw())
    typical = None
    for _ in range(_MAX_RESTARTS):
        while basis.count + block <= rows:
            done = basis.count
            for column, image in enumerate(
                product(basis.vectors[done - block : done]), done - block
            ):
                coordinates = basis.add(image)
                projected[: basis.count, column] = coordinates
            typical = typical or float(projected[:, 0].norm())
            values, vectors = (t.flip(-1) for t in torch.linalg.eigh(projected[:done, :done]))
            residuals = projected[done : basis.count, :done] @ vectors
            slack = tolerance * (values.abs() + _FLOOR * typical) + 10 * eps * values.abs().max()
            if done >= k and (residuals.norm(dim=0) <= slack)[:k].all():
                return values[:k], slack[:k]
        kept = (k + done - block) // 2
        basis.restart(vectors[:, :kept].T)
        projected.zero_()[: basis.count, :kept] = torch.cat([values.diag()[:kept], residuals])[
            :, :kept
        ]
    raise DataError("Lanczos did not converge. Raise `tolerance`, or lower `k`.")


def _length(vector: Tensor) -> float:
    return float(torch.linalg.vector_norm(vector, dtype=torch.float64))
