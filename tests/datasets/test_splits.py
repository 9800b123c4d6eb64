import pytest
import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.splits import hold_out_validation, subsample
from hnnlib.errors import DataError


def numbered(*counts):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    split = Split(torch.arange(len(labels)).float()[:, None], labels)
    return Data(split, None, split, tuple(map(str, range(len(counts)))))


def test_validation_is_a_stratified_part_of_training_that_the_seed_fixes():
    data = hold_out_validation(numbered(100, 30, 2, 1), 0.1, seed=0)
    assert data.val.class_counts(4).tolist() == [10, 3, 1, 0]
    assert (
        torch.cat([data.train.inputs, data.val.inputs])[:, 0]
        .sort()
        .values.equal(torch.arange(133.0))
    )
    again, other = (hold_out_validation(numbered(100, 30, 2, 1), 0.1, seed) for seed in (0, 1))
    assert again.val.inputs.equal(data.val.inputs) and not other.val.inputs.equal(data.val.inputs)


def test_a_subsample_keeps_proportions_and_every_class():
    assert subsample(numbered(600, 300, 1), 91, seed=0).train.labels.bincount().tolist() == [
        60,
        30,
        1,
    ]


def test_impossible_splits_are_named():
    with pytest.raises(DataError, match="train_size=9"):
        subsample(numbered(4, 4), 9, seed=0)
    with pytest.raises(DataError, match="only one training sample"):
        hold_out_validation(numbered(1, 1), 0.1, seed=0)
