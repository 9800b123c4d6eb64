"""SAM and the learner in a user's own loop never wait for the device."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support.fake_graphs import Waits
from torch import nn
from torch.testing import assert_close

from hnnlib import SAM, CurvatureLearner, HyperbolicHead
from hnnlib._utils.model_state import Copies

LEARNERS = {
    "learned": lambda *given: CurvatureLearner(*given, every=1, sharpness_weight=0.1),
    "printed": lambda *given: CurvatureLearner.as_printed(*given, every=1),
    "unrolled": lambda *given: CurvatureLearner(*given, every=1, estimator="unrolled"),
}


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), HyperbolicHead(6, 3))


def batch(device="cpu"):
    x = torch.randn(8, 4, generator=torch.Generator().manual_seed(1))
    return x.to(device), (torch.arange(8) % 3).to(device)


def step(optimizer, model, x, y, factors=(1, 1)):
    factors = iter(factors)
    optimizer.step(lambda: (next(factors) * F.cross_entropy(model(x), y)).backward())


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize(("fused", "reads"), [(True, 0), (False, 3)])
def test_only_an_unfused_optimiser_reads_a_value(name, fused, reads):
    model, data = network(), batch()
    optimizer = SAM(torch.optim.SGD(model.parameters(), 0.1, 0.9, fused=fused), model)
    learner = LEARNERS[name](model, F.cross_entropy, [data], optimizer)
    with Waits() as waits:
        for _ in range(3):
            step(optimizer, model, *data)
            learner.step(*data)
    assert len(waits.seen) == reads and model[3].c != 1


@pytest.mark.parametrize("name", LEARNERS)
def test_the_passes_run_on_a_device_that_has_no_values(name, monkeypatch):
    model, data = network().to("meta"), batch("meta")
    sgd = torch.optim.SGD(model.parameters(), 0.1, 0.9, fused=True)
    monkeypatch.setattr(sgd, "step", lambda: None)  # fused kernels refuse that device
    optimizer = SAM(sgd, model, adaptive=True, max_grad_norm=1.0)
    learner = LEARNERS[name](model, F.cross_entropy, [batch()], optimizer)
    step(optimizer, model, *data)
    assert learner.step(*data).value.is_meta and optimizer.skipped_last.is_meta


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
def test_a_fused_kernel_skips_the_steps_that_the_host_would(kind):
    models, data = [network(), network()], batch()
    options = {"momentum": 0.9} if kind is torch.optim.SGD else {"eps": 1e-3}
    for model, fused in zip(models, (False, True), strict=True):
        optimizer = SAM(kind(model.parameters(), 0.01, fused=fused, **options), model)
        for factors in [(torch.nan, 1), (1, 1), (1, torch.inf), (torch.inf, 1), (1, 1)]:
            step(optimizer, model, *data, factors)
        assert optimizer.skipped_steps == 3
    assert_close(models[1].state_dict(), models[0].state_dict())
    assert models[1][1].num_batches_tracked == 3


def test_the_second_pass_of_a_failed_step_sees_finite_weights():
    model, seen = nn.Linear(2, 1), []
    before = copy.deepcopy(model.state_dict())

    def closure():
        seen.append(copy.deepcopy(model.state_dict()))
        (torch.inf * model(torch.ones(2))).backward()

    SAM(torch.optim.SGD(model.parameters(), fused=True), model).step(closure)
    assert_close(seen, [before, before])


def test_a_sparse_gradient_takes_the_dense_ones_step():
    def weights(sparse):
        torch.manual_seed(0)
        model = nn.Embedding(5, 2, sparse=sparse)
        optimizer = SAM(torch.optim.SGD(model.parameters(), 0.1), model, rho=0.5)
        optimizer.step(lambda: model(torch.tensor([1, 1, 3])).pow(3).sum().backward())
        return model.weight

    assert_close(weights(True), weights(False))


def test_a_stuck_curvature_is_reported_once_within_100_steps():
    model, data = network(), batch()

    def broken(*given):
        return torch.nan * F.cross_entropy(*given)

    optimizer = torch.optim.SGD(model.parameters())
    learner = CurvatureLearner(
        model, broken, [data], optimizer, every=8, val_criterion=F.cross_entropy
    )
    with pytest.warns(RuntimeWarning, match="c is stuck") as caught:
        for _ in range(100):
            learner.step(*data)
        assert len(caught) == 1
        assert learner.counts == {"non_finite": 12} and len(caught) == 1


@pytest.mark.parametrize("flag", [False, True])
def test_copies_restore_tensors_of_every_layout_in_place(flag):
    torch.manual_seed(0)
    whole = torch.randn(4, 6)
    tensors = [torch.tensor(3), torch.randn(0, 2), torch.randn(5).half(), torch.randn(2, 3).T]
    tensors += [whole[1:, 1:4], whole[0, ::2], torch.randn(4, 3)[2:], torch.randn(2).bfloat16()]
    tensors += [torch.randn(2, 3, 2, 2).contiguous(memory_format=torch.channels_last)]
    expected, edge = [tensor + (not flag) for tensor in tensors], whole[:, 5].clone()
    with torch.autocast("cpu"):
        copies = Copies(tensors)
        torch._foreach_add_(tensors, 1)
        copies.restore_if(torch.tensor(flag))
    assert_close([*tensors, whole[:, 5]], [*expected, edge], rtol=0, atol=0)
