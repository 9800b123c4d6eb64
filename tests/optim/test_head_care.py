"""Fresh heads are given a c that they can train from, and trained ones are left as they are."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch.optim import SGD, Adam
from torch.testing import assert_close

from hnnlib import SAM, CurvatureLearner, HyperbolicHead
from hnnlib.datasets.tree import planted_tree
from hnnlib.objectives.cosine import HyperbolicCosineHead

X, Y = planted_tree().train.inputs, planted_tree().train.labels
VAL, RADIUS = (X[-500:], Y[-500:]), X[-500:].norm(dim=1).quantile(0.9)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def learner_of(head, lr=0.1, scale=1.0, kind=Adam, **options):
    optimizer = kind(head.parameters(), lr)
    return CurvatureLearner(head, F.cross_entropy, [(scale * VAL[0], VAL[1])], optimizer, **options)


def accuracy_after(learner, steps, scale=1.0):
    for rows in torch.randint(3500, (steps, 128)):
        learner.optimizer.zero_grad()
        F.cross_entropy(learner.model(scale * X[rows]), Y[rows]).backward()
        learner.optimizer.step()
        learner.step(scale * X[rows], Y[rows])
    return float((learner.model(scale * VAL[0]).argmax(1) == VAL[1]).float().mean())


@pytest.mark.parametrize("clip", [1.0, None])
def test_building_a_learner_changes_nothing(clip):
    head = HyperbolicHead(2, 4, c=30.0, clip=clip)
    before = copy.deepcopy(head.state_dict())
    learner_of(head)
    assert_close(head.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(("c", "scale"), [(1e-4, 1.0), (1e3, 1.0), (1.0, 0.05), (1.0, 20.0)])
def test_a_fresh_head_finds_the_trees_curvature_from_any_c_on_features_of_any_radius(c, scale):
    head = HyperbolicHead(2, 4, c=c, clip=None)
    assert accuracy_after(learner_of(head, 0.03, scale), 250, scale) > 0.88  # a flat head gets 0.76
    assert 0.1 < head.c * scale**2 < 3


@pytest.mark.parametrize("clip", [1.0, None])
@pytest.mark.parametrize("loaded_later", [False, True])
def test_fine_tuning_goes_on_from_a_trained_c_even_beyond_the_guard(clip, loaded_later):
    trained, head = (HyperbolicHead(2, 4, c=4.0, clip=clip) for _ in range(2))
    trained(X)
    with torch.no_grad():
        trained.normal.mul_(0.99)
    expected = trained(X).detach()
    if not loaded_later:
        head.load_state_dict(trained.state_dict())
    learner = learner_of(head, every=1)
    head.load_state_dict(trained.state_dict())
    learner = copy.deepcopy(learner)
    learner.start()
    head = learner.model
    assert_close(head(X), expected, rtol=0, atol=0)
    learner.step(*VAL)
    assert 3.5 < head.c <= 4.001 and float(head.gain) == approx(float(trained.gain), rel=0.2)


@pytest.mark.parametrize(
    ("build", "c"),
    [
        (lambda: HyperbolicHead(2, 4, c=30.0), 1.0),
        (lambda: HyperbolicHead(2, 4, c=0.2), 0.2),
        (lambda: HyperbolicHead(2, 4, c=30.0, clip=None), float(RADIUS) ** -2),
        (lambda: HyperbolicCosineHead(2, 4, scale=30), 0.3**2),
    ],
)
def test_the_first_step_lowers_the_reach_of_a_fresh_head(build, c):
    learner = copy.deepcopy(learner_of(build()))
    learner.step(*VAL)
    assert float(learner.model.c) == approx(c, rel=1e-5)


@pytest.mark.parametrize(
    ("clip", "guard", "kind", "reach"),
    [
        (1.0, "auto", Adam, 1.5),
        (None, "auto", Adam, 3.5),
        (None, "auto", SGD, 2.5),
        (None, 0.7, SGD, 0.7),
    ],
)
def test_the_guard_stops_a_rising_c(clip, guard, kind, reach):
    head = HyperbolicHead(2, 4, clip=clip)
    learner = learner_of(head, kind=kind, every=1, estimator="rising", guard=guard)
    for _ in range(10):
        learner.step(*VAL)
    assert float(head.c.sqrt() * (clip or RADIUS)) == approx(reach, rel=1e-5)
    assert learner.counts["guarded"] > 1


@pytest.mark.parametrize("c", [0.0, 0.05, 1.0])
def test_a_clipped_heads_logits_have_one_slope_at_a_hyperplane_whatever_c_is(c):
    head = HyperbolicHead(2, 2, c=c, logit_scale=3.0).double()
    x, y, angle = F.normalize(X[:50]).double(), Y[:50] % 2, torch.tensor(1e-6).double()
    optimizer = torch.optim.SGD(head.parameters())
    learner = CurvatureLearner(
        head, F.cross_entropy, [(x, y)], optimizer, every=1, estimator="rising"
    )
    with torch.no_grad():
        head.shift.zero_(), head.normal.copy_(torch.eye(2) / 2)
    for _ in range(3):
        learner.step(x, y)
        logit = head(torch.stack([angle.sin(), angle.cos()]))[0].detach()
        assert float(logit / angle) == approx(2 * 3.0 * math.sinh(2) / 2, rel=1e-6)
    assert head.c > c


def test_a_float16_head_learns_on_long_features():
    head, x = (
        HyperbolicHead(2, 4, clip=None, shift_scale=0.1).half(),
        60 * F.normalize(VAL[0]).half(),
    )
    optimizer = torch.optim.SGD(head.parameters())
    learner = CurvatureLearner(head, F.cross_entropy, [(x, VAL[1])], optimizer, every=1)
    assert all(learner.step(x, VAL[1]).value.isfinite() for _ in range(3))
    assert not learner.counts["non_finite"]


@pytest.mark.parametrize("rho", [0.0, 0.05])
@pytest.mark.parametrize(("c", "moves"), [(30.0, False), (0.1, True)])
def test_sgd_takes_no_step_with_a_gradient_from_a_far_too_large_c(rho, c, moves):
    head = HyperbolicHead(2, 4, c=c, clip=None)
    before, sgd = head.normal.clone(), SGD(head.parameters(), 0.1)
    optimizer = SAM(sgd, head, rho) if rho else sgd
    learner = CurvatureLearner(head, F.cross_entropy, [VAL], optimizer)
    if rho:
        optimizer.step(lambda: F.cross_entropy(head(X), Y).backward())
    else:
        F.cross_entropy(head(X), Y).backward()
        optimizer.step()
    assert head.normal.equal(before) != moves and learner.calls == 0
    assert float(head.c) == approx(min(c, float(RADIUS) ** -2), rel=1e-5)
