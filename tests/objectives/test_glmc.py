import math
from dataclasses import replace

import pytest
import torch
from support.baselines import build, generator, nll, toy_data

from hnnlib.datasets.batches import Batch
from hnnlib.datasets.data import Split


def test_the_loss_of_a_worked_example():
    options = {"consistency": 4.0, "projector_dim": 2}
    objective, _ = build("glmc", toy_data((4, 1), shape=(2,)), options)
    model, (stage,) = objective.model, objective.stages()
    model.standardize = type(model.standardize)((2,))
    layers = {"plain_head": [1, 1], "head": [2, -1], "projector": [1, 1], "predictor": [1, 0]}
    for name, diagonal in layers.items():
        getattr(model, name).weight.data = torch.tensor(diagonal).float().diag()
        getattr(model, name).bias.data.zero_()
    labels = torch.tensor([[0.75, 0.25]])
    extra = {"local": torch.tensor([[1.0, 1.0]]), "labels": labels, "plain_share": 0.6}
    loss = stage(Batch(torch.tensor([[3.0, 4.0]]), labels * torch.tensor([0.4, 1.6]), extra))

    plain = sum(0.75 * nll(row, 0) + 0.25 * nll(row, 1) for row in ([3, 4], [1, 1]))
    rebalanced = sum(0.3 * nll(row, 0) + 0.4 * nll(row, 1) for row in ([6, -4], [2, -1]))
    likeness = math.sqrt(0.5) + 0.6  # (3, 0) with (1, 1), and (1, 0) with (3, 4)
    assert loss.item() == pytest.approx(0.6 * plain + 0.4 * rebalanced - 4 * likeness, rel=1e-5)

    # The predictor drops the second coordinate, so only a target could send a gradient to it.
    loss.backward()
    assert model.projector.weight.grad[1].tolist() == [0, 0]
    assert model.predictor.weight.grad.any()


def test_both_mixtures_are_of_the_same_pairs_and_match_the_labels():
    data = toy_data((16, 4))
    labels = data.train.labels
    data = replace(data, train=Split(labels[:, None].float().repeat(1, 100), labels))
    (stage,) = build("glmc", data, {"reweight": 1.0}, epochs=4)[0].stages()
    batches = list(stage.batches(2, generator()))
    for batch in batches:
        second_class = batch.extra["labels"][:, 1]
        torch.testing.assert_close(batch.x[:, 0], second_class)
        torch.testing.assert_close(batch.extra["local"].mean(1), second_class, atol=0.006, rtol=0)
        assert set(batch.extra["local"].unique().tolist()) <= {0, 1}
        torch.testing.assert_close(batch.y, batch.extra["labels"] * torch.tensor([0.4, 1.6]))
    assert batches[0].extra["plain_share"] == 0.75


@pytest.mark.parametrize(("resample", "rare_share"), [(0.0, 0.1), (1.0, 0.3)])
def test_only_the_second_batch_is_resampled(resample, rare_share):
    (stage,) = build("glmc", toy_data((1800, 200)), {"resample": resample})[0].stages()
    labels = torch.cat([batch.extra["labels"] for batch in stage.batches(0, generator())])
    assert labels[:, 1].mean().item() == pytest.approx(rare_share, abs=0.03)


@pytest.mark.parametrize(
    ("shape", "backbone", "expected"),
    [
        ((6,), "mlp", ["CutMix"]),
        ((6,), "none", ["CutMix", "no backbone"]),
        ((3, 8, 8), "convnet", []),
    ],
)
def test_departures_from_the_published_algorithm_are_labelled(shape, backbone, expected):
    labels = build("glmc", toy_data(shape=shape), backbone=backbone)[0].labels()
    assert all(words in label for words, label in zip(expected, labels, strict=True))
