import itertools
import random
import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from hnnlib.errors import DataError, SettingsError
from hnnlib.measure import hessian, landscape
from hnnlib.measure.loss_probe import LossProbe


@pytest.fixture
def xy():
    torch.manual_seed(0)
    return torch.randn(23, 4, dtype=torch.float64), torch.randint(3, (23,))


def cross_entropy(model):
    return lambda batch: F.cross_entropy(model(batch[0]), batch[1])


def noisy_model():
    return nn.Sequential(
        nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.5), nn.Linear(6, 3)
    ).double()


@pytest.mark.parametrize(
    "batched",
    [
        lambda data: list(DataLoader(data, 10)),
        lambda data: iter(DataLoader(data, 10)),
        lambda data: DataLoader(data, 10, shuffle=True),
        lambda data: DataLoader(data, 10, shuffle=True, generator=torch.Generator()),
        lambda data: [{0: x, 1: y} for x, y in (data[:20], data[:0], data[20:])],
    ],
    ids=["list", "iterator", "shuffled", "own generator", "mappings"],
)
def test_unequal_batches_give_the_whole_set(xy, batched):
    model = noisy_model().eval()
    whole = LossProbe(lambda: cross_entropy(model)(xy), model.parameters())
    parts = LossProbe(cross_entropy(model), model.parameters(), batched(TensorDataset(*xy)))
    v = whole.random_vector()
    assert parts.loss == pytest.approx(whole.loss)
    assert_close(parts.gradient(), whole.gradient())
    assert_close(parts.hessian_product(v), whole.hessian_product(v))


@pytest.mark.parametrize("batch_size", [12, 23])
def test_products_match_finite_differences_under_dropout_batchnorm_and_shuffling(xy, batch_size):
    model = noisy_model()
    loader = DataLoader(TensorDataset(*xy), batch_size, shuffle=True)
    probe = LossProbe(cross_entropy(model), model.parameters(), loader, model)
    v = probe.random_vector()
    with probe.moved(1e-6 * v):
        ahead = probe.gradient()
    with probe.moved(-1e-6 * v):
        behind = probe.gradient()
    assert_close(probe.hessian_product(v), (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "diagnostic",
    [
        partial(hessian.top_eigenvalues, k=2),
        partial(hessian.power_eigenvalues, k=1),
        partial(hessian.hessian_trace, probes=2),
        partial(hessian.spectral_density, probes=1, steps=3),
        partial(landscape.sharpness_curve, radii=[0.1], steps=2),
        partial(landscape.perturbation_profile, fractions=[0.3]),
        partial(landscape.loss_surface, offsets=[0.3]),
    ],
    ids=lambda diagnostic: diagnostic.func.__name__,
)
def test_diagnostics_leave_no_trace_and_follow_their_seed(xy, diagnostic):
    model = noisy_model()
    model[2].eval()
    model[0].weight.grad = torch.ones_like(model[0].weight)
    state = {name: value.clone() for name, value in model.state_dict().items()}
    modes = [module.training for module in model.modules()]
    random_state = torch.get_rng_state()

    def measure(seed):
        loss = cross_entropy(model)
        return repr(diagnostic(loss, model.parameters(), batches=[xy], model=model, seed=seed))

    first = measure(0)
    assert_close(dict(model.state_dict()), state, rtol=0, atol=0)
    assert [module.training for module in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (model[0].weight.grad == 1).all()
    assert sum(p.grad is not None for p in model.parameters()) == 1
    torch.manual_seed(5)
    with torch.no_grad():
        assert measure(0) == first != measure(1)


def test_one_batch_graph_is_alive_at_a_time(xy):
    model = noisy_model()
    saved, alive = weakref.WeakSet(), []

    class Saved:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            saved.add(self)

    def loss(batch):
        alive.append(len(saved))
        return cross_entropy(model)(batch)

    with torch.autograd.graph.saved_tensors_hooks(Saved, lambda box: box.tensor):
        probe = LossProbe(loss, model.parameters(), [xy] * 3, model)
        for _ in range(2):
            probe.hessian_product(probe.random_vector())
    assert alive == [0] * 12


def test_attention_has_second_derivatives():
    torch.manual_seed(0)
    w = torch.randn(1, 1, 3, 4, requires_grad=True)
    fused = LossProbe(lambda: F.scaled_dot_product_attention(w, w, w).sum(), [w])
    plain = LossProbe(lambda: ((w @ w.mT / 2).softmax(-1) @ w).sum(), [w])
    assert_close(fused.hessian_product(torch.ones(12)), plain.hessian_product(torch.ones(12)))


W = torch.zeros(2, requires_grad=True)


@pytest.mark.parametrize(
    ("loss_fn", "params", "batches", "error", "message"),
    [
        (W.sum, [W.detach()], None, SettingsError, "requires a gradient"),
        (W.sum, [torch.zeros(2, requires_grad=True)], None, SettingsError, "none of `params`"),
        (lambda: W, [W], None, SettingsError, r"shape \(2,\)"),
        (lambda: 1.0, [W], None, SettingsError, "gave float"),
        (lambda: W.sum().detach(), [W], None, SettingsError, "must not detach"),
        (lambda: W.log().sum(), [W], None, DataError, "loss is -inf"),
        (lambda: (W**1.5).sum(), [W], None, DataError, "Hessian .* not finite"),
        (lambda: W.sum() + random.random(), [W], None, DataError, "changed between two passes"),
        (lambda _: W.sum(), [W], [], DataError, "empty"),
        (lambda _: W.sum(), [W], itertools.count(), DataError, "one-shot"),
    ],
)
def test_a_loss_that_cannot_be_probed_is_refused(loss_fn, params, batches, error, message):
    with pytest.raises(error, match=message):
        LossProbe(loss_fn, params, batches).hessian_product(torch.ones(2))
