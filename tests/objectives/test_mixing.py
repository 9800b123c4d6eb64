import pytest
import torch
from scipy import stats
from support.baselines import generator

from hnnlib.objectives.mixing import draw_box, draw_share


@pytest.mark.parametrize("alpha", [0.5, 1.0, 4.0])
def test_shares_follow_the_beta_distribution(alpha):
    source = generator()
    shares = [draw_share(alpha, source) for _ in range(1000)]
    assert stats.kstest(shares, stats.beta(alpha, alpha).cdf).pvalue > 0.01


def test_cutmix_pastes_one_box_that_the_borders_may_clip():
    source, areas = generator(), []
    for _ in range(300):
        mixed = draw_box((2, 3, 16, 32), 0.75, source).float()
        rows, columns = mixed.amax(1), mixed.amax(0)
        assert torch.equal(mixed, torch.outer(rows, columns))
        assert all(side.diff().count_nonzero() <= 2 for side in (rows, columns))
        areas.append(mixed.mean().item())
    assert max(areas) == 0.25
    # A span of half the side, centred uniformly, keeps 7/8 of its length on average.
    assert sum(areas) / 300 == pytest.approx(0.25 * (7 / 8) ** 2, abs=0.01)


def test_vectors_take_a_random_share_of_their_coordinates():
    source = generator()
    one, another = (draw_box((2, 20), 0.75, source) for _ in range(2))
    assert one.sum() == another.sum() == 5
    assert not torch.equal(one, another)
