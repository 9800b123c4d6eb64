import math

import pyhessian
import pytest
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.testing import assert_close

from hnnlib._utils.derivatives import unflatten
from hnnlib.errors import SettingsError
from hnnlib.measure.hessian import (
    hessian_trace,
    power_eigenvalues,
    spectral_density,
    top_eigenvalues,
)
from hnnlib.nn.head import HyperbolicHead

pytestmark = pytest.mark.filterwarnings("ignore:Using backward")  # from inside PyHessian


def dense_hessian(model, x, y):
    names, params = zip(*model.named_parameters(), strict=True)

    def loss(flat):
        weights = dict(zip(names, unflatten(flat, params), strict=True))
        return F.cross_entropy(torch.func.functional_call(model, weights, x), y)

    flat = nn.utils.parameters_to_vector(params).detach()
    return torch.autograd.functional.hessian(loss, flat).double()


@pytest.fixture(scope="module")
def fitted():
    """A head trained on digits, its data, and its dense Hessian."""
    images, labels = load_digits(return_X_y=True)
    x, y = torch.tensor(images[:200] / 16).float(), torch.tensor(labels[:200])
    torch.manual_seed(0)
    model = HyperbolicHead(64, 10, dim=8)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(100):
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model, x, y, dense_hessian(model, x, y)


def problem(fitted):
    model, x, y, _ = fitted
    return lambda: F.cross_entropy(model(x), y), list(model.parameters())


@pytest.mark.slow
def test_top_50_match_a_dense_solve_with_8_times_fewer_products_than_pyhessian(fitted, monkeypatch):
    model, x, y, dense = fitted
    products = 0
    grad = torch.autograd.grad

    def counting_grad(*args, **options):
        nonlocal products
        products += not options.get("create_graph", False)
        return grad(*args, **options)

    monkeypatch.setattr(torch.autograd, "grad", counting_grad)
    values = top_eigenvalues(*problem(fitted), 50)
    ours, products = products, 0
    torch.manual_seed(0)
    pyhessian.hessian(model, F.cross_entropy, data=(x, y), cuda=False).eigenvalues(top_n=50)
    model.zero_grad()

    assert_close(values.double(), torch.linalg.eigvalsh(dense).flip(0)[:50], rtol=1e-3, atol=0)
    assert 50 < ours <= products / 8


@pytest.mark.parametrize("training", [False, True])
def test_batchnorm_over_several_batches_in_float64(training):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))
    model.double().train(training)
    batches = [(torch.randn(n, 5).double(), torch.randint(3, (n,))) for n in (15, 5)]

    def loss(batch):
        return F.cross_entropy(model(batch[0]), batch[1])

    values = top_eigenvalues(loss, model.parameters(), 5, batches=batches, model=model)
    dense = 0.75 * dense_hessian(model, *batches[0]) + 0.25 * dense_hessian(model, *batches[1])
    assert_close(values, torch.linalg.eigvalsh(dense).flip(0)[:5], rtol=1e-4, atol=0)


def test_frozen_weights_are_left_out_unused_ones_are_flat_and_tied_ones_count_once():
    used, unused = torch.ones(2, requires_grad=True), torch.ones(1, requires_grad=True)
    frozen = torch.tensor([3.0, -1.0])
    values = top_eigenvalues(lambda: frozen @ used**2, [frozen, used, unused, used], 10)
    assert values.tolist() == [6, 0, -2]


def test_a_linear_loss_is_flat():
    w = torch.ones(100, requires_grad=True)
    assert top_eigenvalues(w.sum, [w], 3).tolist() == [0, 0, 0]
    assert power_eigenvalues(w.sum, [w], 2).tolist() == [0, 0]
    assert hessian_trace(w.sum, [w]) == (0, 0)
    assert spectral_density(w.sum, [w], probes=1).nodes.tolist() == [0]


@pytest.mark.parametrize("k", [0, -1, 2.5])
def test_k_must_be_a_positive_integer(fitted, k):
    with pytest.raises(SettingsError, match="`k`"):
        top_eigenvalues(*problem(fitted), k)


def test_power_iteration_agrees_roughly_with_a_dense_solve(fitted):
    expected = torch.linalg.eigvalsh(fitted[3]).flip(0)[:5].float()
    assert_close(power_eigenvalues(*problem(fitted), 5), expected, rtol=0.05, atol=0)


def test_trace_lies_within_its_error_which_is_the_theoretical_one(fitted):
    dense = fitted[3]
    trace = hessian_trace(*problem(fitted), probes=400)
    variance = 2 * (dense.square().sum() - dense.diagonal().square().sum())
    assert trace.standard_error == pytest.approx(math.sqrt(variance / 400), rel=0.2)
    assert abs(trace.value - dense.trace()) < 3 * trace.standard_error


def test_density_has_the_moments_and_edges_of_a_known_spectrum():
    spectrum = torch.linspace(-1, 1.5, 300, dtype=torch.float64) ** 3
    w = torch.ones(300, dtype=torch.float64, requires_grad=True)
    density = spectral_density(lambda: spectrum @ w**2 / 2, [w], probes=2, steps=40)
    for power in range(6):  # random signs weigh a diagonal matrix's eigenvalues equally
        assert_close(density.weights @ density.nodes**power, (spectrum**power).mean())
    assert_close(density.nodes[[0, -1]], spectrum[[0, -1]], rtol=1e-3, atol=0)

    grid = torch.linspace(-2, 4, 13, dtype=torch.float64)
    blurred = (-2 * (grid[:, None] - spectrum) ** 2).exp().mean(1) / math.sqrt(math.pi / 2)
    assert_close(density.smoothed(grid, 0.5), blurred)
