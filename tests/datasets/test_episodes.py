import pytest
import torch

from hnnlib.datasets.episodes import EpisodeSampler
from hnnlib.errors import DataError

SIZES = torch.tensor([0, 6, 9, 0, 7, 30])
LABELS = torch.arange(6).repeat_interleave(SIZES)
LABELS = LABELS[torch.randperm(len(LABELS), generator=torch.Generator().manual_seed(0))]


def sampler(ways=3, shots=2, queries=3):
    return EpisodeSampler(LABELS, tuple("abcdef"), "val", ways=ways, shots=shots, queries=queries)


def test_a_way_is_one_class_and_nothing_repeats():
    episodes = sampler().fixed(120)
    assert episodes.shape == (120, 3, 5)
    assert (LABELS[episodes] == LABELS[episodes[..., :1]]).all()
    assert all(len(e.unique()) == 15 and len(LABELS[e].unique()) == 3 for e in episodes)


def test_classes_are_equally_likely_whatever_their_size_and_every_sample_is_used():
    episodes = sampler().fixed(2000)
    shares = LABELS[episodes[:, 0, 0]].bincount() / 2000
    torch.testing.assert_close(shares, (SIZES > 0) / 4, atol=0.04, rtol=0)
    assert episodes[..., 0].unique().tolist() == list(range(len(LABELS)))


def test_the_seed_fixes_the_episodes():
    first, again, other = (sampler().draw(4, torch.Generator().manual_seed(s)) for s in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_fixed_episodes_are_shared_between_counts_and_shots():
    assert torch.equal(sampler(shots=3).fixed(130)[:70, :, 2:], sampler(shots=1).fixed(70))


def test_too_few_classes_or_samples_are_named():
    with pytest.raises(DataError, match=r"ways=5 .* val split has 4 of the 6"):
        sampler(ways=5)
    with pytest.raises(DataError, match=r"need 8 samples .* as few as 6 of 'b', 'e'"):
        sampler(shots=5)
