import copy
import shutil
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import hnnlib
from hnnbook import winograd
from hnnbook.__main__ import main
from hnnbook.winograd import layer, nearby, passes
from hnnlib._utils.kernels import twice_differentiable
from hnnlib.backbones.registry import build_backbone
from hnnlib.errors import SettingsError

SHAPE = (3, 32, 32)
compiles = pytest.mark.skipif(shutil.which("g++") is None, reason="there is no g++")
pytestmark = pytest.mark.xdist_group("winograd")


@pytest.fixture
def networks():
    """The fast network, and torch's own with the same state."""
    torch.manual_seed(0)
    plain, _ = build_backbone("resnet32", SHAPE)
    for parameter in plain.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn_like(parameter)
    with winograd.in_use():
        fast, _ = build_backbone("resnet32", SHAPE)
    fast.load_state_dict(plain.state_dict())
    return fast, plain


@pytest.fixture
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def open_the_same_units(network, features):
    """Rounding puts a few of a million ReLUs on the other side of 0, where the gradient jumps."""

    def activation(one):
        scale, shift = one.affine[:2].double()
        return one.x * scale + shift if one.a is None else one.a

    done = features.grad_fn.made
    masks = [(a > 0).permute(0, 3, 1, 2) for a in (*map(activation, done.layers[1:]), done.open)]
    relus = [module for module in network.modules() if isinstance(module, nn.ReLU)]
    for relu, mask in zip(relus, masks, strict=True):
        relu.forward = mask.mul


@compiles
@pytest.mark.parametrize(("images", "threads"), [(1, 2), (3, 1), (19, 2)], indirect=["threads"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_pass_is_torchs_in_float64(networks, images, threads, layout):
    fast, plain = networks[0].to(memory_format=layout), networks[1].double()
    x, direction = torch.randn(images, *SHAPE), torch.randn(images, 64)
    features = fast(x)
    torch.testing.assert_close(
        features.double(), copy.deepcopy(plain)(x.double()), atol=1e-4, rtol=0
    )
    open_the_same_units(plain, features)
    features.backward(direction)
    plain(x.double()).backward(direction.double())
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 1e-4 * theirs.grad.norm()
    torch.testing.assert_close(
        fast.state_dict(), plain.state_dict(), atol=1e-4, rtol=0, check_dtype=False
    )


@compiles
@pytest.mark.filterwarnings("error:The Winograd kernels")
def test_a_measurement_of_a_trained_model_is_left_to_torch(networks):
    fast, x = networks[0].eval(), torch.randn(2, 3, 32, 32)
    with twice_differentiable():
        assert torch.equal(fast(x), torch.nn.Sequential.forward(fast, x))
    assert type(fast(x).grad_fn).__name__ == "_OnceBackward"


def test_first_and_second_derivatives_through_a_head_are_torchs_in_float64(networks):
    fast, plain = (network.train() for network in networks)
    x, y, head = torch.randn(8, *SHAPE), torch.arange(8), torch.randn(64, 8, dtype=torch.float64)

    def derivatives(network, features):
        weights = list(network.parameters())
        loss = nn.functional.cross_entropy(nn.functional.normalize(features.double()) @ head, y)
        gradient = torch.autograd.grad(loss, weights, create_graph=True)
        products = [
            torch.autograd.grad(gradient, weights, along, retain_graph=True) for along in directions
        ]
        again = torch.autograd.grad(loss, weights)
        return [torch.cat([t.flatten() for t in each]) for each in (gradient, again, *products)]

    directions = [[size * torch.randn_like(w) for w in fast.parameters()] for size in (1e-6, 1e6)]
    with twice_differentiable():
        features = fast(x)
    open_the_same_units(plain, features)
    ours, theirs = derivatives(fast, features), derivatives(plain.double(), plain(x.double()))
    errors = [(a - b).norm() / b.norm() for a, b in zip(ours, theirs, strict=True)]
    assert max(errors[:2]) < 1e-4 and max(errors[2:]) < 0.02


@compiles
def test_a_product_that_finds_no_good_step_says_so(networks, monkeypatch):
    monkeypatch.setattr(nearby, "LEEWAY", 1)  # no step is that good
    with twice_differentiable():
        features, stem = networks[0](torch.randn(2, *SHAPE)), networks[0][0].weight
    (gradient,) = torch.autograd.grad(features.square().sum(), stem, create_graph=True)
    with pytest.warns(RuntimeWarning, match="no good step"):
        gradient.square().sum().backward()


@compiles
def test_a_product_of_two_gradients_at_once_is_refused(networks):
    with twice_differentiable():
        features, stem = networks[0](torch.randn(2, *SHAPE)), networks[0][0].weight
    one, other = (torch.autograd.grad(f.sum(), stem, create_graph=True)[0] for f in features)
    with pytest.raises(NotImplementedError, match="one gradient"):
        (one * other).sum().backward()


@compiles
@pytest.mark.slow
def test_a_pass_is_right_in_the_vectors_that_this_cpu_does_not_use(networks, monkeypatch):
    other = {8: 16, 16: 8}[layer.LANES]
    monkeypatch.setattr(layer, "_compiled", cache(layer._compiled.__wrapped__))
    for module in (layer, passes):
        monkeypatch.setattr(module, "LANES", other)
    test_a_pass_is_torchs_in_float64(networks, 3, None, torch.contiguous_format)


@compiles
@torch.no_grad()
def test_inference_uses_the_running_statistics_and_leaves_them(networks):
    fast, plain = networks
    plain(2 * torch.randn(8, *SHAPE) + 1)
    fast.load_state_dict(plain.state_dict())
    x = torch.randn(5, *SHAPE)
    features, expected = fast.eval()(x), copy.deepcopy(plain).double().eval()(x.double())
    assert (features - expected).norm() < 1e-5 * expected.norm()
    assert not torch.equal(features, plain.eval()(x)), "the kernels did not run"
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), atol=0, rtol=0)


@compiles
def test_a_nan_reaches_the_loss_and_leaves_nothing_behind(networks):
    fast, x = networks[0], torch.randn(3, *SHAPE)

    def gradient(images):
        return torch.autograd.grad(fast(images).square().sum(), fast[0].weight)[0]

    before, spoiled = gradient(x), torch.randn(9, *SHAPE)
    spoiled[4, 0, 7, 7] = torch.nan
    assert fast(spoiled).isnan().all() and gradient(spoiled).isnan().all()
    assert torch.equal(gradient(x), before)


@pytest.mark.parametrize("case", ["one frozen norm", "size", "input gradient", "bfloat16"])
def test_other_passes_are_left_to_torch(networks, case):
    x = torch.randn(2, 3, 32, 48 if case == "size" else 32).requires_grad_(case == "input gradient")
    for network in networks:
        network[1].train(case != "one frozen norm")
    with torch.autocast("cpu", enabled=case == "bfloat16"):
        ours, theirs = (network(x) for network in networks)
    assert torch.equal(ours, theirs)


@compiles
@pytest.mark.slow
@pytest.mark.filterwarnings("error:The Winograd kernels")
@pytest.mark.parametrize("method", ["sam", "learned", "paper"])
def test_a_run_keeps_its_name_and_its_losses(tmp_path, method):
    data, generator = tmp_path / "noise.npz", np.random.default_rng(0)
    np.savez(data, x=generator.integers(256, size=(40, 32, 32, 3), dtype="uint8"), y=[0, 1] * 20)
    settings = {"dataset": data, "backbone": "resnet32", "method": method, "epochs": 2, "lr": 1e-3}
    settings |= {"batch_size": 16, "precision": "float32", "device": "cpu", "progress": False}
    settings |= {"learner_options": {"every": 2}} if method != "sam" else {}
    plain = hnnlib.run(**settings, results_dir=tmp_path / "plain")
    with winograd.in_use():
        fast = hnnlib.run(**settings, results_dir=tmp_path / "fast")
    assert fast.id == plain.id and fast.results != plain.results
    assert (plain.provenance["kernels"], fast.provenance["kernels"]) == ("torch", "winograd")
    for curve in ("train_loss", "c"):
        assert list(fast.curves[curve]) == pytest.approx(list(plain.curves[curve]), rel=0.01)


def test_a_missing_compiler_is_named(networks, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(layer, "_compiled", layer._compiled.__wrapped__)
    with pytest.raises(SettingsError, match=r"g\+\+"):
        networks[0](torch.randn(2, *SHAPE))


@pytest.mark.parametrize("option", [("--workers", "2"), ("--capture", "compiled")])
def test_options_that_would_go_round_the_kernels_are_refused(option, capsys, tmp_path):
    assert main(["reproduce", "--winograd", *option, "--out", str(tmp_path)]) == 1
    assert "leave out --workers" in capsys.readouterr().err
