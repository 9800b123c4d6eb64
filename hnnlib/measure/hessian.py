"""The spectrum of a loss's Hessian, from Hessian-vector products alone.

Every function takes the loss alike. `loss_fn()`, or `loss_fn(batch)` if there are `batches`,
returns a scalar, and batches are averaged by their sizes. Frozen `params` are left out. The model
runs in the mode that it is in, so call `model.eval()` first for the Hessian of the test-time loss.
`model`'s buffers and mode, every `.grad` and torch's random state are left as they were, and
`seed` fixes the result.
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
    """The k algebraically largest eigenvalues of ∇²L, descending, by Lanczos iteration.

    With fewer than k weights, all the eigenvalues. `tolerance` bounds each relative residual.
    Memory is one batch's graph and about 2k + 30 copies of the weights, on the weights' device.

    >>> w = torch.ones(3, requires_grad=True)
    >>> top_eigenvalues(lambda: torch.tensor([1.0, -5.0, 2.0]) @ w**2, [w], 2)
    tensor([4., 2.])
    """
    require_count(k=k)
    if not 0 < tolerance < 1:
        raise SettingsError(f"`tolerance` must lie between 0 and 1: {tolerance!r}.")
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
    """The k eigenvalues of ∇²L of largest *magnitude*, descending, by PyHessian's power iteration.

    This is the paper's method (Yao et al., 2020), with PyHessian's own stopping rule. It is slower
    and rougher than `top_eigenvalues`, and a large negative eigenvalue takes one of the k places.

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
    """Hutchinson's estimate of tr ∇²L: the mean of vᵀ∇²L v over `probes` vectors of random signs.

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
    """The eigenvalues' distribution as point masses: ascending `nodes`, `weights` that sum to 1."""

    nodes: Tensor
    weights: Tensor

    def smoothed(self, grid: Tensor, width: float) -> Tensor:
        """The density on `grid`, with each mass spread to a Gaussian of deviation `width`."""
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
    """The distribution of all of ∇²L's eigenvalues, by stochastic Lanczos quadrature.

    Each of `probes` random starts gives a Gauss rule of `steps` nodes (Ghorbani et al., 2019).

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
    # Three vectors suffice: lost orthogonality splits a node's weight but does not move it.
    vector = _random_signs(probe) / math.sqrt(probe.size)
    previous = torch.zeros_like(vector)
    diagonal: list[float] = []
    beside = [0.0]
    for _ in range(steps):
        image = probe.hessian_product(vector)
        diagonal.append(float(image @ vector))
        residual = image - diagonal[-1] * vector - beside[-1] * previous
        beside.append(float(residual.norm()))
        if beside[-1] <= 10 * torch.finfo(probe.dtype).eps * float(image.norm()):
            break  # the rule is already exact
        previous, vector = vector, residual / beside[-1]
    nodes, vectors = eigh_tridiagonal(diagonal, beside[1:-1], lapack_driver="stev")
    return torch.tensor(nodes), torch.tensor(vectors[0] ** 2)
