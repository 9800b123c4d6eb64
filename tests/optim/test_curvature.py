import copy
import json
import math

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch import nn
from torch.func import functional_call
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import hnnlib
from hnnlib import CurvatureLearner, HyperbolicHead


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def batch(scale=1.0):
    y = torch.arange(24) % 3
    return scale * (0.5 * torch.randn(24, 3) + torch.eye(3)[y]).double(), y


def network(*middle, **options):
    layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), *middle
    return nn.Sequential(*layers, HyperbolicHead(4, 3, **{"c": 0.2} | options)).double()


def learner_of(model, val=None, make=CurvatureLearner, criterion=F.cross_entropy, **options):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.05)
    return make(model, criterion, val or [batch()], optimizer, **{"every": 1} | options)


def reach(head, x):
    return float(head.c.sqrt() * head.tangent(x).norm(dim=1).quantile(0.9))


@pytest.mark.parametrize(("scope", "prefix"), [("head", "3."), ("network", "")])
@pytest.mark.parametrize("steady", [False, True])
def test_the_estimate_is_that_of_a_dense_solve_over_the_scope(scope, prefix, steady):
    model, train, val = network(clip=0.3), batch(), batch()
    twin = copy.deepcopy(model)
    weights = {name: p.detach() for name, p in twin.named_parameters() if name.startswith(prefix)}

    def loss(w, c, data, training):
        parts = w.split([p.numel() for p in weights.values()])
        state = {
            name: part.view_as(weights[name]) for name, part in zip(weights, parts, strict=True)
        }
        state |= {name: buffer.clone() for name, buffer in twin.named_buffers()} | {"3.c": c}
        logits = functional_call(twin.train(training), state, data[0])
        angle = 2 * c.sqrt() * 0.3
        gain = math.sinh(2) / 2 * angle / angle.sinh() if steady else 1
        value = F.cross_entropy(gain * logits, data[1])
        return value + training * 0.05 / 2 * w.square().sum()

    point = torch.cat([p.flatten() for p in weights.values()]), twin[3].c.clone()
    (hessian, mixed), _ = torch.autograd.functional.hessian(lambda *p: loss(*p, train, True), point)
    in_w, in_c = torch.autograd.functional.jacobian(lambda *p: loss(*p, val, False), point)
    expected = in_c - in_w @ torch.linalg.solve(hessian + 15 * torch.eye(len(hessian)), mixed)

    options = {"scope": scope, "steps": 50, "damping": 15.0, "calibrate": False, "steady": steady}
    result = learner_of(model, [val], estimator="implicit", **options).step(*train)
    assert result.status == "converged"
    assert result.validation == approx(float(expected), rel=1e-5)
    assert result.validation_response.abs() > 1e-3 * result.validation.abs()


@pytest.mark.parametrize("scale", [0.01, 1.0, 100.0])
def test_a_step_moves_the_reach_against_the_gradient_at_any_feature_scale(scale):
    head, (x, y) = HyperbolicHead(3, 3, c=0.1 / scale**2, clip=None).double(), batch(scale)
    learner = learner_of(head, [batch(scale)], lr=0.07, steps=1)
    before = reach(head, x)
    result = learner.step(x, y)
    factor = math.exp(-0.07 * 0.4**2 * result.value.sign())
    assert (reach(head, x) + 0.3) / (before + 0.3) == approx(factor)


def test_it_leaves_zero_when_the_data_was_labelled_in_a_curved_space():
    teacher = HyperbolicHead(3, 3, c=1.0, clip=None, shift_scale=1.0).double()
    x = torch.randn(512, 3).double() / 2
    y = teacher(x).softmax(1).detach()
    student = copy.deepcopy(teacher)
    hnnlib.set_curvature(student, 0.0)
    learner = learner_of(student, [(x, y)], lr=0.05, estimator="direct")
    for _ in range(90):
        learner.step(x, y)
    assert float(student.c) == approx(1.0, abs=0.05)


@pytest.mark.parametrize("scope", ["head", "network"])
@pytest.mark.parametrize("training", [True, False])
def test_a_step_changes_nothing_but_c_and_the_gain(scope, training):
    model, (x, y) = network(nn.Dropout(0.2)).train(training), batch()
    model[0].bias.requires_grad_(False)
    F.cross_entropy(model(x), y).backward()
    loader = DataLoader(TensorDataset(*batch()), batch_size=8, shuffle=True)
    learner = learner_of(model, loader, scope=scope, steps=1, damping=5.0)
    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    gradients = copy.deepcopy([p.grad for p in model.parameters()])
    learner.step(x, y)
    assert [k for k, v in model.state_dict().items() if not v.equal(state[k])] == ["4.c", "4.gain"]
    assert_close([p.grad for p in model.parameters()], gradients, rtol=0, atol=0)
    assert all(module.training == training for module in model.modules())
    assert torch.get_rng_state().equal(generator)


def test_it_updates_on_every_kth_call_and_cycles_through_validation():
    seen, val = [], [batch(), (batch()[0], torch.zeros(24).long())]

    def val_criterion(logits, y):
        seen.append(bool(y.any()))
        return F.cross_entropy(logits, y)

    learner = learner_of(network(), val, every=2, val_criterion=val_criterion)
    assert [learner.step(*batch()) is not None for _ in range(6)] == [False, True] * 3
    assert seen[-3:] == [True, False, True]


@pytest.mark.parametrize(
    ("factor", "options", "status"),
    [
        (torch.nan, {}, "non_finite"),
        (100.0, {"estimator": "paper"}, "diverged"),
    ],
)
def test_failed_solves_leave_c_alone_and_are_reported(factor, options, status):
    model, data = network(), batch()
    learner = learner_of(
        model,
        criterion=lambda *p: factor * F.cross_entropy(*p),
        val_criterion=F.cross_entropy,
        **options,
    )
    before = model[3].c.clone()
    with pytest.warns(RuntimeWarning, match=f"c is stuck.*{status}"):
        assert {learner.step(*data).status for _ in range(10)} == {status}
        assert learner.counts == {status: 10}
    assert model[3].c == before


def test_an_indefinite_matrix_leaves_the_direct_gradient_to_follow():
    model, options = network(), {"criterion": lambda *p: -100 * F.cross_entropy(*p)}
    result = learner_of(model, **options).step(*batch())
    assert result.status == "indefinite" and result.value == result.validation_direct
    assert (model[3].c - 0.2) * result.value < 0


@pytest.mark.parametrize("clip", [1.0, None])
def test_as_printed_takes_its_default_step_even_when_its_series_diverges(clip):
    model = network(clip=clip)
    learner = learner_of(model, make=CurvatureLearner.as_printed)
    learner.optimizer.param_groups[0]["lr"] = 1.5
    before, result = float(model[3].c), learner.step(*batch())
    assert result.status == "diverged"
    step = (1e-3 if clip else 1e-5) * float(result.value)
    assert float(model[3].c) == approx(max(before - step, 0), rel=1e-12)


def test_the_papers_series_follows_the_weights_current_learning_rate():
    """With J = 0 the series is α·b, so the validation response is proportional to α."""
    data, model = batch(), network()
    learner = learner_of(model, make=CurvatureLearner.as_printed, steps=0, lr=0.0)
    first = learner.step(*data).validation_response
    learner.optimizer.param_groups[0]["lr"] /= 8
    assert first != 0
    assert_close(learner.step(*data).validation_response, first / 8)


@pytest.mark.parametrize("lr", [1e-9, 1e9])
def test_equation_132_is_plain_descent_and_stops_at_zero(lr):
    for sign in (1, -1):
        model = network()
        before = float(model[3].c)
        options = {"make": CurvatureLearner.as_printed, "lr": lr}
        torch.manual_seed(1)
        learner = learner_of(
            model, val_criterion=lambda *p, s=sign: s * F.cross_entropy(*p), **options
        )
        slope = float(learner.step(*batch()).value)
        assert float(model[3].c) == approx(max(before - lr * slope, 0), rel=1e-12)
        assert model[3].c != before and model[3].gain == 1


def test_a_bias_and_a_temperature_do_not_steer_c():
    class Skewed(nn.Module):
        def forward(self, logits):
            return 3 * logits + logits.new_tensor([2.0, 0.0, -1.0])

    head, val, data = HyperbolicHead(3, 3, c=0.3).double(), [batch()], batch()
    with torch.no_grad():
        head.normal.add_(torch.eye(3))

    def slope(*after, **options):
        model = nn.Sequential(copy.deepcopy(head), *after)
        learner = learner_of(model, val, estimator="direct", sharpness_weight=0, **options)
        return float(learner.step(*data).value)

    assert slope(Skewed()) == approx(slope(), rel=0.2)
    assert slope(Skewed(), calibrate=False) != approx(slope(calibrate=False), rel=0.5)


def test_each_ball_and_the_radius_follow_their_own_slopes():
    model, val = network(balls=2, clip=0.8), batch()
    before = torch.cat([model[3].c, model[3].clip[None]])
    twin = copy.deepcopy(model).eval()
    slopes = torch.autograd.functional.jacobian(
        lambda h: F.cross_entropy(
            functional_call(twin, {"3.c": h[:2], "3.clip": h[2]}, val[0]), val[1]
        ),
        before,
    )
    raw = {"calibrate": False, "steady": False, "sharpness_weight": 0}
    learner = learner_of(model, [val], curvatures=["3", "3.clip"], estimator="direct", **raw)
    assert_close(learner.step(*batch()).value, slopes)
    assert_close((torch.cat([model[3].c, model[3].clip[None]]) - before).sign(), -slopes.sign())


def test_a_restored_learner_goes_on_exactly():
    val, data = [batch() for _ in range(3)], [batch() for _ in range(8)]
    model = network()
    restored = copy.deepcopy(model)
    first, second = (learner_of(m, val, every=2) for m in (model, restored))
    for x, y in data[:3]:
        first.step(x, y)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    for x, y in data[3:]:
        first.step(x, y), second.step(x, y)
    assert first.state_dict() == second.state_dict()
    assert first.counts.total() > 1


@pytest.mark.parametrize(
    ("model", "val", "options", "message"),
    [
        (nn.Linear(3, 3).double(), [batch()], {}, "no HyperbolicHead"),
        (network(), iter([batch()]), {}, "not an iterator"),
        (network(), [], {}, "is empty"),
        (network(), [{"x": 1, "z": 2}], {}, r"a pair \(x, y\)"),
        (network(), [batch()], {"guard": "off"}, "guard must be a number"),
        (network(), [batch()], {"scope": "all"}, "scope must be"),
        (network(), [batch()], {"every": 0}, "must be positive"),
        (network(), [batch()], {"every": 2.5}, "a whole number"),
        (network(), [batch()], {"lr": float("inf")}, "lr must be finite"),
        (network(), [batch()], {"sharpness_radius": -1}, "sharpness_radius must be"),
    ],
)
def test_bad_arguments_are_named(model, val, options, message):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with pytest.raises((ValueError, TypeError), match=message):
        CurvatureLearner(model, F.cross_entropy, val, optimizer, **options)


def test_the_papers_method_refuses_a_guard_that_it_would_ignore():
    with pytest.raises(ValueError, match="has no guard"):
        learner_of(network(), make=CurvatureLearner.as_printed, guard=0.8)


def test_the_state_of_a_learner_of_release_0_1_loads():
    state = {"values": [0.4], "gains": [1.4], "calls": 41, "counts": {"truncated": 2}}
    state |= {"updates": 2, "moments": [[0.1], [0.01]], "position": 1, "lap": 0}
    model = network(c=4.0)
    learner = learner_of(model, [batch(), batch()], every=10)
    learner.load_state_dict(state)
    learner.step(*batch())
    assert (learner.calls, learner.counts) == (42, {"truncated": 2})
    assert model[3].c == 4 and model[3].gain == 1


def test_one_solve_for_all_curvatures_gives_the_terms_of_a_solve_for_each():
    """A loss that is not torch's own keeps its Hessian, so both estimators invert one matrix."""
    head, val, data = HyperbolicHead(3, 4, dim=4, balls=2).double(), [batch()], batch()
    options = {"sharpness_weight": 0.5, "steps": 60, "damping": 20.0}
    options["criterion"] = lambda z, y: -z.log_softmax(1).gather(1, y[:, None]).mean()
    found, expected = (
        learner_of(copy.deepcopy(head), val, estimator=name, **options).step(*data)
        for name in ("gauss_newton", "exact")
    )
    for term in ("validation_response", "sharpness_direct", "sharpness_response"):
        assert getattr(found, term).all()
        assert_close(getattr(found, term), getattr(expected, term), rtol=1e-4, atol=0)


def test_the_papers_update_runs_the_model_only_for_its_three_losses():
    model, calls = nn.Sequential(nn.Linear(2, 2), HyperbolicHead(2, 2)), []
    batch, optimizer = (torch.eye(2), torch.arange(2)), torch.optim.SGD(model.parameters())
    learner = CurvatureLearner.as_printed(model, F.cross_entropy, [batch], optimizer, every=1, lr=1)
    model[0].register_forward_hook(lambda *_: calls.append(1))
    assert learner.step(*batch).value.isfinite() and len(calls) == 3 and model[1].c != 1
