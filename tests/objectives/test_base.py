from dataclasses import replace

import pytest
import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score, log_loss
from support.baselines import build, generator, toy_data
from torch import nn

from hnnlib.datasets.tail_and_noise import tail_sizes
from hnnlib.objectives.base import evaluate_classifier


def scored(labels, predicted, counts):
    batch = torch.eye(len(counts))[predicted], torch.tensor(labels)
    return evaluate_classifier(nn.Identity(), [batch], torch.tensor(counts))


def test_metrics_over_uneven_batches_are_those_of_scikit_learn():
    logits = torch.randn(50, 4, generator=generator())
    labels = torch.randint(4, (50,), generator=generator())
    batches = zip(logits.split(16), labels.split(16), strict=True)
    metrics = evaluate_classifier(nn.Dropout(), batches, torch.full((4,), 500)).metrics
    expected = {
        "accuracy": 100 * accuracy_score(labels, logits.argmax(1)),
        "balanced_accuracy": 100 * balanced_accuracy_score(labels, logits.argmax(1)),
        "nll": log_loss(labels, logits.double().softmax(1)),
    }
    assert metrics == pytest.approx(expected)


def test_groups_split_at_100_and_20_and_average_over_classes():
    labels = [0, 0, 1, 2, 2, 2, 2, 3, 3, 3, 3]
    predicted = [0, 1, 1, 2, 0, 0, 0, 3, 3, 3, 0]
    result = scored(labels, predicted, counts=[101, 100, 21, 20, 5])
    groups = [result.metrics[f"{name}_accuracy"] for name in ("many", "medium", "few")]
    assert groups == [50, (100 + 25) / 2, 75]
    assert result.details["per_class_accuracy"] == [50, 100, 25, 75, None]


def test_cifar100_at_ratio_100_has_the_usual_35_34_and_31_classes():
    right = [0, 34, 35, 68, 69, 99]
    predicted = [label if label in right else 0 for label in range(100)]
    metrics = scored(list(range(100)), predicted, tail_sizes([500] * 100, 100)).metrics
    groups = [metrics[f"{name}_accuracy"] for name in ("many", "medium", "few")]
    assert groups == pytest.approx([200 / 35, 200 / 34, 200 / 31])


def test_groups_follow_the_sizes_from_before_validation_was_held_out():
    data = replace(toy_data((95, 19)), class_sizes=torch.tensor([105, 21]))
    objective, _ = build("ce", data)
    names = objective.evaluate(objective.model, "test").metrics.keys()
    assert {"many_accuracy", "medium_accuracy"} <= names and "few_accuracy" not in names
