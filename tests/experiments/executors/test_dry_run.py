from collections import Counter

import pytest
import torch
from support.small_runs import small

import hnnlib
from hnnlib.backbones.classifier import Classifier
from hnnlib.errors import SettingsError
from hnnlib.experiments.executors import timing
from hnnlib.experiments.training.loop import StageTrainer
from hnnlib.measure.loss_probe import LossProbe
from hnnlib.optim import hypergradients

EPISODES = {"dataset": "digits", "objective": "protonet", "ways": 3, "queries": 2, "batch_size": 2}


@pytest.fixture
def charge(monkeypatch):
    """Stops the clock, and then lets it move only for calls of the given function."""
    spent = Counter()
    monkeypatch.setattr(timing, "_clock", lambda device: spent["seconds"])

    def install(owner, name, price=lambda *args: 1):
        original = getattr(owner, name)

        def charged(*args, **kwargs):
            spent["seconds"] += price(*args) / 1024
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, charged)
        return spent

    return install


def estimated_and_spent(settings, spent):
    estimate = hnnlib.dry_run([settings]).seconds
    spent.clear()
    hnnlib.run(**settings)
    assert spent["seconds"] > 0
    return estimate, spent["seconds"]


@pytest.mark.parametrize(
    "changes",
    [
        {"epochs": 5},
        {"max_epoch_steps": 2},
        {"objective": "gcl"},
        {"objective": "emlc"},
        {"objective": "genkl", "objective_options": {"teachers": 2}},
        EPISODES | {"epoch_episodes": 6, "test_episodes": 4},
    ],
    ids=["epochs", "short epochs", "gcl", "emlc", "genkl", "episodes"],
)
def test_every_step_of_every_stage_is_counted(tmp_path, charge, changes):
    estimate, spent = estimated_and_spent(small(tmp_path, **changes), charge(StageTrainer, "step"))
    assert estimate == pytest.approx(spent)


def test_updates_of_the_curvature_are_counted_at_their_own_rate(tmp_path, charge):
    settings = small(tmp_path, geometry="clipped", method="paper", learner_options={"every": 3})
    estimate, spent = estimated_and_spent(settings, charge(hypergradients, "estimate"))
    assert estimate == pytest.approx(spent)


@pytest.mark.parametrize(
    "changes", [{}, EPISODES | {"epoch_episodes": 2, "test_episodes": 30}], ids=["ce", "episodes"]
)
def test_evaluation_is_counted_by_its_samples(tmp_path, charge, changes):
    def samples(model, x):
        is_evaluation = not model.training and x.ndim == 4 and not torch.is_grad_enabled()
        return len(x) * (is_evaluation and len(x) != timing.FINAL_SAMPLES)  # not train_accuracy's

    settings = small(tmp_path, **{"dataset": "digits", "max_epoch_steps": 1, "epochs": 9} | changes)
    estimate, spent = estimated_and_spent(settings, charge(Classifier, "features", samples))
    assert estimate == pytest.approx(spent)


@pytest.mark.parametrize(
    "name", ["sharpness", "profile", "surface", "test_loss", "gradients", "attacks", "ood_noise"]
)
def test_a_diagnostics_passes_are_counted(tmp_path, charge, name):
    settings = small(tmp_path, dataset="digits", epochs=9, max_epoch_steps=1, recompute=True)
    spent = charge(Classifier, "features", lambda model, x: len(x))
    bare, whole = (estimated_and_spent(settings | {"diagnostics": d}, spent) for d in ([], [name]))
    assert whole[0] - bare[0] == pytest.approx(whole[1] - bare[1], rel=0.2)


@pytest.mark.parametrize("name", ["spectrum", "trace", "density"])
def test_a_diagnostics_hessian_products_are_counted(tmp_path, charge, name):
    settings = small(tmp_path, dataset="digits", train_size=100, diagnostics=[name])
    spent = charge(LossProbe, "hessian_product", lambda probe, v: v.numel() / probe.size)
    estimate, spent = estimated_and_spent(settings, spent)
    assert 1 / 1.5 < estimate / spent < 1.5


def test_runs_are_listed_and_nothing_is_written(tmp_path, monkeypatch):
    shared = small(tmp_path)
    done = hnnlib.run(**shared)
    files, state, timed = sorted(tmp_path.rglob("*")), torch.get_rng_state(), []
    monkeypatch.setattr(
        "hnnlib.experiments.executors.dry_run.estimate_seconds",
        lambda plan: timed.append(timing.estimate_seconds(plan)) or 100.0,
    )
    runs = [{}, {"seed": 1}, {"seed": 1, "rho": 0.3}, {"seed": 2}, {"dataset": "imagenet"}]
    report = hnnlib.dry_run(iter(runs), workers=2, **shared)
    statuses = ["recorded", "to train", "repeat", "to train", "blocked"]
    assert [entry.status for entry in report.entries] == statuses
    assert report.entries[0].id == done.id
    assert (len(timed), report.seconds) == (1, 200)
    assert sorted(tmp_path.rglob("*")) == files
    assert torch.equal(torch.get_rng_state(), state)
    text = str(report)
    assert "epochs=2" in text.splitlines()[0]
    assert text.splitlines()[2].split()[:3] == ["1", done.id, "recorded"]
    assert "imagenet/train/<class>/<image>" in text
    assert "1 recorded, 2 to train, 1 repeated, 1 blocked. Training takes about 3.3 min" in text


def test_a_record_that_lacks_a_repeats_diagnostic_is_to_train(tmp_path):
    hnnlib.run(**small(tmp_path))
    report = hnnlib.dry_run([{}, {"diagnostics": ["trace"]}], estimate=False, **small(tmp_path))
    assert [(e.status, e.seconds) for e in report.entries] == [("to train", None), ("repeat", None)]
    assert str(report).endswith("1 repeated.")


def test_a_run_that_cannot_take_steps_is_blocked(tmp_path):
    (entry,) = hnnlib.dry_run([small(tmp_path, train_size=10**6)]).entries
    assert entry.status == "blocked"
    assert "train_size=1000000" in entry.problem


def test_a_faulty_setting_names_its_run():
    with pytest.raises(SettingsError, match=r"Run 2 .* Did you mean 'epochs'"):
        hnnlib.dry_run([{}, {"epoch": 1}])
