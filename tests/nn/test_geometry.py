import geoopt
import pytest
import torch
from support.ball import ball_points
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from hnnlib.nn import geometry as g

CURVATURES = [0.0, 1e-12, 1e-4, 0.3, 1.0, 10.0]
BINARY = [g.mobius_add, g.distance, g.expmap, g.logmap]


@pytest.mark.parametrize("c", [1e-3, 0.3, 10.0])
@pytest.mark.parametrize(
    ("ours", "theirs", "arity"),
    [
        (g.distance, "dist", 2),
        (g.expmap, "expmap", 2),
        (g.logmap, "logmap", 2),
        (g.expmap0, "expmap0", 1),
        (g.logmap0, "logmap0", 1),
    ],
)
def test_values_and_gradients_match_geoopt(ours, theirs, arity, c):
    points = [ball_points(6, 4, c, seed).requires_grad_() for seed in range(arity)]
    c = torch.tensor(c, dtype=torch.float64, requires_grad=True)
    actual = ours(*points, c)
    expected = getattr(geoopt.manifolds.stereographic.math, theirs)(*points, k=-c)
    assert_close(actual, expected)
    weights = torch.rand_like(actual)
    assert_close(
        torch.autograd.grad(actual, [*points, c], weights),
        torch.autograd.grad(expected, [*points, c], weights),
        rtol=1e-6,
        atol=1e-7,
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 2e-4)])
@pytest.mark.parametrize("c", CURVATURES)
def test_gyrovector_identities(c, dtype, tolerance, seed):
    x, y, z = (ball_points(20, 5, c, 3 * seed + i).to(dtype) for i in range(3))

    def add(a, b):
        return g.mobius_add(a, b, c)

    def gyration(w):
        return g.stereographic.gyration(x, y, w, k=torch.tensor(-c, dtype=dtype))

    def same(a, b):
        assert_close(a, b, rtol=tolerance, atol=tolerance)

    same(add(torch.zeros_like(x), x), x)
    same(add(-x, x), torch.zeros_like(x))
    same(add(-x, add(x, y)), y)  # left cancellation
    same(add(x, y), gyration(add(y, x)))  # gyrocommutativity
    same(add(x, add(y, z)), add(add(x, y), gyration(z)))  # gyroassociativity
    same(g.distance(add(z, x), add(z, y), c), g.distance(x, y, c))  # translations are isometries
    same(g.expmap(x, g.logmap(x, y, c), c), y)
    same(g.logmap0(g.expmap0(x, c), c), x)
    same((g.conformal_factor(x, c) * g.logmap(x, y, c)).norm(dim=-1), g.distance(x, y, c))
    assert (g.distance(x, z, c) <= g.distance(x, y, c) + g.distance(y, z, c) + tolerance).all()


def test_zero_curvature_is_flat_space():
    x, y = ball_points(5, 3, 0, seed=0), ball_points(5, 3, 0, seed=1)
    assert_close(g.mobius_add(x, y, 0), x + y)
    assert_close(g.expmap(x, y, 0), x + y)
    assert_close(g.logmap(x, y, 0), y - x)
    assert_close(g.distance(x, y, 0), 2 * (x - y).norm(dim=-1))


@pytest.mark.parametrize("c", [1e-5, 0.7])
@pytest.mark.parametrize("function", BINARY)
def test_first_and_second_derivatives_including_c(function, c):
    inputs = [ball_points(2, 3, c, 0), ball_points(2, 3, c, 1), torch.tensor(c).double()]
    inputs = [t.requires_grad_() for t in inputs]
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)


@pytest.mark.parametrize("c", [0.0, *(10.0**-power for power in range(1, 13))])
@pytest.mark.parametrize("function", BINARY)
def test_float32_derivative_in_c_is_true_near_zero(function, c):
    x, y = ball_points(4, 3, 1, 0), ball_points(4, 3, 1, 1)
    narrow = torch.tensor(c, requires_grad=True)
    (actual,) = torch.autograd.grad(function(x.float(), y.float(), narrow).sum(), narrow)
    expected = (function(x, y, c + 1e-6) - function(x, y, c)).sum() / 1e-6
    assert float(actual) == pytest.approx(float(expected), rel=1e-2)


@pytest.mark.parametrize("c", CURVATURES)
def test_distance_has_finite_derivatives_at_coincident_points(c):
    x = ball_points(3, 4, c, 0).float().requires_grad_()
    c = torch.tensor(c, requires_grad=True)
    distance = g.distance(x, x.detach(), c)
    first = torch.autograd.grad(distance.sum(), [x, c], create_graph=True)
    second = torch.autograd.grad(sum(t.sum() for t in first), [x, c])
    assert (distance == 0).all()
    assert all(t.isfinite().all() for t in (*first, *second))


def test_huge_vectors_land_inside_the_ball():
    x = g.expmap0(1e4 * torch.randn(5, 3), 10.0)
    assert_close(x.norm(dim=-1) * 10**0.5, torch.full((5,), 1 - g.MARGIN))


@pytest.mark.parametrize("c", [-1.0, torch.tensor(-1e-9)])
def test_negative_c_explains_the_sign_convention(c):
    with pytest.raises(ValueError, match="curvature of −1 pass c=1"):
        g.expmap0(torch.ones(2), c)
