import math

import pytest
import torch

from hnnbook.theory.checks import Check


def check(observed, bound, **options):
    return Check(
        1, "Eq. 0", "main", *torch.tensor([observed, bound], dtype=torch.float64), **options
    )


@pytest.mark.parametrize(
    ("observed", "bound", "trivial", "verdict"),
    [
        ([1, 2], [2, 2], math.inf, "holds"),
        ([1, 2 + 1e-12], [2, 2], math.inf, "holds"),
        ([1, 2.0001], [2, 2], math.inf, "does not hold"),
        ([1, 5], [2, math.inf], math.inf, "holds"),
        ([1, 1], [2, 3], 2.0, "holds, but is uninformative"),
        ([1, 1], [2, 3], 2.5, "holds"),
        ([1, 4], [2, 3], 1.0, "does not hold"),
    ],
)
def test_the_verdict(observed, bound, trivial, verdict):
    assert check(observed, bound, trivial=trivial).verdict == verdict


@pytest.mark.parametrize(("observed", "bound"), [([], []), ([math.nan], [1]), ([1], [-1])])
def test_a_check_cannot_pass_for_want_of_numbers(observed, bound):
    with pytest.raises(ValueError, match="needs cases"):
        check(observed, bound)
