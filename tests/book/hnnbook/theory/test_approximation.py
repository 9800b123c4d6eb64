import torch
from pytest import approx
from torch.testing import assert_close

from hnnbook.theory import approximation
from hnnbook.theory.approximation import OneWeight


def test_theorem_9s_error_is_the_series_remainder():
    (stated,) = approximation.sharpness_checks()
    norms = torch.from_numpy(approximation.GRADIENT_NORMS)
    assert_close(stated.observed, (1 - norms**2).abs() ** 3)
    assert stated.verdict == "holds, but is uninformative"


def test_theorem_9s_constant_is_the_greatest_second_derivative_within_the_scope():
    (check,), radius = approximation.sharpness_checks(), 0.05
    for norm, bound in zip(approximation.GRADIENT_NORMS, check.bound, strict=True):
        w = torch.linspace(0, radius, 2001, dtype=torch.float64)
        measure = 1 - (1 - (norm / radius * w) ** 2) ** 3
        bends = measure.diff(n=2) / w[1] ** 2
        assert float(bound) == approx(1 + radius**2 * float(bends.abs().max()), rel=0.01)


def test_one_weights_terms_in_closed_form():
    h, radius, cubic = 2.5, 0.08, 0.1
    problem, g = OneWeight(h, steps=3, radius=radius), h * radius + cubic * radius**2 / 2
    slope = 6 * g * (1 - g**2) ** 2
    assert problem.terms("exact").tolist() == approx([1 / h, slope * (1 + cubic * radius / h)])
    assert problem.terms("paper").tolist() == approx([(1 - (1 - h) ** 4) / h, slope])
    assert problem.sharpness_bound() == approx(6 * radius * g * cubic / (h - cubic * radius))


def test_theorem_10_needs_one_more_power_and_then_says_nothing():
    checks = {check.name: check for check in approximation.hypergradient_checks()}
    assert {name: check.verdict for name, check in checks.items()} == {
        "Eq. 179": "does not hold",
        "Lemma 3": "does not hold",
        "Lemma 4": "holds",
        "Eq. 179 with J + 1 for J": "holds, but is uninformative",
    }
    h = torch.tensor(approximation.HESSIANS, dtype=torch.float64)[:, None]
    steps, series = torch.tensor(approximation.SERIES_STEPS), checks["Lemma 3"]
    assert_close(series.observed, (1 - h).abs() ** (steps + 1) / h)
    assert (series.bound.diff() > 0).all()
    assert (series.observed.diff() > 0).all(1).equal(h.flatten() > 2)
