import pytest
import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.noise import corrupt


def balanced(classes):
    split = Split(torch.arange(20_000), torch.arange(20_000) % classes)
    return Data(split, split, split, tuple(map(str, range(classes))))


def transitions(classes, rate, kind, dataset):
    clean = balanced(classes)
    pairs = clean.train.labels * classes + corrupt(clean, rate, kind, dataset, 0).train.labels
    return pairs.bincount(minlength=classes**2).view(classes, classes) * classes / 20_000


def test_symmetric_noise_redraws_over_all_classes():
    expected = 0.6 * torch.eye(4) + 0.4 / 4
    torch.testing.assert_close(transitions(4, 0.4, "symmetric", "x"), expected, atol=0.02, rtol=0)


def test_asymmetric_noise_on_cifar10_follows_the_usual_pairs():
    names = ["plane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
    moved = transitions(10, 0.4, "asymmetric", "cifar10").fill_diagonal_(0)
    pairs = {f"{names[a]}>{names[b]}" for a, b in moved.nonzero()}
    assert pairs == {"truck>car", "bird>plane", "deer>horse", "cat>dog", "dog>cat"}
    assert moved[moved > 0].tolist() == pytest.approx([0.4] * 5, abs=0.03)


def test_asymmetric_noise_on_cifar100_cycles_within_fives():
    destination = transitions(100, 1.0, "asymmetric", "cifar100").argmax(1)
    assert destination[[0, 3, 4, 5, 9, 99]].tolist() == [1, 4, 0, 6, 5, 95]


def test_noise_is_seeded_noted_and_confined_to_training():
    clean = balanced(4)
    noisy, again, other = (corrupt(clean, 0.25, "asymmetric", "x", seed) for seed in (0, 0, 1))
    assert torch.equal(noisy.train.labels, again.train.labels)
    assert not torch.equal(noisy.train.labels, other.train.labels)
    assert "5000 of 20000 training labels are wrong, or 25.00%" in noisy.notes[-1]
    for split in (clean.train, noisy.val, noisy.test):
        assert torch.equal(split.labels, torch.arange(20_000) % 4)
