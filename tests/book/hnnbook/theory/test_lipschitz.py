import math

import pytest
import torch
from pytest import approx
from torch.autograd.functional import jacobian
from torch.testing import assert_close

from hnnbook.theory import constants
from hnnbook.theory.lipschitz import flat_limits, layer, lipschitz_checks
from hnnlib import HyperbolicLinear
from hnnlib.nn.geometry import expmap, expmap0, logmap, mobius_add


def points(*rows):
    return torch.tensor(rows, dtype=torch.float64)


def test_the_addition_constants_by_hand():
    """Unequal norms at right angles, so that no two coefficients can be swapped unseen."""
    x, p, q = points([0.5, 0, 0], [0, 0.2, 0], [0, 0, 0.1])
    top = 0.2 + 0.15 + 0.04 + 3 * (0.002 + 0.005) + 2 * (0.0002 + 0.0015)
    assert constants.addition_in_c(x, p, 2.0, 1.0).item() == approx(top / (1.04 * 1.01))
    top = 2 * (0.2 + 0.15 + 0.04) + 4 * (0.002 + 0.005)
    assert constants.addition_from_flat(x, p, 2.0).item() == approx(top / 1.04)
    top = 1 + 2 * (1.25 + 0.5 + 0.05) + (1.3 + 0.05 + 0.24 + 0.06) + (0.12 + 0.03 + 0.016 + 0.008)
    assert constants.addition_in_right(x, p, q, 2.0).item() == approx(top / (1.04 * 1.01))
    top = 1 + 2 * (0.75 + 0.3 + 0.35) + (0.14 + 0.1 + 0.25 + 0.06) + (0.16 + 0.08 + 0.1 + 0.1) / 10
    assert constants.addition_in_left(p, q, x, 2.0).item() == approx(top / (1.04 * 1.01))


def test_on_the_rim_the_numerators_are_those_of_equations_20_and_25():
    x, p, q = torch.eye(3, dtype=torch.float64) / math.sqrt(0.3)
    assert constants.addition_in_right(x, p, q, 0.3).item() == approx(48 / 4)
    assert constants.addition_in_left(p, q, x, 0.3).item() == approx(44 / 4)


def test_the_maps_constants_by_hand():
    """At the origin, the addition constants inside them are simple."""
    origin, v, y = points([0, 0], [2, 0], [0, 0.4])
    assert constants.exp_in_vector(origin, v / 2, v, 0.25).item() == approx(1 + 2 * math.tanh(1))
    assert constants.exp_in_vector(origin, v / 2, v, 0.25, simplified=True).item() == approx(4)
    inner = constants.addition_in_left(origin, y, expmap0(v / 0.96, 0.25), 0.25).item()
    assert constants.exp_in_base(origin, y, v, 0.25).item() == approx(0.8 + inner)
    assert constants.exp_in_base(origin, y, v, 0.25, simplified=True).item() == approx(8 + inner)
    assert constants.log_in_base(origin, y, origin, 0.25).item() == approx(1 + 0.05 + 0.5)
    assert constants.log_in_base(origin, y, origin, 0.25, simplified=True).item() == approx(5)


@pytest.mark.parametrize("c", [1e-3, 0.5, 2.0])
def test_the_constants_of_theorems_2_to_5_exceed_the_jacobians_norm(c):
    x, y = points([0.5, -0.3], [-0.1, 0.6]) / math.sqrt(c)
    for function, constant in [
        (lambda y: mobius_add(x, y, c), constants.addition_in_right(x, y, y, c)),
        (lambda y: mobius_add(y, x, c), constants.addition_in_left(y, y, x, c)),
        (lambda y: expmap(y, x, c), constants.exp_in_base(y, y, x, c)),
        (lambda y: expmap(x, y, c), constants.exp_in_vector(x, y, y, c)),
    ]:
        assert torch.linalg.matrix_norm(jacobian(function, y), 2) <= constant


def test_the_checked_maps_are_the_librarys():
    x, y, bias = points([0.5, -0.3], [-0.1, 0.6], [0.2, 0.1])
    assert_close(constants.unclamped_logmap(y, x, 0.5), logmap(y, x, 0.5))
    linear = HyperbolicLinear(2, 2, c=0.5).double()
    linear.load_state_dict(linear.state_dict() | {"weight": -0.75 * torch.eye(2), "bias": bias})
    assert_close(layer(0 * y, x, points(-0.75), expmap0(bias, 0.5), 0.5), linear(x))


def test_the_angle_to_exclude_is_180_degrees():
    x, across, opposite = points([1, 0], [0, 1], [-1, 0])
    assert constants.sine_angle_factor(constants.widest_cosine(x, across, x)) == 1
    assert constants.sine_angle_factor(constants.widest_cosine(x, across, opposite)) == math.inf


def test_the_sample_refutes_just_the_forms_that_have_a_counterexample():
    checks = lipschitz_checks([0], count=1000)
    failing = {check.name for check in checks if check.verdict == "does not hold"}
    assert failing == {"Eq. 14", "Eq. 20", "Eq. 35", "Eq. 37"}
    assert [check.theorem for check in checks if check.role == "main"] == [1, 2, 3, 4, 5, 6, 7]
    assert sum(check.name.startswith("Eq. 35 for") for check in checks) == 2
    # Near the origin these bounds are tight, so a left side that was too small would show.
    worst = {check.name: check.worst for check in checks}
    assert min(worst[name] for name in ("Eq. 17", "Eq. 22", "Eq. 27", "Eq. 88")) > 0.9
    assert worst["Eq. 31"] == approx(1 / 3, abs=0.01)


def test_two_flat_limits_differ_from_the_printed_ones():
    limits = flat_limits()
    differing = {name: found for name, printed, found in limits if abs(found - printed) > 1e-6}
    assert differing == approx({"Eq. 32": 3, "Eq. 40": 1 + 3})
