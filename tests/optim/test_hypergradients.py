import math
from functools import cache

import pytest
import torch
from pytest import approx
from support.small_hnn import SmallHNN

from hnnlib import hypergradient

# Clipping after a projection would put the minimum on the clip's kink, where there is no slope.
HEADS = {"plain": (None, 2), "clipped": (0.7, None)}
STEP = 1e-4


def double(value):
    return torch.tensor(value, dtype=torch.float64)


@cache
def fitted(head, c):
    model = SmallHNN(*HEADS[head])
    w = model.fit(double(c))
    direction = torch.randn(len(w), generator=torch.Generator().manual_seed(1)).double()
    return model, w, 0.05 * direction / direction.norm()


@cache
def refitted_slopes(head, c):
    """Central differences of the validation loss and of Eq. 129, at minima that are fitted anew."""
    model, w, perturbation = fitted(head, c)

    def objectives(c):
        minimum = model.polish(w, c)
        square = model.gradient(minimum + perturbation, c).square().sum()
        return torch.stack([model.val([minimum], c), 1 - (1 - square) ** 3]).detach()

    return ((objectives(double(c + STEP)) - objectives(double(c - STEP))) / (2 * STEP)).tolist()


@pytest.mark.parametrize("method", ["implicit", "exact"])
@pytest.mark.parametrize("c", [0.1, 1.0])
@pytest.mark.parametrize("head", HEADS)
def test_it_is_the_slope_of_refitted_minima(head, c, method):
    model, w, perturbation = fitted(head, c)
    validation, sharpness = refitted_slopes(head, c)
    result = hypergradient(
        model.train, model.val, [w], c, method=method, steps=200, perturbation=[perturbation]
    )
    assert result.status == "converged"
    assert result.validation == approx(validation, rel=1e-3)
    assert result.sharpness == approx(sharpness, rel=1e-3)
    assert result.value == approx(validation + sharpness, rel=1e-3)


def test_the_response_matters_on_this_model():
    model, w, _ = fitted("plain", 1.0)
    direct = hypergradient(model.train, model.val, [w], 1.0, method="direct")
    at_fixed_weights = model.val([w], double(1 + STEP)) - model.val([w], double(1 - STEP))
    assert direct.validation == approx(float(at_fixed_weights) / (2 * STEP), rel=1e-5)
    assert direct.validation != approx(refitted_slopes("plain", 1.0)[0], rel=0.2)


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("head", ["plain", "clipped"])
@pytest.mark.parametrize("alpha", [1.0, 0.1])
def test_paper_is_equation_144(head, steps, alpha):
    (model, w, perturbation), c, order = fitted(head, 1.0), double(1.0), 2
    _, (mixed, _) = torch.autograd.functional.hessian(lambda w, c: model.train([w], c), (w, c))
    contraction = torch.eye(len(w)) - alpha * model.hessian(w, c)
    series = alpha * sum(torch.linalg.matrix_power(contraction, j) for j in range(steps + 1))
    in_w, in_c = torch.autograd.functional.jacobian(lambda w, c: model.val([w], c), (w, c))
    g = model.gradient(w + perturbation, c)
    sharpness = 2 * (order + 1) * (1 - g @ g) ** order * (g @ mixed)

    options = {"steps": steps, "step_size": alpha, "perturbation": [perturbation]}
    result = hypergradient(model.train, model.val, [w], c, method="paper", **options)
    assert result.value == approx(float(in_c - in_w @ series @ mixed - sharpness), rel=1e-9)
    assert result.sharpness_direct == 0


def test_the_papers_sharpness_term_stays_small_for_a_large_gradient():
    """For the loss (w − c)²/2 at g = 10, Eq. 143's own polynomial would give 588,060."""
    result = hypergradient(
        quadratic([1.0]), total, [double([11.0])], 1.0, method="paper", perturbation=[double([0.0])]
    )
    # The slope in g of 1 − (1/8) / (1 + 6(g² − 1/2)).
    assert float(result.sharpness) == approx(12 * 10 / 8 / (1 + 6 * 99.5) ** 2)


def test_unrolled_is_the_slope_of_gradient_descent():
    model = SmallHNN(*HEADS["plain"])

    def after_descent(c):
        w = model.start
        for _ in range(6):
            w = w - 0.05 * model.gradient(w, double(c))
        return float(model.val([w], double(c)))

    result = hypergradient(
        model.train, model.val, [model.start], 0.5, method="unrolled", steps=6, step_size=0.05
    )
    slope = (after_descent(0.5 + STEP) - after_descent(0.5 - STEP)) / (2 * STEP)
    assert result.validation == approx(slope, rel=1e-5)


def quadratic(eigenvalues):
    return lambda w, c: (double(eigenvalues) * (w[0] - c).square()).sum() / 2


def total(w, c):
    return w[0].sum()


def test_damping_is_added_to_the_hessian():
    w = [double([1.0, 1.0])]
    result = hypergradient(quadratic([1.0, 4.0]), total, w, 1.0, damping=2, sharpness_weight=0)
    assert result.value == approx(1 / 3 + 4 / 6)


def test_a_vector_of_hyperparameters_gets_a_slope_each():
    w = [double([1.0, 2.0])]
    result = hypergradient(quadratic([1.0, 4.0]), lambda w, c: w[0].square().sum(), w, w[0])
    assert result.validation.tolist() == approx([2, 4])


@pytest.mark.parametrize(
    ("train", "val", "options", "status"),
    [
        (quadratic([1.0, 9.0]), total, {"method": "paper"}, "diverged"),
        (quadratic([1.0, 9.0]), total, {"method": "unrolled", "steps": 5}, "diverged"),
        (quadratic([1.0, -9.0]), total, {}, "indefinite"),
        (quadratic([1.0, math.nan]), total, {}, "non_finite"),
        (quadratic([1.0, math.nan]), total, {"method": "exact"}, "non_finite"),
        (quadratic([1.0, 9.0]), lambda w, c: w[0].sum() + math.inf, {}, "non_finite"),
    ],
)
def test_a_failed_solve_says_so(train, val, options, status):
    result = hypergradient(train, val, [double([1.0, 1.0])], 1.0, **options)
    assert (result.status, result.ok) == (status, False)


def test_it_leaves_gradients_alone_and_works_without_grad_mode():
    w = double([1.0, 1.0]).requires_grad_()
    with torch.no_grad():
        result = hypergradient(quadratic([1.0, 4.0]), total, [w], 1.0)
    assert result.validation == approx(2)
    assert w.grad is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "newton"}, "one of"),
        ({"damping": -1.0}, "at least 0"),
        ({"perturbation": [torch.zeros(3)]}, "of its shape"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        hypergradient(quadratic([1.0, 4.0]), total, [double([1.0, 1.0])], 1.0, **options)


OWN = torch.ones(2, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(
    ("train", "val", "message"),
    [
        (lambda w, c: (OWN - c).square().sum(), total, "train_loss does not use the params"),
        (lambda w, c: w[0].square().sum(), lambda w, c: w[0].sum(), "Neither loss uses the c"),
        (quadratic([1.0, 4.0]), lambda w, c: OWN.sum(), "val_loss uses neither"),
        (quadratic([1.0, 4.0]), lambda w, c: w[0].sum().item(), "not a float"),
    ],
)
def test_a_loss_that_ignores_its_arguments_is_no_slope_of_zero(train, val, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hypergradient(train, val, [OWN], 1.0)
