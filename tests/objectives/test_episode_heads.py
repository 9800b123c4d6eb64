import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch.func import functional_call
from torch.testing import assert_close

from hnnlib.nn.geometry import stereographic
from hnnlib.objectives.episode_heads import (
    START_SCALE,
    AdaptedClassifier,
    EuclideanEpisodeHead,
    HyperbolicEpisodeHead,
    PrototypeClassifier,
    midpoint,
)

KINDS = ["protonet", "maml"]


def classifier(kind, dim=4, shots=2, temperature=None, steps=2):
    made = (
        PrototypeClassifier(temperature)
        if kind == "protonet"
        else AdaptedClassifier(dim, temperature, steps, lr=0.1)
    )
    made.shots.fill_(shots)
    return made


def head(kind, **options):
    return HyperbolicEpisodeHead(4, classifier(kind), **options)


def features(episodes=2, ways=3, samples=4):
    generator = torch.Generator().manual_seed(0)
    return 0.5 * torch.randn(episodes, ways, samples, 4, generator=generator).double()


def loss_in_c(model, x, c, weights=None):
    logits = functional_call(model, {"c": c, **(weights or {})}, (x,))
    return F.cross_entropy(logits, torch.arange(len(logits)) % logits.shape[1])


@pytest.mark.parametrize("c", [1e-3, 1.0, 5.0])
def test_the_midpoint_is_geoopts(c):
    c = torch.tensor(c).double()
    x = stereographic.expmap0(features(), k=-c)
    assert_close(midpoint(x, c, dim=2), stereographic.weighted_midpoint(x, k=-c, reducedim=[2]))


def test_the_midpoint_of_a_point_with_itself_survives_float32_at_the_boundary():
    x = torch.tensor([[0.6, 0.8]]) * 0.999
    assert_close(midpoint(x.expand(5, 2), torch.tensor(1.0), dim=0), x[0], atol=1e-6, rtol=0)


def test_protonet_on_a_line_where_distances_are_twice_the_tangents_gaps():
    x = torch.tensor([[0.2, 0.6, 0.1], [-1.0, 0.0, 0.5]]).unsqueeze(-1)  # midpoints 0.4 and −0.5
    model = HyperbolicEpisodeHead(1, classifier("protonet", temperature=0.5), c=0.7, clip=None)
    assert_close(model(x), -torch.tensor([[0.3, 0.6], [0.1, 1.0]]) * 2 / 0.5)
    flat = PrototypeClassifier(None, squared=True)
    flat.shots.fill_(2)
    assert_close(EuclideanEpisodeHead(1, flat)(x), -torch.tensor([[0.09, 0.36], [0.01, 1.0]]))


def test_one_inner_step_by_hand():
    # From 0, both supports are at even odds, and each pulls or pushes by ½ · 2 · lr.
    x = torch.tensor([[1.0, 0.5], [-1.0, 0.1]]).unsqueeze(-1)
    model = EuclideanEpisodeHead(1, classifier("maml", dim=1, shots=1, steps=1))
    assert_close(model(x), -2 * torch.tensor([[0.3, 0.7], [0.1, 0.3]]))


@pytest.mark.parametrize("c", [0.01, 2.0])
def test_inner_steps_are_geoopts_riemannian_descent(c):
    model = HyperbolicEpisodeHead(4, classifier("maml", temperature=0.5), c=c, clip=None).double()
    torch.nn.init.constant_(model.classifier.start, 1.0)
    k, expected = -model.c, []

    def logits(points, prototypes):
        return -stereographic.dist(points.reshape(-1, 1, 4), prototypes, k=k)

    for episode in stereographic.expmap0(features(), k=k):
        p = stereographic.expmap0(START_SCALE * model.classifier.start, k=k).expand(3, 4)
        for _ in range(2):
            loss = F.cross_entropy(logits(episode[:, :2], p), torch.tensor([0, 0, 1, 1, 2, 2]))
            (slope,) = torch.autograd.grad(loss * 3, p)
            p = stereographic.expmap(p, -0.4 * stereographic.egrad2rgrad(p, slope, k=k), k=k)
        expected.append(logits(episode[:, 2:], p) / 0.5)
    assert_close(model(features()), torch.cat(expected), atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_first_and_second_derivatives_match_finite_differences(kind):
    model = head(kind, dim=4, clip=None).double()
    names, weights = zip(*model.named_parameters(), strict=True)

    def loss(c, *values):
        return loss_in_c(model, features(1), c, dict(zip(names, values, strict=True)))

    inputs = torch.tensor(0.5, dtype=torch.float64, requires_grad=True), *weights
    assert torch.autograd.gradcheck(loss, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(loss, inputs, fast_mode=True)


@pytest.mark.parametrize("kind", KINDS)
def test_value_and_slope_in_float32_are_right_down_to_flat_space(kind):
    model, exact = head(kind, clip=None), head(kind, clip=None).double()
    flat, near = (loss_in_c(exact, features(), torch.tensor(c).double()) for c in (0.0, 1e-7))
    euclidean = EuclideanEpisodeHead(4, classifier(kind)).double()
    assert_close(head(kind, c=0.0, clip=None).double()(features()), euclidean(features()))
    for value in (0.0, 1e-12, 1e-6):
        c = torch.tensor(value, requires_grad=True)
        loss = loss_in_c(model, features().float(), c)
        assert loss.item() == pytest.approx(flat.item(), rel=1e-5)
        slope = torch.autograd.grad(loss, c)[0].item()
        assert slope == pytest.approx((near - flat).item() / 1e-7, rel=0.01)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("c", [0.0, 10.0])
@pytest.mark.parametrize("norm", [0.0, 1.0, 1e4])
@pytest.mark.parametrize("coincident", [True, False])
def test_two_derivatives_are_finite(kind, c, norm, coincident):
    x = features(samples=1).repeat(1, 1, 4, 1) if coincident else features()
    inputs = (norm * x).float().requires_grad_(), torch.tensor(c, requires_grad=True)
    loss = loss_in_c(head(kind, clip=None), *inputs)
    first = torch.autograd.grad(loss, inputs, create_graph=True)
    second = torch.autograd.grad(sum(slope.sum() for slope in first), inputs)
    assert all(value.isfinite().all() for value in (loss, *first, *second))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu", torch.bfloat16)]
)
def test_the_mode_does_not_change_the_logits(kind, mode):
    model, x = head(kind, dim=4), features().float()
    expected = model(x)
    with mode():
        assert torch.equal(model(x), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_query_sees_only_its_own_episodes_supports(kind):
    model, x = head(kind).double(), features()
    assert_close(model(x[1, :, :3]), model(x).view(2, 3, 2, 3)[1, :, 0])


def test_balls_add_their_distances():
    product = head("protonet", clip=None, balls=2).double()
    product.c.copy_(torch.tensor([0.5, 2.0]))
    parts = [
        HyperbolicEpisodeHead(2, classifier("protonet"), c=c, clip=None).double()(half)
        for c, half in zip([0.5, 2.0], features().chunk(2, -1), strict=True)
    ]
    assert_close(product(features()), sum(parts))


def test_a_fixed_temperature_is_not_trained():
    fixed = classifier("protonet", temperature=math.e)
    assert not list(fixed.parameters())
    assert fixed.log_temperature.item() == pytest.approx(1)


@pytest.mark.parametrize("shape", [(8, 4), (2, 3, 2, 4)])
def test_inputs_that_are_not_episodes_are_refused(shape):
    with pytest.raises(ValueError, match="takes episodes"):
        head("protonet")(torch.zeros(shape))


def test_shots_are_saved_and_each_copy_has_its_own():
    model, restored = head("protonet"), HyperbolicEpisodeHead(4, classifier("protonet", shots=1))
    state, copied = model.state_dict(), copy.deepcopy(model)
    model.get_buffer("classifier.shots").fill_(3)
    restored.load_state_dict(state)
    assert state["classifier.shots"] == 2
    assert [len(m(features())) for m in (model, copied, restored)] == [6, 12, 12]
