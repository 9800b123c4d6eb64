import math

from pytest import approx

from hnnbook.theory import convergence


def test_theorem_11_against_a_plain_loop():
    w, squares = 3.0, []
    for t in range(1, 31):
        squares.append(math.tanh(w) ** 2)
        w -= 0.5 / math.sqrt(t) * math.tanh(w + math.copysign(0.05 / math.sqrt(t), w))
    top = math.log(math.cosh(3) / math.cosh(w)) / 0.5 + 0.3 * (1 + math.log(30))
    printed, mended = convergence.weight_checks(30)
    assert printed.observed[-1].item() == approx(min(squares))
    assert printed.bound[-1].item() == approx(top / math.log(30))
    assert mended.bound[-1].item() == approx(top / math.sqrt(30))


def test_only_the_mended_bound_falls_below_the_floor():
    printed, mended = convergence.weight_checks(800)
    assert printed.verdict == mended.verdict == "holds"
    assert mended.bound[-1] < convergence.WEIGHT_FLOOR < printed.bound.min()


def test_theorem_12_in_closed_form():
    check = convergence.curvature_check(200)
    for row, rate in enumerate([1 / 8, 1 / 4]):
        gradients = [2.1 * (1 - rate) ** t - 0.1 for t in range(201)]
        assert check.observed[row, -1].item() == approx(sum(g**2 for g in gradients[:-1]) / 200)
        descent = (4 - gradients[-1] ** 2) / 2
        assert check.bound[row, -1].item() == approx(64 / 3 * descent / 200 + 0.045)
    assert check.verdict == "holds"
