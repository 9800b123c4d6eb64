"""What trains with plain torch gives SAM, the learner and the measures a plain twin's numbers."""

import copy

import geoopt
import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch import nn
from torch.autograd.function import once_differentiable
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import hnnlib
from hnnlib import SAM, CurvatureLearner, HyperbolicHead
from hnnlib.errors import SettingsError
from hnnlib.measure.attacks import fgsm
from hnnlib.measure.loss_probe import LossProbe

X = torch.randn(12, 4, generator=torch.Generator().manual_seed(1), dtype=torch.float64)
Y = torch.arange(12) % 3
TOKENS = torch.randint(6, (12, 3), generator=torch.Generator().manual_seed(1))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Calling(nn.Module):
    def __init__(self, call, layer=None):
        super().__init__()
        self.call, self.layer = call, layer

    def forward(self, x):
        return self.call(self.layer, x)


def network(*layers):
    return nn.Sequential(*layers, HyperbolicHead(4, 3, c=0.3)).double()


def numbers(model, x=X, scope="network"):
    """After two steps: the weights, c, the hypergradient and the largest eigenvalue."""
    torch.manual_seed(0)
    optimizer = SAM(torch.optim.SGD(model.parameters(), 0.1), model)
    learner = CurvatureLearner(model, F.cross_entropy, [(x, Y)], optimizer, every=2, scope=scope)
    for _ in range(2):
        optimizer.step(lambda: F.cross_entropy(model(x), Y).backward())
        result = learner.step(x, Y)
    loss = lambda: F.cross_entropy(model(x), Y)  # noqa: E731
    top = hnnlib.top_eigenvalues(loss, model.parameters(), 1, model=model, tolerance=0.1)
    return [*model.parameters(), *learner.curvatures.values(), result.value, top]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("scope", ["head", "network"])
def test_activation_checkpointing_changes_no_number(reentrant, scope):
    first, rest = nn.Linear(4, 4), network(nn.Linear(4, 4), nn.Dropout(0.2), nn.Tanh())
    plain = nn.Sequential(first.double(), rest)
    saving = copy.deepcopy(plain)
    saving[1] = Calling(lambda f, x: checkpoint(f, x, use_reentrant=reentrant), saving[1])
    assert_close(numbers(saving, scope=scope), numbers(plain, scope=scope))


def test_nor_does_it_change_a_hypergradient_of_ones_own_losses():
    def slope(call):
        model = network(Calling(call, nn.Sequential(nn.Linear(4, 4), nn.Tanh())))

        def loss(weights, c):
            state = {"0.layer.0.weight": 2 * weights[0], "1.c": c}
            return F.cross_entropy(torch.func.functional_call(model, state, X), Y)

        torch.manual_seed(0)
        return hnnlib.hypergradient(loss, loss, [X[:4] / 4], 0.3, damping=9.0).value

    assert_close(
        slope(lambda f, x: checkpoint(f, x, use_reentrant=False)), slope(lambda f, x: f(x))
    )


def test_a_layer_that_merges_weights_for_evaluation_is_unmerged_again():
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    model = network(Merging(4, 4))
    numbers(model)
    assert not model[0].merged


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_embeddings_give_the_dense_numbers(kind):
    def model(sparse):
        torch.manual_seed(0)
        pool = Calling(lambda _, x: x.mean(1) if x.ndim == 3 else x)
        return network(kind(6, 4, sparse=sparse), pool)

    assert_close(numbers(model(True), TOKENS), numbers(model(False), TOKENS))


def pruned_head():
    model = nn.Sequential(HyperbolicHead(4, 3, dim=4)).double()
    prune.l1_unstructured(model[0].projection, "weight", 0.5)
    return model


def tied():
    layer = nn.Linear(4, 4)
    return network(layer, nn.Tanh(), layer)


def with_constant_buffers():
    model = network(Calling(lambda layer, x: layer(x) @ layer.edges * layer.mask, nn.Linear(4, 4)))
    model[0].layer.register_buffer("edges", torch.eye(4).double().to_sparse())
    model[0].layer.register_buffer("mask", torch.ones(1).double().expand(4))
    return model


def fourier():
    weights = nn.ParameterList([torch.randn(3, dtype=torch.complex128)])
    return nn.Sequential(
        Calling(lambda w, x: torch.fft.irfft(torch.fft.rfft(x) * w[0]), weights), *network()
    )


def attention():
    layer = nn.TransformerEncoderLayer(2, 1, 4, 0.0, "gelu", batch_first=True, norm_first=True)
    return network(nn.Unflatten(1, (2, 2)), layer, nn.Flatten())


def bag(**options):
    return lambda: network(Calling(lambda f, _: f(TOKENS), nn.EmbeddingBag(6, 4, **options)))


def ragged_bag():
    offsets = torch.tensor([0, 0, 1, 5, 6, 9, 14, 20, 21, 22, 30, 33])
    return network(Calling(lambda f, _: f(TOKENS.flatten(), offsets), nn.EmbeddingBag(6, 4)))


MODELS = {
    "weight norm": lambda: network(parametrizations.weight_norm(nn.Linear(4, 4))),
    "spectral norm": lambda: network(parametrizations.spectral_norm(nn.Linear(4, 4))).eval(),
    "hard sigmoid": lambda: network(nn.Linear(4, 4), nn.Hardsigmoid(), nn.Hardswish()),
    "lazy": lambda: network(nn.LazyLinear(4), nn.LazyBatchNorm1d()),
    "scripted": lambda: network(torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.Tanh()))),
    "bag of sums": bag(mode="sum", padding_idx=0),
    "bag of maxima": bag(mode="max"),
    **{f.__name__: f for f in (pruned_head, tied, with_constant_buffers, fourier)},
    **{f.__name__: f for f in (attention, ragged_bag)},
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("name", MODELS)
def test_it_trains_and_its_hessian_is_that_of_finite_differences(name):
    model = MODELS[name]()
    assert all(number.isfinite().all() for number in numbers(model))
    assert float(model[-1].c) != approx(0.3)

    def loss():
        return F.cross_entropy(model(X), Y)

    probe = LossProbe(loss, model.parameters(), model=model)

    def gradient(offset):  # in torch's own kernels
        with probe.moved(offset):
            return probe.flatten(torch.autograd.grad(loss(), probe.params))

    step = 1e-6 * probe.random_vector()
    expected = (gradient(step) - gradient(-step)) / 2e-6
    assert_close(probe.hessian_product(step / 1e-6), expected, rtol=1e-4, atol=1e-6)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    @once_differentiable
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


def test_a_function_with_no_second_derivative_is_refused_by_name_only_where_one_is_needed():
    model = network(nn.Linear(4, 4), Calling(lambda _, x: Cube.apply(x)))
    given = model, F.cross_entropy, [(X, Y)], torch.optim.SGD(model.parameters())
    with pytest.raises(SettingsError, match="Cube has no second derivative"):
        CurvatureLearner(*given, scope="network")
    with pytest.raises(SettingsError, match="Cube has no second derivative"):
        hnnlib.hessian_trace(lambda: F.cross_entropy(model(X), Y), model.parameters())
    assert CurvatureLearner(*given, every=1).step(X, Y).ok


def test_a_sharded_model_is_refused_by_name():
    model = type("Sharded", (type("FSDPModule", (), {}), nn.Sequential), {})(*network())
    sgd = torch.optim.SGD(model.parameters())
    with pytest.raises(TypeError, match="FSDPModule"):
        SAM(sgd, model)
    with pytest.raises(TypeError, match="FSDPModule"):
        CurvatureLearner(model, F.cross_entropy, [(X, Y)], sgd)


OPTIMISERS = [
    kind
    for kind in vars(torch.optim).values()
    if isinstance(kind, type) and kind.__name__ not in ("Optimizer", "SparseAdam")
]


@pytest.mark.parametrize("kind", OPTIMISERS, ids=lambda kind: kind.__name__)
def test_each_of_torchs_optimisers_steps_with_the_perturbed_gradient(kind):
    model = network(nn.Linear(4, 4, bias=False))
    twin, options = copy.deepcopy(model), {"max_iter": 3} if kind is torch.optim.LBFGS else {}

    def closure(model):
        loss = F.cross_entropy(model(X), Y)
        loss.backward()
        return loss

    def by_hand():
        moved = copy.deepcopy(twin)
        gradients = torch.autograd.grad(F.cross_entropy(twin(X), Y), [*twin.parameters()])
        for weight, gradient in zip(moved.parameters(), gradients, strict=True):
            weight.data += 0.05 * gradient / nn.utils.get_total_norm(gradients)
        loss = closure(moved)
        for weight, there in zip(twin.parameters(), moved.parameters(), strict=True):
            weight.grad = there.grad
        return loss

    SAM(kind(model.parameters(), 0.01, **options), model).step(lambda: closure(model))
    kind(twin.parameters(), 0.01, **options).step(by_hand)
    assert_close(model.state_dict(), twin.state_dict())


def test_weights_on_a_manifold_are_perturbed_along_it():
    point = geoopt.ManifoldParameter(torch.tensor([0.6, 0.8]), manifold=geoopt.Sphere())
    optimizer, norms = geoopt.optim.RiemannianSGD([point], 0.1), []

    def closure():
        norms.append(float(point.detach().norm()))
        point.sum().backward()

    SAM(optimizer, nn.ParameterList([point]), rho=0.5).step(closure)
    assert norms == approx([1, 1])


def test_a_second_optimisers_weights_get_one_gradient_and_not_the_sum_of_two():
    model = network(nn.Linear(4, 4))
    (expected,) = torch.autograd.grad(F.cross_entropy(model(X), Y), model[0].bias)
    optimizer = SAM(torch.optim.SGD(model[1].parameters()), model, rho=1e-9)
    optimizer.step(lambda: F.cross_entropy(model(X), Y).backward())
    assert_close(model[0].bias.grad, expected)


@pytest.mark.parametrize(
    "measure", [hnnlib.sharpness_curve, hnnlib.loss_surface, hnnlib.perturbation_profile]
)
@pytest.mark.parametrize("own_autocast", [False, True])
def test_a_measure_inside_autocast_is_as_outside_it(measure, own_autocast):
    model = network(nn.Linear(4, 4)).float()

    def loss():
        with torch.autocast("cpu", enabled=own_autocast):
            return F.cross_entropy(model(X.float()), Y)

    outside = measure(loss, model[0].parameters(), [0.0, 0.5])
    with torch.autocast("cpu"):
        before = model(X.float())
        assert_close(measure(loss, model[0].parameters(), [0.0, 0.5]), outside, rtol=0, atol=0)
        assert_close(model(X.float()), before, rtol=0, atol=0)
    assert outside.std() > 1e-3


def test_an_attack_finds_the_logits_in_a_larger_output():
    model = network()
    wrapped = Calling(lambda layer, x: {"logits": layer(x)}, model)
    assert_close(fgsm(wrapped, X, Y, 0.1, bounds=None), fgsm(model, X, Y, 0.1, bounds=None))
