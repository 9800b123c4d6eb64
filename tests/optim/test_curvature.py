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
from hnnlib.objectives.cosine import HyperbolicCosineHead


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
    model, train, val = network(clip=None), batch(), batch()
    twin = copy.deepcopy(model)
    radius = copy.deepcopy(model)[:3](train[0]).detach().norm(dim=1).quantile(0.9)
    weights = {name: p.detach() for name, p in twin.named_parameters() if name.startswith(prefix)}

    def loss(w, c, data, training):
        parts = w.split([p.numel() for p in weights.values()])
        state = {
            name: part.view_as(weights[name]) for name, part in zip(weights, parts, strict=True)
        }
        state |= {name: buffer.clone() for name, buffer in twin.named_buffers()} | {"3.c": c}
        logits = functional_call(twin.train(training), state, data[0])
        angle = 2 * c.sqrt() * radius
        value = F.cross_entropy(logits * angle / angle.sinh() if steady else logits, data[1])
        return value + training * 0.05 / 2 * w.square().sum()

    point = torch.cat([p.flatten() for p in weights.values()]), twin[3].c.clone()
    (hessian, mixed), _ = torch.autograd.functional.hessian(lambda *p: loss(*p, train, True), point)
    in_w, in_c = torch.autograd.functional.jacobian(lambda *p: loss(*p, val, False), point)
    expected = in_c - in_w @ torch.linalg.solve(hessian + 15 * torch.eye(len(hessian)), mixed)

    options = {"scope": scope, "steps": 50, "damping": 15.0, "calibrate": False, "steady": steady}
    result = learner_of(model, [val], **options).step(*train)
    assert result.status == "converged"
    assert result.validation == approx(float(expected), rel=1e-6)
    assert result.validation_response.abs() > 1e-3 * result.validation.abs()


@pytest.mark.parametrize("scale", [0.01, 1.0, 100.0])
def test_a_step_moves_the_reach_by_lr_against_the_gradient_at_any_feature_scale(scale):
    head, (x, y) = HyperbolicHead(3, 3, c=0.1 / scale**2, clip=None).double(), batch(scale)
    learner = learner_of(head, [batch(scale)], lr=0.07, steps=1)
    before = reach(head, x)
    result = learner.step(x, y)
    assert reach(head, x) - before == approx(-0.07 * float(result.value.sign()))


def test_it_leaves_zero_when_the_data_was_labelled_in_a_curved_space():
    teacher = HyperbolicHead(3, 3, c=1.0, clip=None, shift_scale=1.0).double()
    x = torch.randn(512, 3).double() / 2
    y = teacher(x).softmax(1).detach()
    student = copy.deepcopy(teacher)
    hnnlib.set_curvature(student, 0.0)
    options = {"estimator": "direct", "sharpness_weight": 0, "steady": False}
    learner = learner_of(student, [(x, y)], lr=0.05, **options)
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
    assert seen == [True, False, True]


def test_the_guard_moves_a_start_near_the_boundary_and_caps_growing_features():
    head, val, (x, y) = HyperbolicHead(3, 3, c=1.0, clip=None).double(), batch(10), batch(200)
    learner = learner_of(head, [val], estimator="direct")
    assert reach(head, val[0]) == approx(0.3)
    learner.step(x, y)
    assert reach(head, x) == approx(2.5)
    assert learner.counts["guarded"] == 1


@pytest.mark.parametrize(("clip", "guard"), [(1.0, 2.5), (None, None)])
def test_the_usual_clipped_start_and_an_unguarded_one_stay(clip, guard):
    head = HyperbolicHead(3, 3, c=1.0, clip=clip).double()
    learner_of(head, [batch(10)], guard=guard)
    assert head.c == 1


@pytest.mark.parametrize(
    ("factor", "options", "status"),
    [
        (torch.nan, {}, "non_finite"),
        (100.0, {"estimator": "paper"}, "diverged"),
    ],
)
def test_failed_solves_leave_c_alone_and_are_reported(factor, options, status):
    model, data = network(), batch()
    learner = learner_of(model, criterion=lambda *p: factor * F.cross_entropy(*p), **options)
    before = model[3].c.clone()
    with pytest.warns(RuntimeWarning, match=f"c is stuck.*{status}"):
        assert {learner.step(*data).status for _ in range(10)} == {status}
        assert learner.counts == {status: 10}
    assert model[3].c == before


def test_an_indefinite_hessian_leaves_the_direct_gradient_to_follow():
    model, val, data = network(), [batch()], batch()
    twin, options = copy.deepcopy(model), {"criterion": lambda *p: -100 * F.cross_entropy(*p)}
    learner = learner_of(model, val, **options)
    direct = learner_of(twin, val, estimator="direct", **options)
    for _ in range(3):
        learner.step(*data), direct.step(*data)
    assert learner.counts == {"indefinite": 3}
    assert_close(model[3].c, twin[3].c)
    assert float(model[3].c) != approx(0.2)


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


@pytest.mark.parametrize(("clip", "kept"), [(1.0, math.sinh(2) / 2), (None, 1.0)])
@pytest.mark.parametrize("c", [0.0, 0.05, 1.0])
def test_the_logits_slope_at_a_hyperplane_is_the_same_at_every_c(clip, kept, c):
    head = HyperbolicHead(3, 3, c=c, clip=clip, logit_scale=3.0).double()
    with torch.no_grad():
        head.shift.zero_(), head.normal.copy_(torch.eye(3))
    x, y = batch()
    learner = learner_of(head, [(F.normalize(x), y)], lr=0.2)
    for _ in range(3):
        angle = x.new_tensor(1e-6)
        logit = head(torch.stack([angle.sin(), angle.cos(), 0 * angle]))[0].detach()
        assert float(logit / angle) == approx(4 * 3.0 * kept, rel=1e-6)
        learner.step(F.normalize(x), y)
    assert head.c != c


def test_a_head_whose_slope_cannot_be_held_starts_nearly_flat():
    head = HyperbolicCosineHead(3, 3, scale=30, c=1.0).double()
    learner_of(head, [batch(10)]).step(*batch(10))
    assert float(head.c.sqrt()) == approx(0.3, abs=0.1001) and head.gain == 1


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

    assert slope(Skewed()) == approx(slope(), rel=0.1)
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
    learner = learner_of(model, [val], learn_clip=True, estimator="direct", **raw)
    assert_close(learner.step(*batch()).value, slopes)
    assert_close((torch.cat([model[3].c, model[3].clip[None]]) - before).sign(), -slopes.sign())


def test_every_hyperbolic_layer_follows_c():
    model = network(hnnlib.ToBall(4), hnnlib.HyperbolicLinear(4, 4), hnnlib.FromBall())
    with pytest.raises(ValueError, match="set_curvature"):
        learner_of(model)
    hnnlib.set_curvature(model, 0.2)
    learner_of(model, damping=9.0).step(*batch())
    (shared,) = {float(layer.c) for layer in model[3:]}
    assert shared != approx(0.2)


def test_a_restored_learner_goes_on_exactly():
    val, data = [batch() for _ in range(3)], [batch() for _ in range(8)]
    model = network()
    restored = copy.deepcopy(model)
    first, second = (learner_of(m, val, every=2, learn_clip=True) for m in (model, restored))
    for x, y in data[:3]:
        first.step(x, y)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    for x, y in data[3:]:
        first.step(x, y), second.step(x, y)
    assert first.state_dict() == second.state_dict()
    assert first.state_dict()["updates"] > 1


@pytest.mark.parametrize(
    ("model", "val", "options", "message"),
    [
        (nn.Linear(3, 3), [batch()], {}, "no HyperbolicHead"),
        (network(), iter([batch()]), {}, "not an iterator"),
        (network(), [], {}, "is empty"),
        (network(), [{"x": 1, "z": 2}], {}, r"a pair \(x, y\)"),
        (network(clip=None), [batch()], {"learn_clip": True}, "needs a clipped head"),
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


@pytest.mark.parametrize("option", [{"guard": 0.8}, {"learn_clip": True}])
def test_the_papers_method_refuses_what_it_would_ignore(option):
    head, batch = hnnlib.HyperbolicHead(2, 2), (torch.eye(2), torch.arange(2))
    optimizer = torch.optim.SGD(head.parameters())
    with pytest.raises(ValueError, match="Leave out guard and learn_clip"):
        hnnlib.CurvatureLearner.as_printed(head, F.cross_entropy, [batch], optimizer, **option)


def test_the_papers_update_runs_the_model_only_for_its_three_losses():
    model, calls = nn.Sequential(nn.Linear(2, 2), HyperbolicHead(2, 2)), []
    batch, optimizer = (torch.eye(2), torch.arange(2)), torch.optim.SGD(model.parameters())
    learner = CurvatureLearner.as_printed(model, F.cross_entropy, [batch], optimizer, every=1, lr=1)
    model[0].register_forward_hook(lambda *_: calls.append(1))
    assert learner.step(*batch).value.isfinite() and len(calls) == 3 and model[1].c != 1
