"""Gromov's δ, which measures how far the distances between points are from those of a tree."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hnnlib.errors import DataError, SettingsError
from hnnlib.measure.loss_probe import require_count

Array = NDArray[Any]

DRAWS, DRAW_SAMPLES = 10, 1500


class Hyperbolicity(NamedTuple):
    """The relative δ of each draw, with its mean and standard deviation over the draws."""

    mean: float
    std: float
    draws: tuple[float, ...]


def delta_hyperbolicity(
    features: Tensor | Array | None = None,
    *,
    distances: Tensor | Array | None = None,
    sample_size: int = DRAW_SAMPLES,
    draws: int = DRAWS,
    seed: int = 0,
) -> Hyperbolicity:
    """Return the relative δ of a set of points, which is 0 for a tree and at most 1.

    For distances D, the Gromov products about a base point 0 are G_ij = (D_0i + D_0j − D_ij)/2, and

        δ = max_ij [max_k min(G_ik, G_kj) − G_ij],    δ_rel = 2δ / max D.

    As in Khrulkov et al. (2020), it is computed on several random draws of points. The result has
    their `mean`, their `std` and each of the `draws`. Memory holds a few square matrices whose side
    is `sample_size`.

    Args:
        features: The points, one in each row. Their distances are taken to be Euclidean.
        distances: Instead of `features`, a symmetric matrix of distances under any metric.
        sample_size: The number of points in a draw, at least 4. They are drawn with replacement. A
            set that is no larger is used whole, and then only the base point varies.
        draws: The number of draws.
        seed: Fixes the draws.

    >>> square = torch.tensor([[0, 1, 2, 1], [1, 0, 1, 2], [2, 1, 0, 1], [1, 2, 1, 0]])
    >>> delta_hyperbolicity(distances=square).mean
    1.0
    """
    require_count(4, sample_size=sample_size)
    require_count(draws=draws)
    if (features is None) == (distances is None):
        raise SettingsError("Give either `features` or `distances`.")
    source = torch.as_tensor(distances if features is None else features).detach()
    shape = tuple(source.shape)
    if features is None and (len(shape) != 2 or shape[0] != shape[1]):
        raise DataError(f"`distances` must be a square matrix, but has shape {shape}.")
    if len(shape) < 2 or shape[0] < 4 or not source.numel():
        raise DataError(f"δ needs at least four points, one in each row, but got shape {shape}.")
    if not all(part.isfinite().all() for part in source.split(sample_size)):
        raise DataError("δ needs finite numbers, but these hold nan or inf.")

    rng = np.random.default_rng(seed)
    count = shape[0]
    values = []
    for _ in range(draws):
        whole = count <= sample_size
        rows = torch.tensor(rng.permutation(count) if whole else rng.choice(count, sample_size))
        if features is None:
            matrix = _checked_distances(source[rows[:, None], rows].cpu().double())
        else:
            matrix = _euclidean_distances(source[rows].cpu().double().flatten(1))
        values.append(_relative_delta(((matrix + matrix.T) / 2).fill_diagonal_(0).numpy()))
    return Hyperbolicity(float(np.mean(values)), float(np.std(values)), tuple(values))


def _euclidean_distances(points: Tensor) -> Tensor:
    points = points - points[0]  # cdist loses digits on points far from the origin
    return torch.cdist(points, points)


def _checked_distances(matrix: Tensor) -> Tensor:
    rounding = 1e-2 * matrix.abs().max()  # the error of float32 distances between close points
    faults = (-matrix, (matrix - matrix.T).abs(), matrix.diagonal())
    if any(fault.max() > rounding for fault in faults):
        raise DataError("`distances` must be symmetric and not negative, with a zero diagonal.")
    return matrix


def _relative_delta(distances: Array) -> float:
    products = (distances[0, :, None] + distances[0] - distances) / 2
    products -= products.min()
    if products.max() == 0:
        return 0.0
    # A fast pass over the products, rounded up to bytes, gives an upper bound on each row's δ,
    # because rounding up commutes with max and min. Only the few rows whose bound exceeds the
    # best value so far are then computed exactly.
    step = products.max() / 254
    levels = np.ceil(products / step).astype(np.uint8)
    bounds = np.array(
        [(_max_min(levels, i) * step - products[i, i:]).max() for i in range(len(products))]
    )
    delta = 0.0
    for i in np.argsort(-bounds):
        if bounds[i] <= delta:
            break
        delta = max(delta, (_max_min(products, i) - products[i, i:]).max())
    return float(2 * delta / distances.max())


def _max_min(matrix: Array, i: int) -> Array:
    """Return max_k min(M_ik, M_kj) for every j ≥ i, which is enough for a symmetric M."""
    return np.minimum(matrix[i], matrix[i:]).max(axis=1)
