import numpy as np
import pytest
import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.long_tail import cut_long_tail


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
