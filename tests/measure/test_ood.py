import math

import pytest
import torch
from scipy.stats import norm

from hnnlib.errors import DataError
from hnnlib.measure.ood import detection_benchmark, detection_metrics, energy_score, softmax_score


def test_scores_have_their_closed_forms_and_confident_inputs_do_not_tie():
    logits = torch.tensor([[1.0, 3.0]]).log()
    assert softmax_score(logits).item() == pytest.approx(0.75)
    assert energy_score(logits).item() == pytest.approx(math.log(4))
    assert softmax_score(torch.tensor([[0.0, 20.0], [0.0, 25.0]])).diff() > 0


def test_a_worked_example():
    # Accepting 19 of the 20 known scores puts the threshold at 2, which lets 2.5 and 30 through.
    result = detection_metrics(torch.arange(1.0, 21.0), torch.tensor([0, 1.5, 2.5, 30]))
    precisions = [n / (n + 1) for n in range(1, 19)] + [19 / 21, 20 / 23]
    assert result == pytest.approx((50, 100 * (20 + 19 + 18) / 80, 100 * sum(precisions) / 20))


def test_benchmark_of_two_gaussians_follows_theory():
    torch.manual_seed(0)
    known, unknown = torch.randn(10_000) + 1, torch.randn(10_000)
    summary = detection_benchmark(known, unknown)
    assert (summary.known, summary.unknown) == (10_000, 2_000)
    assert summary.mean.auroc == pytest.approx(100 * norm.cdf(0.5**0.5), abs=1)
    assert summary.mean.fpr95 == pytest.approx(100 * norm.sf(1 + norm.ppf(0.05)), abs=2)
    assert 0 < summary.std.auroc < 1


def test_few_unknown_inputs_keep_the_ratio():
    summary = detection_benchmark(torch.zeros(1000), torch.zeros(7), draws=1)
    assert (summary.known, summary.unknown) == (35, 7)
    assert summary.mean == pytest.approx((100, 50, 500 / 6))


@pytest.mark.parametrize("scores", [torch.zeros(0), torch.zeros(2, 2), torch.tensor([math.nan])])
def test_bad_scores_are_named(scores):
    with pytest.raises(DataError, match="`unknown`"):
        detection_benchmark(torch.zeros(5), scores)
