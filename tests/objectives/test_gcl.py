import math
from dataclasses import replace

import pytest
import torch
from support.baselines import build, copy_of, fit, generator, nll, same, toy_data

from hnnlib.datasets.data import Split
from hnnlib.objectives.gcl import Clouded

PUBLISHED = {"cloud": 0.5, "scale": 30.0, "classifier_scale": 20.0, "classifier_margin": 0.1}
COSINES = torch.tensor([[0.3, 0.2, 0.4]])
TARGETS = Clouded(torch.tensor([0]), torch.tensor([2]), 0.75, torch.tensor([[0.0, 0.1, 0.2]]))


def stages(data=None, **changes):
    return build("gcl", data, PUBLISHED, **changes)[0].stages()


def test_stage_one_on_a_worked_example():
    clouded = [9, 3, 6]
    expected = 0.75 * nll(clouded, 0) + 0.25 * nll(clouded, 2)
    assert stages()[0].criterion(30 * COSINES, TARGETS).item() == pytest.approx(expected, rel=1e-5)


def test_stage_two_has_a_margin_and_a_focal_factor_that_passes_no_gradient():
    logits = (20 * COSINES).requires_grad_()
    loss = stages()[1].criterion(logits, TARGETS)
    loss.backward()
    value, slope = 0, [0, 0, 0]
    for share, label, row in [(0.75, 0, [4, 2, 4]), (0.25, 2, [6, 2, 2])]:
        p = [math.exp(-nll(row, j)) for j in range(3)]
        value += share * (1 - p[label]) * nll(row, label)
        slope = [slope[j] + share * (1 - p[label]) * (p[j] - (j == label)) for j in range(3)]
    assert loss.item() == pytest.approx(value, rel=1e-5)
    assert logits.grad[0].tolist() == pytest.approx(slope, abs=1e-6)


def test_clouds_grow_with_the_logarithm_of_rarity():
    stage = stages(toy_data((1600, 40, 1)), batch_size=512)[0]
    clouds = torch.cat([batch.y.cloud for batch in stage.batches(0, generator())])
    half_normal_mean = math.sqrt(2 / math.pi) / 3
    expected = [0.5 * size * half_normal_mean for size in (0, 0.5, 1)]
    assert clouds.mean(0).tolist() == pytest.approx(expected, rel=0.05)
    assert clouds.max() == 0.5


def test_balanced_classes_have_no_clouds():
    assert not next(stages(toy_data((4, 4)))[0].batches(0, generator())).y.cloud.any()


def test_inputs_are_mixed_as_their_labels_are_and_only_stage_two_is_balanced():
    data = toy_data((900, 90, 10))
    labels = data.train.labels
    data = replace(data, train=Split(torch.eye(3)[labels], labels))
    for stage, shares in zip(stages(data), [(0.9, 0.09, 0.01), (1 / 3,) * 3], strict=True):
        batches = list(stage.batches(0, generator()))
        for batch in batches[:5]:
            first, second, share, _ = batch.y
            expected = share * torch.eye(3)[first] + (1 - share) * torch.eye(3)[second]
            torch.testing.assert_close(batch.x, expected)
        seen = torch.cat([batch.x for batch in batches]).mean(0)
        assert seen.tolist() == pytest.approx(shares, abs=0.04)


def test_the_published_schedule_gives_the_published_second_stage():
    schedule = stages(backbone="mlp", epochs=200, lr=0.1, milestones=(0.8, 0.9))[1].schedule
    assert schedule.epochs == 30
    for epoch in (0, 10, 29):
        expected = 0.001 * (1 + math.cos(math.pi * epoch / 30))
        assert schedule.rate(epoch, 30) == pytest.approx(expected)


def test_stage_two_moves_the_head_alone_and_keeps_batch_norm_still():
    objective, settings = build("gcl", toy_data(shape=(3, 8, 8)), PUBLISHED, backbone="convnet")
    model, seen = objective.model, {}

    def keep(stage, epoch):
        seen[stage.name] = copy_of(model.backbone), copy_of(model.head)

    fit(objective, settings, keep)
    (backbone, head), (later_backbone, later_head) = seen["train"], seen["classifier"]
    assert same(backbone, later_backbone)
    assert 0 < (later_head["normal"] - head["normal"]).norm() < 0.2 * head["normal"].norm()
    assert (head["scale"], later_head["scale"]) == (30, 20)
