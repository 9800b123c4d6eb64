"""The largest eigenvalues of a symmetric matrix that is known only by its products."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from hnnlib.errors import DataError

Array = NDArray[Any]
Product = Callable[[Array], Array]

#: Basis vectors beyond the wanted ones. ARPACK tests convergence only when the basis is full, so
#: its usual 2k + 1 overshoots: these take fewer products, and less memory.
_SPARE_VECTORS = 16
_SEARCH_SPARE_VECTORS = 8
_MAX_RESTARTS = 300
#: ARPACK's test is relative, so it never accepts an eigenvalue of 0. This shift, in units of the
#: typical eigenvalue, gives it an absolute floor.
_SHIFT = 0.01
#: The search for a missed copy is loose while nothing suggests that any eigenvalue repeats.
_SEARCH_TOLERANCE = 0.03


def largest_eigenvalues(
    product: Product, size: int, k: int, *, dtype: DTypeLike, tolerance: float, seed: int
) -> Array:
    """The min(k, size) algebraically largest eigenvalues, descending, each as often as it occurs.

    One Lanczos run sees one copy of a repeated eigenvalue, so a short run from a new start
    searches the space that is left, and anything that it turns up is solved for. A second copy
    within a few percent of the k-th value can escape that search.

    >>> diagonal = np.r_[5.0, 5.0, -9.0, np.linspace(0, 1, 97)]
    >>> largest_eigenvalues(diagonal.__mul__, 100, 3, dtype=float, tolerance=1e-6, seed=0).round(3)
    array([5., 5., 1.])
    """
    if size <= 2 * (k + _SPARE_VECTORS):  # the whole matrix costs no more products
        matrix = np.stack([product(unit) for unit in np.eye(size, dtype=dtype)]).astype(float)
        return np.linalg.eigvalsh((matrix + matrix.T) / 2)[::-1][:k].copy()

    rng = np.random.default_rng(seed)
    sample = product(rng.standard_normal(size).astype(dtype))
    scale = float(np.sqrt(np.square(sample, dtype=float).mean()))  # the root-mean-square eigenvalue
    if scale == 0:
        return np.zeros(k)

    def shifted(vector: Array) -> Array:
        return product(vector) / scale + _SHIFT * vector

    def solve(
        matvec: Product, count: int, tol: float, spare: int = max(_SPARE_VECTORS, k // 3)
    ) -> tuple[Array, Array]:
        return _arpack(LinearOperator((size, size), matvec, dtype=dtype), count, spare, tol, rng)

    values, vectors = solve(shifted, k, tolerance)
    for round_ in range(k - 1):  # each round finds at least one more copy
        least = float(values.min())
        rest = _deflated(shifted, vectors, floor=least - abs(least))
        noise = 10 * np.finfo(vectors.dtype).eps * np.abs(values).max()
        repeats = np.diff(np.sort(values)).min() <= noise
        search_tolerance = tolerance if repeats or round_ else _SEARCH_TOLERANCE
        (best_left,), _ = solve(rest, 1, search_tolerance, _SEARCH_SPARE_VECTORS)
        if best_left <= least + tolerance * abs(least) + noise:
            break
        more_values, more_vectors = solve(rest, min(k, 4**round_), tolerance)
        values = np.concatenate([values, more_values])
        keep = np.argsort(values)[-k:]
        values, vectors = values[keep], np.hstack([vectors, more_vectors])[:, keep]
    return (np.sort(values)[::-1].astype(float) - _SHIFT) * scale


def _deflated(product: Product, found: Array, floor: float) -> Product:
    """The same matrix, but with the eigenvalue of each column of `found` lowered to `floor`."""

    def deflated(vector: Array) -> Array:
        inside = found @ (vector @ found)
        image = product(vector - inside)
        return image - found @ (image @ found) + floor * inside

    return deflated


def _arpack(
    operator: LinearOperator, count: int, spare: int, tolerance: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    size = operator.shape[0]
    # Newer releases of SciPy draw their restart vectors from `rng`.
    seeding = {"rng": rng} if "rng" in inspect.signature(eigsh).parameters else {}
    for basis_size in (
        count + spare,
        min(4 * (count + spare), size),
    ):  # tight clusters can need more room
        try:
            return eigsh(
                operator,
                count,
                which="LA",
                v0=rng.standard_normal(size).astype(operator.dtype),
                ncv=basis_size,
                tol=tolerance,
                maxiter=_MAX_RESTARTS,
                **seeding,
            )
        except ArpackError as error:
            failure = str(error)
    raise DataError(f"Lanczos did not converge ({failure}). Raise `tolerance`, or lower `k`.")
