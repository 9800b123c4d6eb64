import math

import pytest
import torch
from pytest import approx

from hnnlib.optim.step_rules import SignSteps


def reaches(slopes, weights_lrs=None, c=1.0):
    steps, one = SignSteps(torch.zeros(1).double()), torch.ones(1).double()
    found = [c * one]
    for slope, weights_lr in zip(slopes, weights_lrs or [0.1] * len(slopes), strict=True):
        found.append(steps.move(found[-1], slope * one, one, 0.25, weights_lr))
    return torch.cat(found).sqrt()


def test_steps_grow_to_lr_while_the_signs_agree_and_stay_small_while_they_alternate():
    assert float((reaches([-3.0] * 30) + 0.3).log().diff()[-1]) == approx(0.25, rel=1e-5)
    assert float((reaches([-3.0, 1e-9] * 15) + 0.3).log().diff()[-1]) == approx(-0.25 / 16)


@pytest.mark.parametrize(("weights_lr", "share"), [(0.4, 1.0), (0.05, 0.5), (0.0, 0.0)])
def test_a_step_shrinks_with_the_weights_learning_rate_from_its_peak(weights_lr, share):
    moved = (reaches([-1.0, -1.0], [0.1, weights_lr]) + 0.3).log().diff()[-1]
    assert float(moved) == approx(share * 0.25 * 0.64**2)


def test_it_leaves_zero_and_stops_just_short_of_it():
    assert float(reaches([-1.0], c=0.0)[-1]) == approx(0.3 * math.expm1(0.25 * 0.4**2))
    assert float(reaches([1.0] * 30)[-1]) == approx(0.03)
