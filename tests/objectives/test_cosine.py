import geoopt
import pytest
import torch
from support.baselines import generator

from hnnlib.objectives.cosine import CosineHead, HyperbolicCosineHead

FEATURES = torch.randn(7, 6, generator=generator()).double()


def test_the_flat_head_on_a_worked_example():
    head = CosineHead(2, 2, scale=10)
    head.normal.data = torch.tensor([[2.0, 0.0], [0.0, -5.0]])
    assert head(torch.tensor([[3.0, 4.0]]))[0].tolist() == pytest.approx([6, -8])


@pytest.mark.parametrize("c", [0.25, 1.0])
def test_on_the_ball_it_is_the_distance_to_a_plane_over_that_to_the_origin(c):
    head = HyperbolicCosineHead(6, 3, scale=30, c=c, clip=1.0).double()
    ball = geoopt.PoincareBall(c=torch.tensor(c, dtype=torch.float64))
    x = ball.expmap0(FEATURES.renorm(2, 0, 1.0))[:, None]
    to_plane = ball.dist2plane(x, torch.zeros_like(head.normal), head.normal, signed=True)
    expected = 30 * to_plane / ball.dist0(x)
    torch.testing.assert_close(head(FEATURES), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("balls", [1, 3])
def test_at_zero_curvature_it_is_the_cosine(balls):
    head = HyperbolicCosineHead(6, 3, scale=2, c=0.0, clip=None, balls=balls).double()
    cosines = torch.cosine_similarity(FEATURES[:, None], head.normal, dim=2)
    torch.testing.assert_close(head(FEATURES), 2 * cosines)


@pytest.mark.parametrize("norm", [0.0, 1e-3, 1.0, 1e4])
@pytest.mark.parametrize("ball", [None, {"clip": None}, {"clip": 1.0, "balls": 2}])
def test_logits_stay_within_the_scale_and_have_two_derivatives(norm, ball):
    head = HyperbolicCosineHead(6, 6, scale=1, **ball) if ball else CosineHead(6, 6, scale=1)
    x = (norm * head.normal.detach()).requires_grad_()
    logits = head(x)
    assert logits.abs().max() <= 1.001
    (slope,) = torch.autograd.grad(logits.logsumexp(1).sum(), x, create_graph=True)
    bends = torch.autograd.grad(slope.sum(), [x, head.normal])
    assert all(t.isfinite().all() for t in (slope, *bends))
