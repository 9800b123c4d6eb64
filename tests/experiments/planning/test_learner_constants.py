import inspect

import pandas as pd
import pytest

import hnnlib
from hnnlib.experiments.executors.jobs import Job
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.plan import Sources, make_plan
from hnnlib.experiments.store.records import packed_records
from hnnlib.optim import CurvatureLearner

SHORT = {"dataset": "tree", "epochs": 1, "train_size": 100, "device": "cpu"}


@pytest.mark.parametrize(
    ("settings", "defaults"),
    [
        ({}, {"every": 10, "lr": 0.25, "guard": "auto", "estimator": "gauss_newton"}),
        ({"economy": True}, {"every": 40, "damping": 0.03}),
        ({"method": "paper"}, {"every": 2, "lr": 1e-3, "guard": None, "scope": "network"}),
        ({"method": "paper", "geometry": "hnn"}, {"lr": 1e-5, "steps": 2}),
    ],
)
def test_an_option_at_its_default_gives_the_default_run(settings, defaults, tmp_path):
    def plan(**options):
        return make_plan(settings | {"learner_options": options, "results_dir": tmp_path})

    assert {plan(**{name: value}).id for name, value in defaults.items()} == {plan().id}
    assert defaults.items() <= plan().settings.learner_options.items()
    assert len({plan(every=steps).id for steps in (2, 10, 20, 40)}) == 4


def test_the_usual_label_column_gives_the_default_run():
    table = {"dataset": pd.DataFrame({"mass": [0.5, 1.5, 2.5, 3.1] * 5, "label": list("aabb") * 5})}
    assert make_plan(table | {"label_column": "label"}).id == make_plan(table).id


@pytest.mark.parametrize("method", ["learned", "paper"])
def test_a_record_holds_the_constants_that_a_learner_has_by_itself(method, tmp_path, monkeypatch):
    run = hnnlib.run(**SHORT, method=method, results_dir=tmp_path)
    signature, own = inspect.signature(CurvatureLearner), {}

    def note(self, *args, **options):
        bound = signature.bind(*args, **options)
        bound.apply_defaults()
        own.update(bound.arguments)
        raise InterruptedError

    monkeypatch.setattr(CurvatureLearner, "__init__", note)
    with pytest.raises(InterruptedError):
        (CurvatureLearner.as_printed if method == "paper" else CurvatureLearner)(*[None] * 4)
    own |= {"lr": 1e-3} if method == "paper" else {}
    recorded = run.settings["learner_options"]
    assert recorded.items() <= own.items()
    objects = {
        "model",
        "criterion",
        "val_batches",
        "optimizer",
        "val_criterion",
        "unpack",
        "curvatures",
    }
    assert own.keys() - recorded.keys() == objects
    assert make_plan(run.settings).id == run.id


@pytest.mark.parametrize("place", ["{}.json", "checkpoints/{}.safetensors"])
def test_a_run_that_release_0_1_stored_keeps_its_id(place, tmp_path):
    settings, released = SHORT | {"method": "paper", "results_dir": tmp_path}, "a18c041ee6847594"
    assert make_plan(settings).id != released
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / place.format(released)).touch()
    plan = make_plan(settings)
    assert plan.id == Job.of(plan).plan(Sources()).id == released


def test_the_published_runs_with_options_keep_their_ids(tmp_path):
    runs = [run for run in packed_records(published_results()) if run.settings["learner_options"]]
    assert len(runs) > 400
    plans = [make_plan(run.settings | {"results_dir": tmp_path}) for run in runs]
    assert [plan.id for plan in plans] == [run.id for run in runs]
