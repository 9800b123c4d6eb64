import numpy as np
import pytest
import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.tail_and_noise import corrupt, cut_long_tail


def numbered(labels):
    split = Split(torch.arange(len(labels)), labels)
    return Data(split, None, split, tuple(map(str, range(int(labels.max()) + 1))))


def cifar_like(classes):
    order = torch.randperm(50_000, generator=torch.Generator().manual_seed(0))
    return numbered(order % classes)


@pytest.mark.parametrize(
    ("classes", "imbalance", "total", "smallest"),
    [
        (10, 200, 11_203, 25),
        (10, 100, 12_406, 50),
        (10, 50, 13_996, 100),
        (100, 200, 9_502, 2),
        (100, 100, 10_847, 5),
        (100, 50, 12_608, 10),
    ],
)
def test_totals_are_those_of_cifar_lt(classes, imbalance, total, smallest):
    data = cut_long_tail(cifar_like(classes), imbalance, seed=0)
    counts = data.train.class_counts(classes)
    assert (counts.sum(), counts[0], counts[-1]) == (total, 50_000 // classes, smallest)
    assert len(data.test) == 50_000
    assert f"kept {total} of 50000" in data.notes[-1]


@pytest.mark.parametrize("seed", [0, 3])
def test_samples_are_those_of_the_usual_recipe(seed):
    data = cifar_like(100)
    generator, expected = np.random.RandomState(seed), []
    for label in range(100):
        members = np.where(data.train.labels.numpy() == label)[0]
        generator.shuffle(members)
        expected += members[: int(500 * 0.01 ** (label / 99))].tolist()
    assert cut_long_tail(data, 100, seed).train.inputs.tolist() == sorted(expected)


def test_uneven_classes_rank_by_size_and_none_is_lost():
    labels = torch.repeat_interleave(torch.tensor([30, 100, 4, 60]))
    data = cut_long_tail(numbered(labels), 500, seed=0)
    assert data.train.class_counts(4).tolist() == [1, 100, 1, 12]
    assert "a ratio of 100." in data.notes[-1]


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
