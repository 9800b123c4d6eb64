import statistics

import pytest
import torch
import torch.nn.functional as F

import hnnlib
from hnnlib.errors import DataError, SettingsError
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.views import load_data
from hnnlib.optim import bilevel

CPU = torch.device("cpu")
SMALL = {
    "dataset": "digits",
    "objective": "protonet",
    "backbone": "none",
    "dim": 8,
    "ways": 3,
    "queries": 4,
    "epochs": 1,
    "epoch_episodes": 8,
    "test_episodes": 20,
    "device": "cpu",
}
# Damped enough that no solve meets negative curvature, which would leave c as it was.
EAGER = {"every": 1, "damping": 100.0}


def objective(**settings):
    plan = make_plan(SMALL | settings)
    return make_objective(plan.settings, load_data(plan, CPU)[0], CPU)


def among(x, split):
    return bool((x.reshape(-1, 1, 64) == split.inputs.flatten(1)).all(-1).any(1).all())


@pytest.mark.parametrize("name", ["protonet", "maml"])
@pytest.mark.parametrize(
    ("geometry", "method"),
    [
        ("euclidean", "sam"),
        ("hnn", "sgd"),
        ("hnn", "paper"),
        ("clipped", "learned"),
        ("clipped", "joint"),
    ],
)
def test_every_geometry_and_method_trains(tmp_path, name, geometry, method):
    options = {"objective": name, "geometry": geometry, "method": method, "c": 0.05, "shots": 2}
    run = hnnlib.run(**SMALL | options, learner_options=EAGER, results_dir=tmp_path)
    assert run.details["steps"] == 2
    assert run.metrics["accuracy"] - run.metrics["accuracy_ci95"] > 100 / 3
    start = 0 if geometry == "euclidean" else 0.05
    assert (run.metrics["c"] == torch.tensor(start).item()) == (method in ("sgd", "sam"))


@pytest.mark.parametrize(
    "options",
    [
        {"balls": 2, "objective": "maml"},
        {"backbone": "mlp", "dim": None, "objective_options": {"temperature": 1}},
    ],
    ids=["product of balls", "head with no weights"],
)
def test_the_curvature_is_learned_by_unusual_heads(tmp_path, options):
    run = hnnlib.run(**SMALL | options, c=0.05, learner_options=EAGER, results_dir=tmp_path)
    assert run.metrics["c"] != pytest.approx(0.05)


def test_training_fits_the_training_classes(tmp_path):
    options = {"method": "sgd", "epoch_episodes": 200, "results_dir": tmp_path}
    idle, trained = (hnnlib.run(**SMALL | options, lr=lr).metrics for lr in (1e-9, 0.1))
    assert trained["train_accuracy"] > idle["train_accuracy"] + 10


@pytest.mark.parametrize("name", ["protonet", "maml"])
def test_five_shots_beat_one(name):
    one, five = (objective(objective=name, shots=shots, test_episodes=100) for shots in (1, 5))
    one, five = (made.evaluate(made.model, "test").metrics for made in (one, five))
    assert five["accuracy"] - five["accuracy_ci95"] > one["accuracy"] + one["accuracy_ci95"]


def test_the_learner_validates_on_episodes_of_the_validation_classes(tmp_path, monkeypatch):
    seen, loss = [], bilevel.Problem.loss

    def watched(problem, criterion, x, y, training):
        seen.extend([x] * (training is False))
        return loss(problem, criterion, x, y, training)

    monkeypatch.setattr(bilevel.Problem, "loss", watched)
    hnnlib.run(**SMALL, learner_options=EAGER, results_dir=tmp_path)
    validation = objective().task.data.val
    assert seen
    assert all(x.shape[1:3] == (3, 5) and among(x, validation) for x in seen)


def test_evaluation_is_the_mean_and_interval_over_whole_episodes():
    made = objective(backbone="convnet", shots=2)
    model, accuracies, losses = made.model.eval(), [], []
    y = torch.arange(3).repeat_interleave(4)
    for indices in made.evaluation_episodes("test"):
        logits = model(made.task.data.test.inputs[indices]).detach()
        accuracies.append(100 * (logits.argmax(1) == y).sum().item() / 12)
        losses.append(F.cross_entropy(logits, y).item())
    expected = {
        "accuracy": statistics.mean(accuracies),
        "accuracy_ci95": 1.96 * statistics.stdev(accuracies) / 20**0.5,
        "nll": statistics.mean(losses),
    }
    assert made.evaluate(model.train(), "test").metrics == pytest.approx(expected, rel=1e-4)
    assert model.training


def test_each_kind_of_batch_comes_from_its_own_classes():
    made = objective()
    data = made.task.data

    batch = next(made.stages()[0].batches(0, torch.Generator()))
    assert batch.x.shape == (4, 3, 5, 1, 8, 8)
    assert among(batch.x, data.train)
    assert among(made.diagnostic_batches(20)[0][0], data.train)
    assert among(made.validation_batches()[7][0], data.val)
    assert not among(made.validation_batches()[7][0], data.train)


def test_seeds_change_training_but_not_the_test_episodes():
    first, second = objective(seed=0), objective(seed=1)
    assert torch.equal(first.evaluation_episodes("test"), second.evaluation_episodes("test"))
    assert not torch.equal(first.validation_batches()[0][0], second.validation_batches()[0][0])


def test_ranks_share_out_a_steps_episodes(monkeypatch):
    source = objective().sources["train"]
    whole = source.draw(torch.Generator())
    monkeypatch.setattr("hnnlib._utils.distributed.world_size", lambda: 2)
    monkeypatch.setattr("hnnlib._utils.distributed.rank", lambda: 1)
    assert torch.equal(source.draw(torch.Generator()), whole[1::2])


def test_unfit_data_and_settings_are_refused():
    with pytest.raises(DataError, match=r"ways=5 .* has 3 of the 10 classes"):
        objective(ways=5)
    with pytest.raises(DataError, match="Lower queries or shots"):
        objective(queries=200)
    with pytest.raises(SettingsError, match="rescale_gradient"):
        objective(rescale_gradient=True)
    with pytest.raises(SettingsError, match=r"never sees.* objective='protonet' or 'maml'"):
        make_plan({"dataset": "fc100"})
