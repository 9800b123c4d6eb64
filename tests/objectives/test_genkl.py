import math
from dataclasses import replace

import pytest
import torch
from support.baselines import build, copy_of, fit, generator, same, toy_data

from hnnlib.datasets.data import Split
from hnnlib.datasets.tail_and_noise import corrupt
from hnnlib.objectives.genkl import (
    GenKLOptions,
    Targets,
    double_hot,
    generalized_kl,
    genkl_loss,
    uniform_like,
)


def test_the_divergence_skips_small_entries_and_weighs_the_entropy():
    p, q = torch.tensor([[0.5, 0.25, 0.25]]), torch.tensor([[0.25, 0.625, 0.125]])
    expected = 1.05 * -1.5 + 0.5 * 2 - 0.25 * math.log2(0.625)  # 0.125 is below 0.6/3
    assert generalized_kl(p, q, alpha=1.05, beta=0.4).item() == pytest.approx(expected)


def test_with_14_classes_the_defaults_are_the_published_constants():
    options = GenKLOptions()
    entries = 1 / 14 + 0.05 * torch.randn(20, 14, generator=generator())
    assert (entries < 0).any()
    entries[entries < 0] = 0.005
    p = uniform_like(20, 14, options.sigma, generator())
    torch.testing.assert_close(p, entries / entries.sum(1, keepdim=True))

    q = torch.randn(50, 14, generator=generator(1)).softmax(1)
    terms = p * (1.05 * p.log2() - (q >= 1 / 14 - 0.03)[:, None] * q.log2()[:, None])
    torch.testing.assert_close(generalized_kl(p, q, options.alpha, options.beta), terms.sum(2))


def test_a_label_that_the_teachers_agree_with_gets_both_weights():
    q, weights = torch.tensor([[0.1, 0.9], [0.6, 0.4]]), torch.tensor([0.25, 0.75])
    expected = torch.tensor([[0, 1.65], [0.6, 0.75]])
    torch.testing.assert_close(double_hot(torch.tensor([1, 1]), q, weights), expected)


def test_the_loss_of_a_worked_example():
    softmax = torch.tensor([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8], [0.6, 0.3, 0.1]])
    first, second, clean = torch.tensor([[[0.2, 0.9, 0]], [[0, 0, 1.5]], [[0.75, 0.25, 0]]])
    conforming = -0.8 * math.log(0.2 * 0.5 + 0.9 * 0.3) - 0.2 * math.log(1.5 * 0.2)
    non_conforming = -math.log(0.1 * 0.1 * 0.8) / 3
    on_clean = -0.75 * math.log(0.6) - 0.25 * math.log(0.3)
    loss = genkl_loss(softmax.log() + 3, Targets(first, second, 0.8, clean), 32)
    assert loss.item() == pytest.approx((on_clean + 32 * conforming + non_conforming) / 32)


@pytest.mark.parametrize("conforming", [0, 2])
def test_an_empty_group_or_an_extreme_logit_leaves_two_derivatives_finite(conforming):
    logits = torch.tensor([[0.0, 500.0], [1.0, 0.0], [0.0, 1.0]], requires_grad=True)
    labels = torch.tensor([[1.0, 0.0]] * 2)[:conforming]
    loss = genkl_loss(logits, Targets(labels, labels, 0.5, torch.tensor([[1.0, 0.0]])), 32)
    (slope,) = torch.autograd.grad(loss, logits, create_graph=True)
    (bend,) = torch.autograd.grad(slope.square().sum(), logits)
    assert all(t.isfinite().all() for t in (loss, slope, bend))


def test_the_published_settings_give_the_published_stages():
    objective, _ = build("genkl", options={"rounds": 2}, backbone="mlp", epochs=20, lr=0.001)
    objective.task = replace(objective.task, pretrained=True)
    seen = [(s.name, s.schedule.epochs, s.schedule.lr) for s in objective.stages()]
    assert seen == [
        *((f"teacher {i}", 30, 0.01) for i in range(1, 6)),
        *((f"round 1, student {i}", 20, 0.001) for i in range(1, 4)),
        ("train", 20, 0.001),
        ("finetune", 25, 5e-7),
    ]
    assert objective.stages()[-1].schedule.optimizer == "adam"


def test_each_round_learns_from_the_mean_softmax_of_the_group_before():
    options = {"teachers": 2, "rounds": 2, "students": 2, "teacher_epochs": 1}
    objective, settings = build("genkl", options=options, epochs=1)
    own, taught_by = {}, {}

    def keep(stage, epoch):
        own[stage.name] = stage.model(objective.task.data.train.inputs).softmax(1).detach()
        taught_by[stage.name] = objective.predictions.clone()

    fit(objective, settings, keep)
    for name, group in [("round 1, student 2", "teacher"), ("train", "round 1, student")]:
        first, second = own[f"{group} 1"], own[f"{group} 2"]
        assert not torch.allclose(first, second)
        torch.testing.assert_close(taught_by[name], (first + second) / 2)


def test_every_student_starts_afresh():
    objective, _ = build("genkl", geometry="clipped", c=0.5)
    objective.model.head.c.fill_(3)
    objective.model.head.normal.data.fill_(7)
    scaling = copy_of(objective.model.standardize)
    objective.stages()[-2].begin()
    assert objective.model.head.c == 0.5 and objective.model.head.normal.abs().max() < 1
    assert same(scaling, copy_of(objective.model.standardize))


@pytest.mark.parametrize("classes", [10, 14, 100])
def test_a_uniform_prediction_is_non_conforming_and_a_confident_one_is_not(classes):
    objective, _ = build("genkl", toy_data([1] * classes))
    objective.predictions[:] = 0.5 * torch.eye(classes) + 0.5 / classes
    objective.predictions[3] = 1 / classes
    assert objective.conforming().tolist() == [row != 3 for row in range(classes)]


def test_a_batch_holds_conforming_then_non_conforming_then_clean_rows():
    labels, clean = torch.tensor([0, 0, 1, 1]), torch.tensor([0, 0, 0, 1])
    data = replace(
        toy_data((2, 2), shape=(6,)),
        train=Split(torch.eye(6)[:4], labels),
        val=Split(torch.eye(6)[4 + clean], clean),
    )
    objective, _ = build("genkl", data, {"label_weight": 0.5, "sigma": 0.1, "alpha": 0.9})
    objective.predictions[:] = torch.tensor([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5], [0.1, 0.9]])
    (batch,) = objective.stages()[-2].batches(0, generator(1))
    x, (first, second, share, clean_labels) = batch.x, batch.y

    # The clean classes have 3 and 1 samples, so given labels weigh 1/4 and 3/4.
    double_hot = torch.tensor([[1.15, 0], [0.25, 0.8], [0, 0], [0, 1.65]])
    assert share >= 0.5
    torch.testing.assert_close(first, double_hot[x[:3].argmax(1)])
    torch.testing.assert_close(share * first + (1 - share) * second, x[:3, :4] @ double_hot)
    assert x[3].tolist() == [0, 0, 1, 0, 0, 0]
    torch.testing.assert_close(x[4:, 4:], clean_labels)


def test_it_learns_classes_whose_labels_are_mostly_wrong():
    data = corrupt(toy_data((40, 40, 40)), 0.7, "asymmetric", "toy", seed=0)
    options = {"teachers": 2, "label_weight": 1 / 14, "conforming_weight": 32}
    objective, settings = build("genkl", data, options, epochs=4, lr=0.1)
    fit(objective, settings)
    assert objective.evaluate(objective.model, "test").metrics["accuracy"] > 90
