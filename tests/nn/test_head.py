import copy

import pytest
import torch
import torch.nn.functional as F
from support.ball import ball_points
from support.head_forms import FORMS, build
from torch import nn
from torch.testing import assert_close

from hnnlib import FromBall, HyperbolicHead, HyperbolicLinear, ToBall, mlr_logits, set_curvature
from hnnlib.nn.geometry import stereographic


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("clip", [None, 0.8])
def test_head_projects_clips_maps_and_classifies(clip):
    head = HyperbolicHead(6, 3, dim=4, c=0.5, clip=clip, shift_scale=0.1).double()
    features, k = torch.randn(7, 6).double(), -head.c
    u = head.projection(features)
    if clip is not None:
        u = u * (head.clip / u.norm(dim=1, keepdim=True)).clamp(max=1)
    x, shift = stereographic.expmap0(u, k=k), stereographic.expmap0(0.1 * head.shift, k=k)
    assert_close(head.embed(features), x)
    assert_close(head(features), mlr_logits(x, shift, head.normal, 0.5))


def test_product_of_balls_adds_each_balls_logits():
    head = HyperbolicHead(6, 3, c=[0.25, 2.0], clip=None, balls=2, shift_scale=0.1).double()
    features = torch.randn(5, 6).double() / 2
    expected = 0
    for c, part in [(0.25, slice(3)), (2.0, slice(3, 6))]:
        ball = HyperbolicHead(3, 3, c=c, clip=None, shift_scale=0.1).double()
        ball.shift.data, ball.normal.data = head.shift[:, part], head.normal[:, part]
        expected = expected + ball(features[:, part])
    assert_close(head(features), expected)
    assert torch.autograd.gradcheck(head, features.requires_grad_())


@pytest.mark.parametrize("clip", [None, 1.0])
@pytest.mark.parametrize("norm", [0.0, 1e-20, 1e-3, 1.0, 30.0, 1e4])
@pytest.mark.parametrize("c", [0.0, 1e-12, 1e-4, 1.0, 10.0])
def test_float32_loss_and_two_derivatives_are_finite(c, norm, clip):
    head = HyperbolicHead(8, 3, c=c, clip=clip)
    head.shift.data[0], head.normal.data[1] = 0, 0
    features = (norm * F.normalize(torch.randn(4, 8))).requires_grad_()
    labels, leaves = torch.tensor([0, 1, 2, 0]), [features, *head.parameters()]
    fused = torch.autograd.grad(F.cross_entropy(head(features), labels), leaves)
    leaves.append(head.c.requires_grad_())
    loss = F.cross_entropy(head(features), labels)
    first = torch.autograd.grad(loss, leaves, create_graph=True)
    second = torch.autograd.grad(sum(t.sum() for t in first), leaves)
    assert all(t.isfinite().all() for t in (loss, *fused, *first, *second))
    assert_close(fused[0], first[0], rtol=1e-2, atol=1e-3 * float(first[0].detach().abs().max()))


def test_c_is_saved_but_is_no_parameter():
    head, restored = HyperbolicHead(4, 2, c=0.25), HyperbolicHead(4, 2)
    restored.load_state_dict(head.state_dict())
    assert restored.c == 0.25
    assert [name for name, _ in head.named_parameters()] == ["shift", "normal"]


def test_models_never_share_a_curvature():
    c = torch.tensor(0.5)
    first, second = HyperbolicHead(4, 2, c=c), HyperbolicHead(4, 2, c=c)
    third = copy.deepcopy(first)
    set_curvature(first, 2.0)
    assert [float(t) for t in (first.c, second.c, third.c, c)] == [2.0, 0.5, 0.5, 0.5]


def test_every_layer_uses_the_current_c():
    def build(c):
        torch.manual_seed(1)
        inner = [ToBall(4, c=c), HyperbolicLinear(4, 3, c=c), FromBall(c=c)]
        return nn.Sequential(*inner, HyperbolicHead(3, 2, c=c))

    features, changed = torch.randn(5, 4), build(1.0)
    before = changed(features)
    set_curvature(changed, 0.1)
    assert torch.equal(changed(features), build(0.1)(features))
    assert not torch.allclose(changed(features), before)


def test_autocast_leaves_the_head_in_float32():
    head, features = HyperbolicHead(8, 3, dim=4, clip=None), torch.randn(5, 8).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        logits = head(features)
    assert logits.dtype == torch.float32
    assert torch.equal(logits, head(features.float()))


def test_leading_axes_pass_through_as_in_a_linear_layer():
    head, features = HyperbolicHead(4, 3), torch.randn(2, 5, 4)
    assert_close(head(features)[1, 2], head(features[1, 2]))


def test_rescaled_gradient_changes_only_the_features_gradient():
    true = HyperbolicHead(4, 3, c=0.5, clip=None)
    rescaled = copy.deepcopy(true)
    rescaled.rescale_gradient = True
    features = torch.randn(5, 4, requires_grad=True)
    plain, scaled = (
        torch.autograd.grad(head(features).square().sum(), [features, head.normal])
        for head in (true, rescaled)
    )
    factor = (1 - 0.5 * true.embed(features).square().sum(1, keepdim=True)) ** 2 / 4
    assert_close(scaled, (plain[0] * factor, plain[1]))


def test_linear_layer_is_geoopts_matvec_then_addition():
    layer, x = HyperbolicLinear(4, 3, c=0.5).double(), ball_points(5, 4, 0.5, seed=0)
    k = -layer.c
    moved = stereographic.mobius_matvec(layer.weight, x, k=k)
    expected = stereographic.mobius_add(moved, stereographic.expmap0(layer.bias, k=k), k=k)
    assert_close(layer(x), expected)
    set_curvature(layer, 0)
    assert_close(layer(x), F.linear(x, layer.weight, layer.bias))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"c": -1}, "pass c=1"),
        ({"c": float("nan")}, "finite"),
        ({"clip": 0}, "positive radius"),
        ({"dim": 0}, "positive"),
        ({"balls": 3}, "must divide"),
        ({"c": [1.0, 2.0]}, "2 values, but balls=1"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        HyperbolicHead(4, 2, **options)


def test_wrong_width_and_a_c_made_negative_are_named():
    head = HyperbolicHead(4, 2)
    with pytest.raises(ValueError, match="Expected 4 features"):
        head(torch.zeros(2, 8))
    head.c.fill_(-1)
    with pytest.raises(ValueError, match="pass c=1"):
        head(torch.zeros(2, 4))


def test_a_flat_model_has_no_curvature_to_set():
    with pytest.raises(ValueError, match="no hyperbolic layer"):
        set_curvature(torch.nn.Linear(4, 2), 0.5)


def test_a_head_that_was_saved_with_no_gain_predicts_as_it_did():
    old, x = HyperbolicHead(4, 3, c=0.3), torch.randn(5, 4)
    expected = old(x)
    del old.gain, old.logit_scale
    old._version = 1
    loaded = HyperbolicHead(4, 3, logit_scale=7.0)
    loaded.load_state_dict(old.state_dict())
    assert loaded(x).equal(expected)


@pytest.mark.parametrize("kept", [(), ("0.weight",), ("1.c", "1.clip"), ("1.shift", "1.normal")])
def test_loading_part_of_a_state_leaves_the_rest_alone_and_lists_it(kept):
    source, model = (
        nn.Sequential(nn.Linear(4, 4), HyperbolicHead(4, 3, c=c, logit_scale=3 * c)) for c in (1, 2)
    )
    part = {name: source.state_dict()[name] for name in kept}
    expected = copy.deepcopy(model.state_dict()) | part
    missing, _ = model.load_state_dict(part, strict=False)
    assert set(missing) == expected.keys() - part.keys()
    assert_close(model.state_dict(), expected, rtol=0, atol=0)


def test_a_gain_that_was_deleted_from_a_state_is_missing():
    head = HyperbolicHead(4, 3, logit_scale=7.0)
    state = head.state_dict()
    del state["gain"]
    assert head.load_state_dict(state, strict=False).missing_keys == ["gain"] and head.gain == 7


@pytest.mark.parametrize("form", FORMS)
def test_resetting_every_module_leaves_nothing_that_was_learned(form):
    def reset_after_learning(change):
        model = build(form)
        learned = [b for name, b in model.named_buffers() if name.endswith(("c", "clip", "gain"))]
        for tensor in (*model.parameters(), *learned):
            tensor.data.add_(change)
        torch.manual_seed(1)
        model.apply(lambda module: getattr(module, "reset_parameters", lambda: None)())
        return model

    model = reset_after_learning(5.0)
    assert_close(model.state_dict(), reset_after_learning(0.0).state_dict(), rtol=0, atol=0)
    assert_close(dict(model.named_buffers()), dict(build(form).named_buffers()), rtol=0, atol=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: HyperbolicHead(6, 3, dim=4, c=[0.1, 2.0], balls=2, clip=0.7, logit_scale=3),
        lambda: HyperbolicHead(6, 3, c=0.3, balls=3, clip=None),
        lambda: HyperbolicLinear(6, 3, c=0.3),
        lambda: HyperbolicLinear(6, 3, bias=False),
        lambda: ToBall(6, dim=2, c=0.2),
        lambda: FromBall(c=0.2),
    ],
)
def test_a_layer_from_the_meta_device_is_reset_to_a_new_one(make):
    with torch.device("meta"):
        layer = make()
    torch.manual_seed(1)
    layer.to_empty(device="cpu").reset_parameters()
    torch.manual_seed(1)
    assert_close(layer.state_dict(), make().state_dict(), rtol=0, atol=0)


def test_a_curvature_for_each_layer_is_explained_and_changes_nothing():
    model = torch.nn.ModuleList([HyperbolicHead(4, 2, balls=balls) for balls in (2, 1)])
    with pytest.raises(ValueError, match="call set_curvature on each"):
        set_curvature(model, [0.5, 0.25])
    assert model[0].c.tolist() == [1, 1]
    set_curvature(model[0], [0.5, 0.25])
    assert model[0].c.tolist() == [0.5, 0.25]
