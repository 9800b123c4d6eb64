"""The learner on the models of geoopt, HypLL and hnnlib, alone and mixed, and on any loss."""

import copy
import json
import math

import geoopt
import pytest
import torch
import torch.nn.functional as F
from hypll import nn as hnn
from hypll.manifolds.poincare_ball import Curvature, PoincareBall
from pytest import approx
from torch import nn
from torch.testing import assert_close

import hnnlib
from hnnlib import CurvatureLearner, FromBall, HyperbolicHead, HyperbolicLinear, ToBall
from hnnlib.nn import geometry

DRAWS = torch.Generator().manual_seed(1)
PAIRS, OTHER_PAIRS = torch.randint(5, (2, 40, 2), generator=DRAWS)
LINKED = (torch.arange(40) % 2).double()
X, Y = 0.4 * torch.randn(12, 2, generator=DRAWS).double(), torch.arange(12) % 3
TANGENTS = 0.4 * torch.randn(5, 2, generator=DRAWS).double()
BCE = F.binary_cross_entropy_with_logits


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Stored(nn.Module):
    """Five points that are stored on a manifold, each at the distance 2‖u‖ from the origin."""

    def __init__(self, kind, c=0.7):
        super().__init__()
        c = torch.tensor(c).double()
        if kind == "hypll":
            self.space = PoincareBall(Curvature(0.0)).double()
            self.space.c.value.data.copy_(c.expm1().log())
            self.table = hnn.HEmbedding(5, 2, self.space)
            self.table.weight.tensor.data = geometry.expmap0(TANGENTS, c)
            return
        self.space = {
            "ball": lambda: geoopt.PoincareBall(c),
            "stereographic": lambda: geoopt.Stereographic(-c),
            "lorentz": lambda: geoopt.Lorentz(1 / c),
        }[kind]()
        u = F.pad(2 * TANGENTS, (1, 0)) if kind == "lorentz" else TANGENTS
        self.points = geoopt.ManifoldParameter(self.space.expmap0(u), manifold=self.space)

    def forward(self, pairs):
        take = self.table if hasattr(self, "table") else self.points.__getitem__
        return 2 - self.space.dist(take(pairs[:, 0]), take(pairs[:, 1])) ** 2


KINDS = ["ball", "stereographic", "lorentz", "hypll"]


def link_logits(pairs, c, tangents=TANGENTS):
    points = geometry.expmap0(tangents, c)
    return 2 - geometry.distance(points[pairs[:, 0]], points[pairs[:, 1]], c) ** 2


def learner_of(model, criterion=F.cross_entropy, val=(X, Y), make=CurvatureLearner, **options):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    return make(model, criterion, [val], optimizer, **{"every": 1} | options)


def central_difference(loss, c):
    return float(loss(c + 1e-5) - loss(c - 1e-5)) / 2e-5


@pytest.mark.parametrize("kind", KINDS)
def test_every_library_gives_the_slope_in_c_itself_and_its_points_follow(kind):
    model = Stored(kind)
    learner = learner_of(model, BCE, (PAIRS, LINKED), estimator="direct")
    expected = central_difference(lambda c: BCE(link_logits(PAIRS, c), LINKED), 0.7)
    assert float(learner.step(OTHER_PAIRS, LINKED).value) == approx(expected, rel=1e-4)
    for _ in range(4):
        learner.step(OTHER_PAIRS, LINKED)
    (c,) = learner.curvatures.values()
    assert (c - 0.7) * expected < 0 and abs(c - 0.7) > 0.3
    assert_close(model(PAIRS), link_logits(PAIRS, c), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("make", [CurvatureLearner, CurvatureLearner.as_printed])
def test_the_distance_from_a_point_to_itself_leaves_every_estimate_finite(kind, make):
    model, pairs = Stored(kind), torch.cat([PAIRS[:39], torch.zeros(1, 2).long()])
    before = model(PAIRS).detach()
    learner = learner_of(model, BCE, (pairs, LINKED), make=make)
    assert_close(model(PAIRS), before, rtol=0, atol=0)
    result = learner.step(pairs, LINKED)
    assert result.value.isfinite() and result.validation_response != 0
    assert not model(PAIRS).equal(before)


@pytest.mark.parametrize("kind", ["ball", "hypll"])
def test_the_measuring_tools_get_past_a_distance_of_zero_too(kind):
    model, apart = Stored(kind), PAIRS[PAIRS[:, 0] != PAIRS[:, 1]]
    found, expected = (
        hnnlib.top_eigenvalues(lambda p=p: model(p).sum(), model.parameters(), 2, model=model)
        for p in (torch.cat([apart, torch.zeros(1, 2).long()]), apart)
    )
    assert_close(found, expected)


def test_training_on_the_hyperboloid_stays_on_it_with_its_momentum():
    model = Stored("lorentz")
    optimizer = geoopt.optim.RiemannianAdam(model.parameters(), 0.05)
    learner = CurvatureLearner(
        model, BCE, [(PAIRS, LINKED)], optimizer, every=1, estimator="rising"
    )
    for _ in range(8):
        optimizer.zero_grad()
        BCE(model(PAIRS), LINKED).backward()
        optimizer.step()
        learner.step(PAIRS, LINKED)
    assert model.space.k < 0.1
    model.space.assert_check_point_on_manifold(model.points)
    momentum = optimizer.state[model.points]["exp_avg"]
    assert model.space.inner(None, model.points, momentum).abs().max() < 1e-9


class Curved(nn.Module):
    """A linear layer on geoopt's ball, between tangent vectors."""

    def __init__(self, c=0.5, learnable=False):
        super().__init__()
        self.linear, self.ball = nn.Linear(2, 2), geoopt.PoincareBall(c, learnable)

    def forward(self, u):
        x = self.ball.expmap0(u @ self.linear.weight.T)
        return self.ball.logmap0(self.ball.mobius_add(x, self.ball.expmap0(self.linear.bias)))


def mixed():
    torch.manual_seed(0)
    head = HyperbolicHead(2, 3, c=0.3, clip=None, shift_scale=1.0)
    return nn.Sequential(Curved(0.5), Curved(0.9), head).double()


def test_one_solve_gives_the_dense_gauss_newton_slope_of_every_curvature_of_a_mixed_model():
    model, val = mixed(), (-X, Y)
    weights = {name: p.detach() for name, p in model.named_parameters() if p.requires_grad}

    def logits(w, c, x):
        parts = w.split([p.numel() for p in weights.values()])
        state = {k: part.view_as(weights[k]) for k, part in zip(weights, parts, strict=True)}
        state |= {f"{i}.ball.isp_c": c[i + 1].expm1().log() for i in (0, 1)} | {"2.c": c[0]}
        return torch.func.functional_call(model, state, x)

    learner = learner_of(model, val=val, steps=40, damping=0.1, calibrate=False)
    assert list(learner.curvatures) == ["2", "0.ball", "1.ball"]
    w = torch.cat([p.flatten() for p in weights.values()])
    point, jacobian = (
        (w, torch.stack([*learner.curvatures.values()])),
        torch.autograd.functional.jacobian,
    )
    by_w, by_c = jacobian(lambda *p: logits(*p, X).flatten(), point)
    blocks = [p.diag() - p.outer(p) for p in logits(*point, X).softmax(1)]
    middle = torch.block_diag(*blocks) / len(X)
    in_w, in_c = jacobian(lambda *p: F.cross_entropy(logits(*p, val[0]), val[1]), point)
    solved = torch.linalg.solve(by_w.T @ middle @ by_w + 0.1 * torch.eye(len(w)), in_w)
    result = learner.step(X, Y)
    assert_close(result.value, in_c - by_c.T @ middle @ by_w @ solved, rtol=1e-4, atol=1e-7)
    assert (result.validation_response.abs() > 0.05 * result.value.abs()).all()


def test_log_probabilities_and_nll_loss_give_the_slope_of_logits_and_cross_entropy():
    found = learner_of(nn.Sequential(mixed(), nn.LogSoftmax(1)), F.nll_loss).step(-X, Y)
    assert_close(found.value, learner_of(mixed()).step(-X, Y).value)


def test_a_contrastive_loss_that_reads_c_for_itself_gets_its_true_slope():
    model = nn.Sequential(nn.Linear(2, 3), ToBall(3, c=0.6, clip=None)).double()

    def contrastive(points, y, c=None):
        apart = geometry.distance(points[:, None], points, model[1].c if c is None else c)
        return torch.where(y[:, None] == y, apart, (2 - apart).relu()).square().mean()

    u, result = model[0](X).detach(), learner_of(model, contrastive).step(X, Y)
    expected = central_difference(lambda c: contrastive(geometry.expmap0(u, c), Y, c), 0.6)
    assert float(result.validation_direct) == approx(expected, rel=1e-4)


def test_an_embedding_before_the_ball_responds_as_a_plain_tensor_of_c_would_have_it():
    class Links(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.ball = nn.Embedding(5, 2), ToBall(2, c=0.5, clip=None)
            self.table.weight.data = TANGENTS.clone()

        def forward(self, pairs):
            points = self.ball(self.table(pairs))
            return 2 - geometry.distance(points[:, 0], points[:, 1], self.ball.c) ** 2

    class Bare(Links):
        def forward(self, pairs):
            return link_logits(pairs, c, self.table.weight)

    c, val = torch.tensor(0.5).double(), (PAIRS, LINKED)
    found = learner_of(Links().double(), BCE, val).step(OTHER_PAIRS, LINKED)
    bare = learner_of(Bare(), BCE, val, curvatures=[c], scope="network").step(OTHER_PAIRS, LINKED)
    assert found.validation_response.abs() > 1e-3
    assert_close(found.value, bare.value)
    assert c != 0.5 and not c.requires_grad


def block(c):
    return ToBall(2, c=c), HyperbolicLinear(2, 2, c=c), FromBall(c=c)


def test_layers_share_a_c_only_while_they_share_points():
    model = nn.Sequential(*block(0.5), *block(0.5), HyperbolicHead(2, 3, c=0.5)).double()
    learner = learner_of(model)
    for _ in range(3):
        learner.step(X, Y)
    assert list(learner.curvatures) == ["0", "3", "6"]
    first, second, head = learner.curvatures.values()
    assert [layer.c for layer in model] == [first] * 3 + [second] * 3 + [head]
    assert len({float(first), float(second), float(head), 0.5}) == 4


def test_two_towers_into_one_ball_share_its_c():
    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = ToBall(2, dim=2), ToBall(2, dim=2)

        def forward(self, x):
            return -geometry.distance(self.left(x)[:, None], self.right(x[:3]), self.left.c)

    model = Towers().double()
    learner_of(model).step(X, Y)
    assert model.left.c == model.right.c != 1


@pytest.mark.parametrize(
    ("named", "moved"),
    [
        (lambda m: [m[1].ball], [False, True, False]),
        (lambda m: ["0.ball", "2"], [True, False, True]),
        (lambda m: [m[0], m[2].c], [True, False, True]),
        (lambda m: [m[1].ball.isp_c], [False, True, False]),
    ],
)
def test_only_the_named_curvatures_move(named, moved):
    model, before = mixed(), mixed()
    learner_of(model, curvatures=named(model)).step(X, Y)
    ratios = [model[i].ball.c / before[i].ball.c for i in (0, 1)] + [model[2].c / before[2].c]
    assert [bool(ratio != 1) for ratio in ratios] == moved
    assert all(0.8 < ratio < 1.2 for ratio in ratios)


def test_an_inner_list_shares_one_c_whose_slope_is_the_sum():
    model = mixed()
    model[1].ball.load_state_dict(model[0].ball.state_dict())
    apart = learner_of(copy.deepcopy(model)).step(X, Y).value
    tied = learner_of(model, curvatures=[model[2], [model[0], model[1]]]).step(X, Y).value
    assert_close(tied, torch.stack([apart[0], apart[1:].sum()]))
    assert model[0].ball.c == model[1].ball.c


@pytest.mark.parametrize("build", [mixed, *(lambda k=k: Stored(k) for k in KINDS[:3])])
def test_a_model_of_any_library_resumes_exactly(build):
    models = build(), build()
    given = (F.cross_entropy, (X, Y)) if build is mixed else (BCE, (PAIRS, LINKED))
    first, second = (learner_of(model, *given) for model in models)
    for _ in range(3):
        first.step(*given[1])
    models[1].load_state_dict(models[0].state_dict())
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    for _ in range(3):
        first.step(*given[1]), second.step(*given[1])
    assert_close(models[1].state_dict(), models[0].state_dict(), rtol=0, atol=0)


def test_hyplls_curvature_may_be_stored_as_it_is_or_as_its_logarithm():
    for value, strategy in ((0.7, lambda v: v), (math.log(0.7), torch.exp)):
        model = Stored("hypll")
        model.space.c = Curvature(value, strategy).double()
        (c,) = learner_of(model, BCE, (PAIRS, LINKED)).curvatures.values()
        assert float(c) == approx(0.7)
    model.space.c = Curvature(0.8, torch.square).double()
    with pytest.raises(ValueError, match=r"constraining_strategy of space\.c"):
        learner_of(model, BCE, (PAIRS, LINKED))


def on_a_product():
    model, ball = mixed(), geoopt.PoincareBall()
    space = geoopt.ProductManifold((ball, 2), (geoopt.Euclidean(), 1))
    model.points = geoopt.ManifoldParameter(torch.zeros(3), manifold=space)
    return model


@pytest.mark.parametrize(
    ("build", "named", "message"),
    [
        (
            lambda: nn.Sequential(Curved(learnable=True)),
            None,
            r"also trains the curvature of 0\.ball",
        ),
        (
            lambda: nn.Sequential(ToBall(2, dim=2), FromBall(c=0.3)),
            None,
            "come from 0.*set_curvature",
        ),
        (on_a_product, None, "points lies on a product"),
        (mixed, lambda m: [torch.ones(())], r"does not depend on the curvature of curvatures\[0\]"),
        (mixed, lambda m: [m[0].ball.requires_grad_().c], "name the manifold"),
        (mixed, lambda m: [m[0].linear], "Linear, which has no hyperbolic curvature"),
        (mixed, lambda m: [[m[0], m[1]]], "its members start at"),
        (mixed, lambda m: [-torch.ones(())], "at least 0"),
        (mixed, lambda m: m[0].ball, "must be a list"),
        (mixed, lambda m: [0.5], "must be a module or a tensor"),
        (mixed, lambda m: ["0.bal"], "no attribute 'bal'"),
    ],
)
def test_what_cannot_be_learned_is_refused_by_name(build, named, message):
    model = build().double()
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        learner_of(model, val=(X, Y % 2), curvatures=named and named(model))


def test_a_curvature_that_the_loss_never_uses_is_named_and_stays():
    model = mixed()
    model[0].spare = geoopt.PoincareBall(2.0)
    with pytest.warns(RuntimeWarning, match=r"curvature of 0\.spare"):
        learner = learner_of(model)
    before = model[0].spare.c
    learner.step(X, Y)
    assert model[0].spare.c == approx(float(before)) and model[2].c != 0.3


def test_points_that_two_layers_take_keep_all_of_them_in_one_ball():
    class Skip(nn.Module):
        def __init__(self):
            super().__init__()
            self.into, self.linear, self.out = block(0.5)
            self.short = FromBall(c=0.5)

        def forward(self, x):
            points = self.into(x)
            return self.short(points) + self.out(self.linear(points))

    model = Skip().double()
    learner_of(model, val=(X, Y % 2)).step(X, Y % 2)
    assert model.into.c == model.linear.c == model.out.c == model.short.c != 0.5


def test_a_criterions_points_follow_c_and_its_memory_sees_no_validation_data():
    class Proxies(nn.Module):
        def __init__(self):
            super().__init__()
            self.stored, self.seen = Stored("lorentz"), nn.Buffer(torch.zeros(()))

        def forward(self, u, y):
            space, self.seen = self.stored.space, self.seen + len(y)
            x = space.expmap0(F.pad(u, (1, 0)))
            return F.cross_entropy(-space.dist(x[:, None], self.stored.points[:3]), y)

    criterion = Proxies()
    learner = learner_of(nn.Linear(2, 2).double(), criterion)
    learner.step(X, Y)
    assert list(learner.curvatures) == ["criterion.stored.space"] and criterion.seen == 0
    assert criterion.stored.space.k != approx(1 / 0.7)
    criterion.stored.space.assert_check_point_on_manifold(criterion.stored.points)


@pytest.mark.parametrize("kind", KINDS)
def test_the_papers_descent_stops_at_a_c_that_the_library_can_store(kind):
    model = Stored(kind)
    learner = learner_of(model, BCE, (PAIRS, LINKED), CurvatureLearner.as_printed, lr=0)
    learner.lr = 1e3 / float(learner.step(PAIRS, LINKED).value)
    learner.step(PAIRS, LINKED)
    assert_close(model(PAIRS), link_logits(PAIRS, 0.0), rtol=1e-2, atol=1e-2)


def test_weights_that_are_thawed_later_respond_and_a_thawed_curvature_is_refused():
    model, expected = mixed(), learner_of(mixed()).step(-X, Y).value
    learner = learner_of(model.requires_grad_(False))
    for name, weight in model.named_parameters():
        weight.requires_grad_("ball" not in name)
    assert_close(learner.step(-X, Y).value, expected)
    model.requires_grad_()
    with pytest.raises(ValueError, match="also trains the curvature"):
        learner.step(-X, Y)


@pytest.mark.parametrize(("warmed", "share"), [(1.0, 1.0), (0.05, 0.1)])
def test_c_keeps_pace_with_the_last_layer_and_waits_during_a_warm_up(warmed, share):
    model = mixed()
    groups = [{"params": model[:2].parameters(), "lr": 0.0}, {"params": model[2].parameters()}]
    optimizer = torch.optim.SGD(groups, 0.1)
    torch.optim.lr_scheduler.LinearLR(optimizer, warmed)
    CurvatureLearner(model, F.cross_entropy, [(X, Y)], optimizer, every=1).step(X, Y)
    step = (model[0].ball.c.sqrt() + 0.3) / (0.5**0.5 + 0.3)
    assert float(step.log().abs()) == approx(share * 0.25 * 0.4**2, rel=1e-4)
