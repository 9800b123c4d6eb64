import pytest
import torch
from support.baselines import build, nll, toy_data

from hnnlib.objectives.drw import Weighted

OPTIONS = {"margin": 0.5, "scale": 30.0, "beta": 0.5}


def test_the_margin_comes_off_the_true_cosine_before_scaling():
    (stage,) = build("ldam", toy_data((81, 16, 1)), OPTIONS)[0].stages()
    cosines = torch.tensor([[0.4, 0.3, 0.1], [0.1, 0.2, 0.0], [0.0, 0.1, 0.5]])
    # The margins are 0.5/3, 0.5/2 and 0.5, which is 5, 7.5 and 15 once scaled.
    losses = [nll([7, 9, 3], 0), nll([3, -1.5, 0], 1), nll([0, 3, 0], 2)]
    labels = torch.arange(3)
    deferred = stage.criterion(30 * cosines, Weighted(labels, None))
    assert deferred.item() == pytest.approx(sum(losses) / 3, rel=1e-5)
    weighted = stage.criterion(30 * cosines, Weighted(labels, stage.class_weights))
    assert weighted.item() == pytest.approx((losses[0] + losses[1]) / 4 + losses[2] / 2, rel=1e-4)


def test_predictions_are_scaled_cosines_with_no_margin():
    objective, _ = build("ldam", options=OPTIONS)
    model, x = objective.model, objective.task.data.test.inputs
    cosines = torch.cosine_similarity(model.features(x)[:, None], model.head.normal, dim=2)
    torch.testing.assert_close(model(x), 30 * cosines)
