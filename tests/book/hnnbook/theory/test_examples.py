"""The items of book/differences.ipynb, each against a calculation that uses no hnnlib."""

import math
from decimal import Decimal, localcontext

import pytest
import torch
from pytest import approx

from hnnbook.theory import examples
from hnnlib.optim.sharpness import sharpness_measure


def add(x, y):
    """Möbius addition in the unit disk of complex numbers."""
    return (x + y) / (1 + x.conjugate() * y)


def by_place(rows):
    return {row.place: (row.printed, row.found) for row in rows}


def test_equation_2_is_not_real():
    printed, found = by_place(examples.formula_examples())["Eq. 2"]
    assert math.isnan(printed) and found == approx(math.log(3))


def test_equation_5_does_not_invert_exp():
    step = add(-0.3j, 0.5)
    length = abs(0.5 - add(0.3j, 0.5))
    reach = math.atanh(length) * abs(step) / length
    miss = abs(add(0.3j, math.tanh(reach) * step / abs(step)) - 0.5)
    assert miss > 0.01
    assert by_place(examples.formula_examples())["Eq. 5"] == approx((miss, 0))


def test_equation_7_is_not_the_distance_to_the_hyperplane():
    scale = 2 / (1 - 0.3**2)
    printed = scale * math.asinh(2 * add(-0.3, 0.5) / (1 - add(0.3, 0.5) ** 2))
    distance = 2 * (math.atanh(0.5) - math.atanh(0.3))
    assert by_place(examples.formula_examples())["Eq. 7"] == approx((printed, scale * distance))


def test_lemma_2_has_the_opposite_sign():
    gap = math.atanh(0.5) - 0.5
    assert by_place(examples.formula_examples())["Lemma 2"] == approx((-gap, gap))


def logmap_gap(distance_from_rim):
    """‖log₀ x − log_y x‖ for x = (r, 0) and y = (0, 0.01), to 60 digits."""
    with localcontext(prec=60):
        r, y = 1 - Decimal(distance_from_rim), Decimal("0.01")
        step = [r * (1 - y * y) / (1 + (r * y) ** 2), -y * (1 + r * r) / (1 + (r * y) ** 2)]
        length = (step[0] ** 2 + step[1] ** 2).sqrt()
        scale = (1 - y * y) * ((1 + length) / (1 - length)).ln() / 2 / length
        return math.hypot(scale * step[0] - ((1 + r) / (1 - r)).ln() / 2, scale * step[1])


@pytest.mark.parametrize(
    ("place", "bound", "left"),
    [
        ("Eq. 14", 1e-6 * (8 + 3.996 + 3.998), abs(add(0.5, 0.5j) - (0.5 + 0.5j) / (1 + 0.24975j))),
        ("Eq. 20", 12 * 0.01, add(0.99, -0.98)),
        ("Eq. 35", 0.0824, logmap_gap("1e-4")),
        ("Eq. 37", 0.211, logmap_gap("1e-9")),
        ("Lemma 3", 5**2 / 4, 3**3 / 4),
    ],
)
def test_a_counterexample_exceeds_its_bound(place, bound, left):
    printed, found = by_place(examples.counterexamples())[place]
    assert printed == approx(bound, rel=1e-3) and found == approx(left, rel=1e-5)
    assert found > 1.01 * printed


def test_constants_that_are_not_finite_everywhere():
    flat, unit, steep = (examples.constants_at(c) for c in (1e-12, 1.0, 4.0))
    factor = "Eq. 72, artanh(c^¼)/√c"
    assert flat["Eq. 15, numerator"] == approx(8e6 + 2) and flat[factor] == approx(1e3)
    assert unit["Eq. 27"] == unit["Eq. 33"] == unit[factor] == math.inf
    assert math.isnan(steep[factor])
    assert steep["Eq. 58, 1/c over the ball's radius"] == 0.5


@pytest.mark.parametrize("length", [0.1, 0.5, 2.0])
@pytest.mark.parametrize("order", [1, 2])
def test_the_series_is_equation_125_and_not_121_or_134(length, order):
    forms = examples.sharpness_at(length, order)
    assert forms["Eq. 118"] == approx(1)
    assert forms["Eq. 120, summed"] == approx(forms["Eq. 125"])
    assert forms["Eq. 120, summed"] != approx(forms["Eq. 121"], rel=0.1)
    slope = 2 * (order + 1) * (1 - length**2) ** order * length
    assert forms["Slope of Eq. 120"] == approx(slope)
    assert forms["Slope in Eq. 134"] != approx(slope, rel=0.1)


def test_beyond_1_only_our_measure_rises_and_stays_in_range():
    odd, even = (examples.sharpness_at(1.2, order) for order in (1, 2))
    assert odd["Slope of Eq. 120"] < 0 and even["Eq. 125"] > 1
    assert examples.sharpness_at(1.0)["hnnlib"] < even["hnnlib"] < 1


def test_equation_128_has_no_direction_at_a_minimum():
    def measure(w):
        return sharpness_measure((torch.tensor([1.0, 4.0]) * w).square().sum())

    assert not torch.autograd.functional.jacobian(measure, torch.zeros(2)).any()
    assert torch.autograd.functional.jacobian(measure, torch.full((2,), 0.01)).all()


def test_equation_144_by_hand():
    """The minimum is c/4, and the gradient at a fixed step from it is the same for every c."""
    slope = 6 * 0.2 * (1 - 0.2**2) ** 2
    terms = by_place(examples.hypergradient_examples())
    assert terms["Eq. 140"] == approx((1 - 3 + 9, 1 / 4))
    assert terms["Section 5"] == approx((0, -slope))
    assert terms["Eq. 144"] == approx((7 + slope, 1 / 4))
