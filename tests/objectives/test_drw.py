import pytest
import torch
from support.baselines import build, generator, nll, toy_data

from hnnlib.objectives.drw import Weighted, effective_number_weights

OPTIONS = {"margin": 0.5, "scale": 30.0, "beta": 0.5}


def test_the_loss_is_the_weighted_mean_of_a_worked_example():
    (stage,) = build("drw", toy_data((3, 2, 1)), {"beta": 0.5})[0].stages()
    weights = [4 / 7, 2 / 3, 1]  # 1 over 1 + β + ... + β^(n−1)
    assert stage.class_weights.tolist() == pytest.approx([3 * w / sum(weights) for w in weights])

    logits, labels = [[2.0, 0.0, -1.0], [0.5, 1.0, 0.0]], torch.tensor([0, 2])
    first, second = nll(logits[0], 0), nll(logits[1], 2)
    weighted = stage.criterion(torch.tensor(logits), Weighted(labels, stage.class_weights))
    assert weighted.item() == pytest.approx((4 / 7 * first + second) / (4 / 7 + 1))
    deferred = stage.criterion(torch.tensor(logits), Weighted(labels, None))
    assert deferred.item() == pytest.approx((first + second) / 2)


def test_weights_keep_their_precision_at_the_published_beta():
    exact = [(1 - 0.9999) / (1 - 0.9999**n) for n in (5000, 1)]
    weights = effective_number_weights(torch.tensor([5000.0, 1.0]), 0.9999)
    assert weights.tolist() == pytest.approx([2 * w / sum(exact) for w in exact], rel=1e-5)


@pytest.mark.parametrize(("epochs", "expected"), [(200, 160 * 5), (1, 4)])
def test_weights_start_after_four_fifths_of_the_steps(epochs, expected):
    (stage,) = build("drw", toy_data((30, 10)), {"defer": 0.8}, epochs=epochs)[0].stages()
    batches = [batch for epoch in range(epochs) for batch in stage.batches(epoch, generator())]
    deferred = [batch.y.class_weights is None for batch in batches]
    assert deferred == [True] * expected + [False] * (5 * epochs - expected)


def test_a_class_with_no_samples_leaves_the_weights_finite():
    (stage,) = build("drw", toy_data((5, 0, 2)))[0].stages()
    assert stage.class_weights.isfinite().all()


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
