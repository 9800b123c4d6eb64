import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import hnnlib
from hnnbook.training_report import TrainingReport
from hnnlib.errors import HnnlibError

QUICK = {"epochs": 3, "progress": False}


@pytest.fixture(scope="module")
def frame():
    rng, y = np.random.default_rng(0), np.arange(300) % 6
    x = 2 * np.eye(3)[y // 2] + 0.4 * rng.normal(size=(6, 3))[y] + rng.normal(size=(300, 3))
    labels = {"family": [f"<i>{n // 2}" for n in y], "label": [f"<b>{n}" for n in y]}
    split = ["train"] * 240 + ["test"] * 60
    return pd.DataFrame(x, columns=list("abc")).assign(**labels, split=split)


@pytest.fixture(scope="module")
def report(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return TrainingReport(dataset=frame, hierarchy="family", results_dir=folder, **QUICK)


def test_the_control_differs_only_in_curvature_and_the_logits_scale(report):
    model, control = report.run, report.control
    changed = {k: v for k, v in control.settings.items() if v != model.settings[k]}
    assert changed == {"c": 0, "method": "sam", "learner_options": {}, "logit_scale": 1.81}
    assert control.data == model.data == report.twin.data and control.metrics["c"] == 0


def test_the_levels_are_no_features_and_are_scored_as_the_saved_model_predicts(report, frame):
    test = frame[frame.split == "test"]
    predicted = pd.Series(hnnlib.load(report.run.model_path).predict(test[list("abc")]), test.index)
    exact = predicted == test.label
    near = predicted.map(dict(zip(frame.label, frame.family, strict=True))) == test.family
    severity = (2 - near[~exact]).mean()
    row = f"{severity:.2f} | {(~exact).sum()} | {100 * near.mean():.2f} | {100 * exact.mean():.2f}"
    shown = report.hierarchy().text
    assert f"This model | {row}\nFlat control | " in shown
    assert "c | number\nfamily | a level of the classes' tree" in report.data().text


def test_the_saved_page_holds_users_names_as_text(report, tmp_path):
    report.save(tmp_path / "report.html")
    page = BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")
    assert page.b is None and page.i is None and "Always “<b>0”" in page.text
    assert len(page.select("img")) == 8


def test_a_euclidean_model_has_the_ball_of_its_twin_judged(report, frame):
    folder = report.parameters.results_dir
    given = {"dataset": frame, "hierarchy": "family", "results_dir": folder} | QUICK
    flat = TrainingReport(**given, geometry="euclidean", diagnostics=(), save_model=False)
    assert (flat.twin.id, flat.control.id) == (report.run.id, report.control.id)
    alone = TrainingReport(**given, control=False)
    assert alone.twin and "not known whether the ball helped" in alone.verdicts().text


@pytest.mark.parametrize(
    "given, message",
    [
        ({"hierarchy": {"<b>0": "x"}}, "lacks classes of the data"),
        ({"hierarchy": "a"}, "has two parents"),
        ({"hierarchy": "family", "columns": "a,Family"}, "in both hierarchy and columns"),
        ({"hierarchy": "label"}, "only the label column"),
        ({"hierarchy": "family", "dataset": "digits"}, "'digits' is not a table"),
        ({"hierarchy": "family", "objective": "protonet"}, "needs fixed classes"),
    ],
)
def test_a_bad_tree_is_refused_before_training(frame, tmp_path, given, message):
    with pytest.raises(HnnlibError, match=message):
        TrainingReport(**{"dataset": frame, "results_dir": tmp_path / "runs"} | given)
    assert not (tmp_path / "runs").exists()


def test_a_disk_with_no_room_for_the_rivals_leaves_the_models_own_report(frame, tmp_path):
    folder = tmp_path / "runs"
    report = TrainingReport(dataset=frame.drop(columns="family"), results_dir=folder, **QUICK)
    folder.rename(tmp_path / "moved")
    folder.touch()
    text = report.verdicts().text
    assert report.control is report.twin is None and f"left out. Cannot write to {folder}" in text
    assert f"{report.run.metrics['accuracy']:.1f}" in text and "switched off" not in text
