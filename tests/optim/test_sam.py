import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from hnnlib import SAM


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3))


X = torch.randn(8, 4, generator=torch.Generator().manual_seed(1))
Y = torch.arange(8) % 3


def make_sam(model, rho=0.3, **options):
    return SAM(torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), model, rho, **options)


def closure_of(model, factors=None, scaler=None):
    """`factors` multiply the loss of successive passes."""

    def closure():
        loss = F.cross_entropy(model(X), Y)
        scaled = loss * factors.pop(0) if factors else loss
        (scaler.scale(scaled) if scaler else scaled).backward()
        return loss

    return closure


def flat(tensors):
    return torch.cat([t.detach().flatten() for t in tensors])


def gradient_at(model, weights):
    moved = copy.deepcopy(model)
    nn.utils.vector_to_parameters(weights, moved.parameters())
    return flat(torch.autograd.grad(F.cross_entropy(moved(X), Y), list(moved.parameters())))


@pytest.mark.parametrize("max_norm", [None, 0.01])
def test_step_is_equation_131(model, max_norm):
    start, clean_loss = flat(model.parameters()), F.cross_entropy(model(X), Y)
    gradient = gradient_at(model, start)
    sharp = gradient_at(model, start + 0.3 * gradient / gradient.norm())
    sharp = sharp if max_norm is None else sharp * max_norm / sharp.norm()
    assert_close(make_sam(model, max_grad_norm=max_norm).step(closure_of(model)), clean_loss)
    assert_close(flat(model.parameters()), start - 0.1 * sharp)


def test_adaptive_perturbation_is_scaled_by_the_weights(model):
    start = flat(model.parameters())
    gradient, size = gradient_at(model, start), start.abs() + 0.01
    sharp = gradient_at(model, start + 0.3 * size**2 * gradient / (size * gradient).norm())
    make_sam(model, adaptive=True).step(closure_of(model))
    assert_close(flat(model.parameters()), start - 0.1 * sharp)


def test_buffers_see_one_clean_pass(model):
    clean = copy.deepcopy(model)
    clean(X)
    make_sam(model).step(closure_of(model))
    assert torch.equal(flat(model.buffers()), flat(clean.buffers()))


@pytest.mark.parametrize("factors", [[torch.nan], [1.0, torch.nan], [1.0, torch.inf]])
def test_non_finite_gradient_skips_the_step(model, factors):
    optimizer, before = make_sam(model), flat(model.parameters())
    optimizer.step(closure_of(model, list(factors)))
    assert torch.equal(flat(model.parameters()), before)
    assert (optimizer.skipped_steps, len(optimizer.state)) == (1, 0)
    optimizer.step(closure_of(model))
    assert not torch.equal(flat(model.parameters()), before)


@pytest.mark.parametrize("rho", [0, 0.3])
def test_non_finite_batch_does_not_poison_the_buffers(model, rho):
    before = flat(model.buffers())
    make_sam(model, rho).step(lambda: model(X * torch.nan).sum().backward())
    assert torch.equal(flat(model.buffers()), before)


def test_error_in_the_second_pass_restores_the_weights(model):
    before = flat(model.parameters())
    with pytest.raises(TypeError):
        make_sam(model).step(closure_of(model, [1.0, None]))
    assert torch.equal(flat(model.parameters()), before)


@pytest.mark.parametrize("max_norm", [None, 0.01])
def test_gradient_scaling_gives_the_plain_result(model, max_norm):
    plain, scaler = copy.deepcopy(model), torch.amp.GradScaler("cpu", growth_interval=2)
    optimizers = [
        (make_sam(plain, max_grad_norm=max_norm), closure_of(plain)),
        (make_sam(model, max_grad_norm=max_norm, scaler=scaler), closure_of(model, scaler=scaler)),
    ]
    for optimizer, closure in optimizers * 3:
        optimizer.step(closure)
    assert_close(flat(model.parameters()), flat(plain.parameters()))
    assert scaler.get_scale() == 2.0**17


@pytest.mark.parametrize("factors", [[torch.inf], [1.0, torch.inf]])
def test_overflow_lowers_the_scale(model, factors):
    scaler = torch.amp.GradScaler("cpu", init_scale=8.0)
    optimizer = make_sam(model, scaler=scaler)
    optimizer.step(closure_of(model, list(factors), scaler))
    assert (scaler.get_scale(), optimizer.skipped_steps) == (4.0, 1)


def test_accumulation_in_the_closure_gives_the_whole_batchs_result(model):
    whole = copy.deepcopy(model.eval())

    def in_halves():
        for x, y in zip(X.chunk(2), Y.chunk(2), strict=True):
            (F.cross_entropy(model(x), y) / 2).backward()

    make_sam(model).step(in_halves)
    make_sam(whole).step(closure_of(whole))
    assert_close(flat(model.parameters()), flat(whole.parameters()))


def test_step_inside_autocast_sees_the_perturbed_weights(model):
    inner = copy.deepcopy(model)
    make_sam(inner).step(torch.autocast("cpu", torch.bfloat16)(closure_of(inner)))
    with torch.autocast("cpu", torch.bfloat16):
        make_sam(model).step(closure_of(model))
    assert_close(flat(model.parameters()), flat(inner.parameters()), atol=1e-3, rtol=0)


@pytest.mark.parametrize("on_wrapper", [True, False])
def test_schedulers_change_the_real_rate_without_warning(model, on_wrapper):
    optimizer = make_sam(model)
    optimizer.load_state_dict(optimizer.state_dict())  # this replaces the groups
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        target = optimizer if on_wrapper else optimizer.optimizer
        scheduler = torch.optim.lr_scheduler.StepLR(target, step_size=1, gamma=0.0)
        optimizer.step(closure_of(model))
        scheduler.step()
    before = flat(model.parameters())
    optimizer.step(closure_of(model))
    assert torch.equal(flat(model.parameters()), before)


def test_state_dict_carries_momentum_and_counts(model):
    optimizer = make_sam(model, every=2)
    optimizer.step(closure_of(model))
    twin = copy.deepcopy(model)
    restored = make_sam(twin, every=2)
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    optimizer.step(closure_of(model))
    restored.step(closure_of(twin))
    assert torch.equal(flat(twin.parameters()), flat(model.parameters()))


def test_every_takes_plain_steps_between_perturbed_ones(model):
    optimizer, factors = make_sam(model, every=3), [1.0] * 20
    for _ in range(6):
        optimizer.step(closure_of(model, factors))
    assert 20 - len(factors) == 6 + 2


def test_zero_gradient_is_no_division_by_zero(model):
    optimizer, before = make_sam(model), flat(model.parameters())
    optimizer.step(closure_of(model, [0.0, 0.0]))
    assert torch.equal(flat(model.parameters()), before)
    assert optimizer.skipped_steps == 0


def test_misuse_is_explained(model):
    with pytest.raises(TypeError, match="built optimiser"):
        SAM(model.parameters(), torch.optim.SGD)
    with pytest.raises(ValueError, match="rho"):
        make_sam(model, rho=-1)
    with pytest.raises(TypeError, match="closure"):
        make_sam(model).step()
    with pytest.raises(RuntimeError, match=r"loss\.backward"):
        make_sam(model).step(lambda: model(X).sum())
    with pytest.raises(RuntimeError, match=r"scaler\.scale"):
        make_sam(model, scaler=torch.amp.GradScaler("cpu")).step(closure_of(model))
