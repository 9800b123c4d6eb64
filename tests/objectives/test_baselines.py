"""Every baseline, through `hnnlib.run`, with the other settings and the diagnostics."""

import math
from functools import partial

import pytest
from support.baselines import copy_of
from support.small_runs import pictures, small, write_folder

import hnnlib
from hnnlib.errors import SettingsError
from hnnlib.experiments import diagnostics
from hnnlib.experiments.diagnostics import weights
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training import loop
from hnnlib.measure import hessian

BASELINES = {
    **{name: {"imbalance": 4} for name in ("drw", "ldam", "gcl", "glmc")},
    "emlc": {"noise": 0.2, "objective_options": {"gate_loss": True, "train_on_clean": True}},
    "genkl": {"noise": 0.2, "objective_options": {"teachers": 1, "teacher_epochs": 1}},
}
#: So much damping that an untrained head's Hessian, which is indefinite, stops no update of c.
LEARNER = {"every": 1, "damping": 1e3}
ARMS = [
    *(("euclidean", method) for method in ("sgd", "sam")),
    *((geometry, "learned") for geometry in ("hnn", "clipped")),
    ("hnn", "sgd"),
    ("clipped", "sam"),
    ("clipped", "paper"),
    ("hnn", "joint"),
]


def baseline(folder, name, **changes):
    return small(folder, objective=name, epochs=1, **BASELINES[name]) | changes


@pytest.fixture
def moved(monkeypatch):
    """For each stage, the weights and buffers of its model that a training step changed."""
    step, names = loop.StageTrainer.step, {}

    def watch(trainer, *arguments):
        before = copy_of(trainer.stage.model)
        loss = step(trainer, *arguments)
        after = trainer.stage.model.state_dict()
        changed = {name for name, value in before.items() if not value.equal(after[name])}
        names.setdefault(trainer.stage.name, set()).update(changed)
        return loss

    monkeypatch.setattr(loop.StageTrainer, "step", watch)
    return names


@pytest.mark.parametrize(("geometry", "method"), ARMS)
@pytest.mark.parametrize("name", BASELINES)
def test_every_stage_takes_real_steps(tmp_path, moved, name, geometry, method):
    arm = {"geometry": geometry, "method": method, "learner_options": LEARNER}
    # With no weight decay, only a gradient can move a weight.
    run = hnnlib.run(**baseline(tmp_path, name, weight_decay=0.0, **arm))
    assert run.status == "completed" and not run.details["counts"].get("skipped_steps")
    assert all(moved.values()) and set(moved) == set(run.curves["stage"])
    assert "backbone.1.weight" in moved["train"]
    assert moved["train"] & {"head.weight", "head.normal"}
    assert ("head.c" in moved["train"]) == (method in ("learned", "paper", "joint"))


@pytest.mark.parametrize("name", BASELINES)
def test_batch_norm_a_projection_and_several_balls(tmp_path, moved, name):
    head = {"geometry": "clipped", "dim": 8, "balls": 2, "rescale_gradient": True}
    learner = {"method": "learned", "learner_options": LEARNER}
    run = hnnlib.run(**baseline(tmp_path, name, backbone="convnet", **head, **learner))
    assert run.status == "completed"
    assert {"head.c", "head.projection.weight", "backbone.0.weight"} <= moved["train"]


@pytest.mark.parametrize("name", BASELINES)
def test_every_diagnostic_measures_every_baseline(tmp_path, monkeypatch, name):
    for constant in ("GRID_POINTS", "EIGENVALUES", "TRACE_PROBES"):
        monkeypatch.setattr(weights, constant, 3)
    monkeypatch.setattr(hessian, "spectral_density", partial(hessian.spectral_density, steps=3))
    unknown = write_folder(tmp_path / "unknown", *pictures(count=6))
    asked = [key + str(unknown) * key.endswith(":") for key in diagnostics.DIAGNOSTICS]
    settings = baseline(tmp_path, name, geometry="clipped", backbone="none", dim=2)
    run = hnnlib.run(**settings, diagnostics=asked)
    assert [key for key in asked if "error" in run.diagnostics[key]] == []
    assert run.diagnostics["spectrum"]["eigenvalues"][0] > 0
    assert math.isfinite(run.diagnostics["trace"]["trace"])
    assert run.diagnostics["embedding"]["kind"] == "exact"
    assert run.diagnostics["attacks"]["clean"] == pytest.approx(run.metrics["accuracy"], rel=1e-5)
    assert run.diagnostics["gradients"]["epochs"]["stage"] == run.curves["stage"]
    assert len(run.diagnostics["test_loss"]["loss"]) == len(run.curves["stage"])


@pytest.mark.parametrize(
    ("name", "option", "published"),
    [("glmc", "reweight", 1.2), ("emlc", "teacher_lr", 1.0), ("genkl", "conforming_weight", 32.0)],
)
def test_a_head_alone_has_its_own_defaults_which_a_given_value_beats(name, option, published):
    def resolved(backbone, **options):
        given = {"objective": name, "backbone": backbone, "objective_options": options}
        settings = make_plan(given).settings
        assert make_plan(settings.model_dump()).settings == settings
        return settings.objective_options

    assert resolved("mlp") == resolved("mlp", **{option: published}) == {}
    assert resolved("none")[option] != published
    assert resolved("none", **{option: published}) == resolved("none") | {option: published}


@pytest.mark.parametrize(
    ("options", "message"), [({"margn": 0.1}, "margin"), ({"defer": 1.5}, "defer")]
)
def test_a_bad_option_is_named(tmp_path, options, message):
    with pytest.raises(SettingsError, match=message):
        hnnlib.run(**baseline(tmp_path, "ldam", objective_options=options))
