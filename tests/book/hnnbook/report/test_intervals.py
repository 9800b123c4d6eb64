import math

import numpy as np
import pytest
from scipy import stats

from hnnbook.report import mean_interval, paired_interval
from hnnbook.training_report.twins import accuracy_gap


def test_paired_interval_is_that_of_the_paired_t_test():
    first, second = [71.3, 75.2, 73.1, 69.9], [70.0, 74.9, 72.0, 70.1]
    expected = stats.ttest_rel(first, second).confidence_interval(0.95)
    interval = paired_interval(first, second)
    assert (interval.low, interval.high, interval.n) == pytest.approx((*expected, 4))


def test_sign_needs_the_whole_interval_on_one_side():
    assert mean_interval([1.0, 1.1, 1.2]).sign == 1
    assert mean_interval([-1.0, -1.1, -1.2]).sign == -1
    assert mean_interval([0.1, 1.0, 3.0]).sign == 0
    assert mean_interval([0.0, 0.0]).sign == 0


def test_one_seed_decides_nothing():
    interval = paired_interval([90], [10])
    assert (interval.sign, interval.margin, str(interval)) == (0, math.inf, "80.00")


@pytest.mark.parametrize("first, second", [([1, 2], [1]), ([1, math.nan], [1, 2]), ([], [])])
def test_missing_results_are_refused(first, second):
    with pytest.raises(ValueError, match=r"same seeds|finite numbers"):
        paired_interval(first, second)


@pytest.mark.parametrize("samples, p, q", [(10, 0.95, 0.9), (60, 0.99, 0.99), (300, 0.4, 0.35)])
def test_accuracy_gap_covers_the_true_gap(samples, p, q):
    right = np.random.default_rng(0).binomial(samples, [p, q], size=(500, 2))
    gaps = [accuracy_gap(*(100 * pair / samples), samples) for pair in right]
    assert np.mean([gap.low <= 100 * (p - q) <= gap.high for gap in gaps]) > 0.92


def test_accuracy_gap_tends_to_walds_interval():
    wald = 196 * math.sqrt((0.6 * 0.4 + 0.5 * 0.5) / 10_000)
    assert accuracy_gap(60, 50, 10_000).margin == pytest.approx(wald, rel=1e-3)
