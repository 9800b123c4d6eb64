import math

import pytest
import torch
from support.made_up_runs import made_up_run

from hnnbook.training_report.flat_control import matched_scale
from hnnbook.training_report.standing import against_control, flatness
from hnnlib import HyperbolicHead


def ending_at(c, norm, accuracy=80.0, **options):
    found = {"points": [[0, math.tanh(c**0.5 * norm)]] * 3}
    results = {"accuracy": accuracy, "nll": 1.0, "c": c}
    return made_up_run(fields={"results": results, "diagnostics": {"embedding": found}}, **options)


@pytest.mark.parametrize("c, norm", [(1.0, 1.0), (2.0, 0.4), (0.01, 6.0)])
def test_the_controls_logits_are_as_steep_as_the_balls_at_a_hyperplane(c, norm):
    def slope(**head):
        head = HyperbolicHead(2, 1, clip=None, **head).double()
        head.shift.data.zero_()
        head.normal.data.copy_(torch.tensor([[1.0, 0.0]]))
        return head(torch.tensor([[1e-6, norm]], dtype=torch.float64)).item() / 1e-6

    scale, _ = matched_scale(ending_at(c, norm, method="sam", logit_scale=2.0))
    assert slope(c=0.0, logit_scale=scale) == pytest.approx(slope(c=c, logit_scale=2.0), rel=5e-3)


@pytest.mark.parametrize(
    "settings, scale",
    [
        ({}, 1.81),
        ({"geometry": "hnn"}, 1.21),
        ({"objective": "ldam"}, 1),
        ({"objective": "maml"}, 1),
    ],
)
def test_only_a_plain_learned_heads_slope_depends_on_where_c_ends(settings, scale):
    assert matched_scale(ending_at(0.3, 1.0, **settings))[0] == scale


def test_flatness_is_of_the_reach_and_not_of_c():
    assert "in effect flat" in flatness(ending_at(1.0, 0.05)).text
    assert flatness(ending_at(1e-4, 50.0)).text == ""


@pytest.mark.parametrize(
    "curved, flat, samples, verdict",
    [
        (90, 80, 1000, "The ball helped in this pair of runs"),
        (80, 90, 1000, "The ball did harm in this pair of runs"),
        (100, 90, 30, "no sign that the ball helped"),
        (90, None, 1000, "not known whether the ball helped. A run that diverged"),
    ],
)
def test_the_verdict_is_no_stronger_than_the_test_set(curved, flat, samples, verdict):
    runs = ending_at(1.0, 1.0, curved, test=samples), made_up_run(flat, test=samples, c=0.0)
    assert verdict in against_control(*runs).text
