"""Adam's first step is the sign of the slope, so the first move has a closed form."""

import pytest
import torch

from hnnlib.optim.step_rules import ReachSteps


def first_move(rule, slope):
    c, radius, slope = torch.tensor([[0.25], [2.0], [slope]], dtype=torch.float64)
    move = rule.move(c, c[:0], slope, radius)
    return float(move.c), bool(move.guarded)


def test_the_reach_moves_by_the_rate_and_stops_at_the_guard():
    assert first_move(ReachSteps(1, 0.1, None), 7.0) == (pytest.approx(0.45**2), False)
    assert first_move(ReachSteps(1, 0.1, 1.04), -7.0) == (pytest.approx(0.52**2), True)
