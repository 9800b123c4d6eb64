"""The eigenvalues and the trace of a loss's Hessian ∇²L, from Hessian-vector products alone.

The model runs in the mode that it is in, so call `model.eval()` first to get the Hessian of the
test-time loss. The model's buffers and mode, every `.grad` and torch's random state are left as
they were.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg import eigh_tridiagonal
from torch import Tensor, nn

from hnnlib.errors import SettingsError
from hnnlib.measure.lanczos import largest_eigenvalues
from hnnlib.measure.loss_probe import LossFunction, LossProbe, require_count, seeded


def top_eigenvalues(
    loss_fn: LossFunction,
    params: Iterable[Tensor],
    k: int,
    *,
    batches: Iterable[Any] | None = None,
    model: nn.Module | None = None,
    seed: int = 0,
    tolerance: float = 1e-3,
) -> Tensor:
    """Return the k largest eigenvalues of the loss's Hessian, in descending order.

    It uses Lanczos iteration. Negative eigenvalues count as small, whatever their magnitude. It
    holds one batch's graph and about 2k + 30 copies of the weights, on the weights' device.

    Args:
        loss_fn: Returns the mean loss of one batch. With no `batches`, it takes no argument.
        params: The weights to vary. Those that need no gradient are left out.
        k: The number of eigenvalues. If there are fewer weights, all eigenvalues are returned.
        batches: A list or a DataLoader. The loss L is the mean over all their samples.
        model: If given, its buffers, such as BatchNorm's, are restored after each pass.
        seed: Fixes the starting vectors, and any dropout or shuffling.
        tolerance: The largest relative residual, between 0 and 1. A smaller one takes longer.

    >>> w = torch.ones(3, requires_grad=True)
    >>> top_eigenvalues(lambda: torch.tensor([1.0, -5.0, 2.0]) @ w**2, [w], 2)
    tensor([4., 2.])
    """
    require_count(k=k)
    if not 0 < tolerance < 1:
        raise SettingsError(f"`tolerance` must lie between 0 and 1, not {tolerance!r}.")
    probe = LossProbe(loss_fn, params, batches, model, seed)
    return largest_eigenvalues(probe.hessian_product, probe.random_vector, k, tolerance)


def power_eigenvalues(
    loss_fn: LossFunction,
    params: Iterable[Tensor],
    k: int,
    *,
    batches: Iterable[Any] | None = None,
    model: nn.Module | None = None,
    seed: int = 0,
) -> Tensor:
    """Return the Hessian's k eigenvalues of largest *magnitude*, in descending order.

    It uses PyHessian's power iteration and stopping rule (Yao et al., 2020), as the paper does.
    That is slower and less exact than `top_eigenvalues`, and a large negative eigenvalue takes one
    of the k places.

    Args:
        loss_fn: Returns the mean loss of one batch. With no `batches`, it takes no argument.
        params: The weights to vary. Those that need no gradient are left out.
        k: The number of eigenvalues.
        batches: A list or a DataLoader. The loss L is the mean over all their samples.
        model: If given, its buffers, such as BatchNorm's, are restored after each pass.
        seed: Fixes the starting vectors, and any dropout or shuffling.

    >>> w = torch.ones(3, requires_grad=True)
    >>> power_eigenvalues(lambda: torch.tensor([0.1, -5.0, 1.0]) @ w**2, [w], 2).round()
    tensor([  2., -10.])
    """
    import pyhessian

    require_count(k=k)
    probe = LossProbe(loss_fn, params, batches, model, seed)

    def product(vectors: list[Tensor]) -> tuple[float, list[Tensor]]:
        image = probe.hessian_product(vectors[0])
        return float(image @ vectors[0].to(image)), [image]

    # PyHessian changes the mode and gradients of the model that it is given, so it gets a stand-in.
    stand_in = nn.ParameterList([torch.zeros(probe.size)])
    solver = pyhessian.hessian(stand_in, criterion=None, dataloader=[], cuda=False)
    solver.dataloader_hv_product, solver.device = product, probe.device
    with seeded(seed, torch.device("cpu")):
        values, _ = solver.eigenvalues(top_n=min(k, probe.size))
    return torch.tensor(sorted(values, reverse=True), dtype=probe.dtype)


class TraceEstimate(NamedTuple):
    """An estimate of the Hessian's trace, with its standard error over the random vectors."""

    value: float
    standard_error: float


def hessian_trace(
    loss_fn: LossFunction,
    params: Iterable[Tensor],
    *,
    batches: Iterable[Any] | None = None,
    model: nn.Module | None = None,
    seed: int = 0,
    probes: int = 100,
) -> TraceEstimate:
    """Estimate the trace of the loss's Hessian, and return it with its standard error.

    This is Hutchinson's estimate: the mean of vᵀ∇²L v over vectors v of random signs.

    Args:
        loss_fn: Returns the mean loss of one batch. With no `batches`, it takes no argument.
        params: The weights to vary. Those that need no gradient are left out.
        batches: A list or a DataLoader. The loss L is the mean over all their samples.
        model: If given, its buffers, such as BatchNorm's, are restored after each pass.
        seed: Fixes the random vectors, and any dropout or shuffling.
        probes: The number of random vectors, at least 2. Each costs one Hessian-vector product.

    >>> w = torch.ones(3, requires_grad=True)
    >>> hessian_trace(lambda: (w**2).sum(), [w])
    TraceEstimate(value=6.0, standard_error=0.0)
    """
    require_count(2, probes=probes)
    probe = LossProbe(loss_fn, params, batches, model, seed)
    vectors = (_random_signs(probe) for _ in range(probes))
    samples = np.array([float(v @ probe.hessian_product(v)) for v in vectors])
    return TraceEstimate(float(samples.mean()), float(samples.std(ddof=1) / math.sqrt(probes)))


class SpectralDensity(NamedTuple):
    """A distribution of eigenvalues, with the mass `weights[i]` at `nodes[i]`.

    The nodes are in ascending order, and the weights sum to 1.
    """

    nodes: Tensor
    weights: Tensor

    def smoothed(self, grid: Tensor, width: float) -> Tensor:
        """Return the density on `grid`, with each mass spread to a Gaussian of this `width`."""
        kernel = torch.distributions.Normal(self.nodes, width)
        return kernel.log_prob(grid.to(self.nodes)[..., None]).exp() @ self.weights


def spectral_density(
    loss_fn: LossFunction,
    params: Iterable[Tensor],
    *,
    batches: Iterable[Any] | None = None,
    model: nn.Module | None = None,
    seed: int = 0,
    probes: int = 4,
    steps: int = 64,
) -> SpectralDensity:
    """Estimate the distribution of all the eigenvalues of the loss's Hessian.

    It uses stochastic Lanczos quadrature (Ghorbani et al., 2019). The result has `nodes` and their
    `weights`, and its `smoothed(grid, width)` gives a curve to plot.

    Args:
        loss_fn: Returns the mean loss of one batch. With no `batches`, it takes no argument.
        params: The weights to vary. Those that need no gradient are left out.
        batches: A list or a DataLoader. The loss L is the mean over all their samples.
        model: If given, its buffers, such as BatchNorm's, are restored after each pass.
        seed: Fixes the starting vectors, and any dropout or shuffling.
        probes: The number of random starting vectors, whose results are averaged.
        steps: The number of Hessian-vector products for each starting vector. Each adds a node.

    >>> w = torch.ones(4, requires_grad=True)
    >>> spectral_density(lambda: w[0] ** 2, [w], probes=1).weights
    tensor([0.7500, 0.2500], dtype=torch.float64)
    """
    require_count(probes=probes, steps=steps)
    probe = LossProbe(loss_fn, params, batches, model, seed)
    rules = [_gauss_rule(probe, min(steps, probe.size)) for _ in range(probes)]
    nodes, weights = (torch.cat(parts) for parts in zip(*rules, strict=True))
    order = nodes.argsort()
    return SpectralDensity(nodes[order], weights[order] / probes)


def _random_signs(probe: LossProbe) -> Tensor:
    return (probe.random_vector() > 0).to(probe.dtype) * 2 - 1


def _gauss_rule(probe: LossProbe, steps: int) -> tuple[Tensor, Tensor]:
    """Return the nodes and weights that Lanczos iteration finds from one random start."""
    # Only three vectors are kept. Rounding then spoils their orthogonality, which can split a
    # node into copies that share its weight, but does not change the distribution.
    vector = _random_signs(probe) / math.sqrt(probe.size)
    previous = torch.zeros_like(vector)
    diagonal: list[float] = []
    off_diagonal = [0.0]
    for _ in range(steps):
        image = probe.hessian_product(vector)
        diagonal.append(float(image @ vector))
        residual = image - diagonal[-1] * vector - off_diagonal[-1] * previous
        off_diagonal.append(float(residual.norm()))
        if off_diagonal[-1] <= 10 * torch.finfo(probe.dtype).eps * float(image.norm()):
            break  # the rule is already exact
        previous, vector = vector, residual / off_diagonal[-1]
    nodes, vectors = eigh_tridiagonal(diagonal, off_diagonal[1:-1], lapack_driver="stev")
    return torch.tensor(nodes), torch.tensor(vectors[0] ** 2)
