import math
import subprocess
import sys
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support.baselines import build, clusters, copy_of, fit, generator, nll, same, toy_data
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from hnnlib.datasets.batches import Batch
from hnnlib.datasets.tail_and_noise import corrupt
from hnnlib.objectives.emlc import StudentStep, corrected_labels, gate_loss

RATE = 0.3


def test_a_corrected_label_on_a_worked_example():
    gate, teacher = torch.tensor([[math.log(3)]]), torch.tensor([[0.2, 0.2, 0.6]]).log()
    corrected = corrected_labels(gate, teacher, torch.tensor([0]))
    assert corrected[0].tolist() == pytest.approx([0.8, 0.05, 0.15])


def test_the_gate_must_reject_the_teachers_top_wrong_class():
    def gate(features, labels):
        return torch.tensor([0.9, 0.6, 0.2]).logit()[labels, None]

    teacher = torch.tensor([[5.0, 1.0, 2.0], [0.0, 0.0, 9.0]])
    loss = gate_loss(gate, None, teacher, torch.tensor([0, 1]))
    # The first label is changed to class 2, and the second stays.
    assert loss.item() == pytest.approx(-(math.log(1 - 0.2) + math.log(0.6)) / 2)


@pytest.mark.slow
def test_the_first_slope_of_a_process_gives_no_warning():
    code = """
import torch
from hnnlib.objectives.emlc import log_softmax_slope
model = torch.nn.Linear(2, 2)
log_softmax_slope(model, model.state_dict(), {"bias": torch.ones(2)}, torch.ones(1, 2))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stderr == ""


def in_double(options=None, shape=(6,), **changes):
    """An objective with a noisy and a clean batch."""
    objective, _ = build("emlc", toy_data(shape=shape), options, **{"backbone": "mlp"} | changes)
    noisy, clean = (clusters([2, 2, 2], shape, seed) for seed in (5, 6))
    noisy = Batch(noisy.inputs.double(), noisy.labels.roll(1))
    return objective.double(), noisy, Batch(clean.inputs.double(), clean.labels)


def teachers_weights(objective):
    return [*objective.teacher.parameters(), *objective.gate.parameters()]


def stepped(objective, noisy):
    """The student's weights after a step on the corrected labels, with the graph of that step."""
    weights = dict(objective.model.named_parameters())
    loss = F.cross_entropy(objective.model(noisy.x), objective.correct(noisy))
    slopes = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
    return {name: w - RATE * g for (name, w), g in zip(weights.items(), slopes, strict=True)}


def loss_after_step(objective, noisy, clean, rows):
    logits = functional_call(objective.model, stepped(objective, noisy), (clean.x[rows],))
    return F.cross_entropy(logits, clean.y[rows])


def take_step(objective, noisy, clean):
    step = StudentStep(copy_of(objective.model), noisy, clean, RATE)
    objective.model.load_state_dict(stepped(objective, noisy), strict=False)
    return step


def gradient(loss, weights):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights)])


@pytest.mark.parametrize(
    ("train_on_clean", "changes"),
    [
        (False, {}),
        (True, {"geometry": "clipped"}),
        (False, {"geometry": "hnn", "backbone": "convnet", "shape": (3, 16, 16)}),
    ],
)
def test_the_meta_gradient_is_that_of_autograd_through_the_step(train_on_clean, changes):
    objective, noisy, clean = in_double({"train_on_clean": train_on_clean}, **changes)
    weights, unseen = teachers_weights(objective), slice(3 if train_on_clean else 0, None)
    expected = gradient(loss_after_step(objective, noisy, clean, unseen), weights)
    (loss,) = objective.meta_losses([take_step(objective, noisy, clean)])
    assert expected.norm() > 1e-3
    torch.testing.assert_close(gradient(loss, weights), expected, rtol=1e-6, atol=1e-9)


def test_the_meta_gradient_matches_finite_differences():
    objective, noisy, clean = in_double({"train_on_clean": False}, geometry="clipped")
    start = parameters_to_vector(teachers_weights(objective)).detach()
    direction = torch.randn(len(start), generator=generator()).double()

    def outcome(offset):
        moved = deepcopy(objective)
        vector_to_parameters(start + offset * direction, teachers_weights(moved))
        return loss_after_step(moved, noisy, clean, slice(None)).item()

    expected = (outcome(1e-7) - outcome(-1e-7)) / 2e-7
    (loss,) = objective.meta_losses([take_step(objective, noisy, clean)])
    slope = gradient(loss, teachers_weights(objective)) @ direction
    assert slope.item() == pytest.approx(expected, rel=1e-5)


def test_earlier_steps_are_discounted_and_keep_their_own_batches():
    objective, noisy, clean = in_double()
    other = Batch(noisy.x.flip(1), noisy.y)
    steps = [take_step(objective, batch, clean) for batch in (noisy, other, noisy)]
    alone = [next(objective.meta_losses([step])).item() for step in steps]
    together = [loss.item() for loss in objective.meta_losses(steps)]
    assert together == pytest.approx([alone[2], 0.7 * alone[1], 0.49 * alone[0]])


@pytest.mark.parametrize("with_gate_loss", [False, True])
def test_the_teacher_takes_one_plain_step_on_the_sum_of_its_losses(with_gate_loss):
    options = {"train_on_clean": False, "gate_loss": with_gate_loss, "teacher_lr": 2.0}
    objective, noisy, clean = in_double(options)
    teacher, weights = objective.teacher, teachers_weights(objective)
    total = loss_after_step(objective, noisy, clean, slice(None))
    total = total + F.cross_entropy(teacher(clean.x), clean.y)
    if with_gate_loss:
        features = teacher.features(clean.x)
        for row, ranked in enumerate(teacher(clean.x).argsort(descending=True)):
            label = clean.y[row] if row % 2 else ranked[ranked != clean.y[row]][0]
            kept = objective.gate(features[row, None], label[None]).sigmoid().squeeze()
            total = total - (kept if row % 2 else 1 - kept).log() / 6
    expected = parameters_to_vector(weights) - 2 * RATE * gradient(total, weights)
    step = take_step(objective, noisy, clean)
    student = copy_of(objective.model)
    objective.teach([step])
    torch.testing.assert_close(parameters_to_vector(weights), expected)
    assert same(student, copy_of(objective.model))


@pytest.mark.parametrize("train_on_clean", [False, True])
def test_the_students_loss(train_on_clean):
    objective, _ = build("emlc", options={"train_on_clean": train_on_clean})
    (stage,) = objective.stages()
    batch = next(stage.batches(0, generator()))
    rows = zip(objective.model(batch.x).tolist(), batch.y.tolist(), strict=True)
    expected = sum(q[j] * nll(row, j) for row, q in rows for j in range(3)) / 8
    if train_on_clean:
        clean = batch.extra["clean"]
        rows = zip(objective.model(clean.x[:4]).tolist(), clean.y.tolist(), strict=False)
        expected += sum(nll(row, label) for row, label in rows) / 4
    assert stage(batch).item() == pytest.approx(expected, rel=1e-5)
    assert not batch.y.requires_grad


def test_every_student_step_reaches_the_teacher_once(monkeypatch):
    objective, settings = build("emlc", options={"lookahead": 2})
    windows = []
    monkeypatch.setattr(objective, "teach", lambda steps: windows.append(len(steps)))
    fit(objective, settings)
    assert windows == [2, 1, 2, 1]


def test_the_best_student_on_validation_is_kept():
    objective, settings = build("emlc", epochs=3)
    scores, evaluate, seen = iter([50, 70, 60]), objective.evaluate, []

    def scripted(model, split):
        result = evaluate(model, split)
        return replace(result, metrics=result.metrics | {"accuracy": next(scores)})

    objective.evaluate = scripted
    fit(objective, settings, lambda stage, _: seen.append(copy_of(stage.model)))
    assert [same(state, copy_of(objective.model)) for state in seen] == [False, True, False]


def test_it_learns_classes_whose_labels_are_mostly_wrong():
    data = corrupt(toy_data((40, 40, 40)), 0.7, "asymmetric", "toy", seed=0)
    accuracy = {}
    for name, options in [("ce", None), ("emlc", {"teacher_lr": 30.0})]:
        objective, settings = build(name, data, options, epochs=6, lr=0.1)
        fit(objective, settings)
        accuracy[name] = objective.evaluate(objective.model, "test").metrics["accuracy"]
    assert accuracy["ce"] < 34 and accuracy["emlc"] > 90
