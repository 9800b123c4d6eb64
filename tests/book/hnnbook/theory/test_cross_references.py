"""The expected figures are worked out by hand from the paper's tables."""

import pytest
from pytest import approx

from hnnbook.theory import cross_references


def test_four_quoted_gains_differ_from_their_tables():
    gains = cross_references.gains()
    differing = gains[(gains["In the text"] - gains["From the table"]).abs() > 0.05]
    expected = [78.35 - 75.88, 85.62 - 82.16, 85.07 - 81.86, 52.33 - 46.20]
    assert differing["From the table"].tolist() == approx(expected)
    assert "The other 10 " in cross_references.gains_table().text


@pytest.fixture(scope="module")
def observations():
    return cross_references.observations().text


@pytest.mark.parametrize(
    "expected",
    [
        "82.77 and 45.92 at c = 0, where Table 4 gives 81.86 and 44.79",
        "figures are 2.30 and 6.41",
        "gives 49.49 for that radius, and Table 5's 52.33 appears at ρ̂ = 0.01",
        "For 3 of 3 imbalances",
        "1 at an imbalance of 50, 2 at an imbalance of 100",
        "60 of 60 cases. It is below the Euclidean baseline in 8, and level with it in 1.",
        "share 42.80 and 46.30",
        ": MetaFun, 5-shot; Hyperbolic kernel, 1-shot; Hyperbolic kernel, 5-shot.",
        "0 entries labelled HNNs, and C-HNNs on mini-ImageNet alone",
        "56.33 at c = 0 to 38.31 at 0.01, and to 70.25",
        f"{29886.101 / 26260.523 - 1:.1%} to {2032.88 / 1675.732 - 1:.1%} for time",
        f"{15592 / 13426 - 1:.1%} to {1816 / 1456 - 1:.1%} for memory",
    ],
)
def test_an_observation(observations, expected):
    assert expected in observations
