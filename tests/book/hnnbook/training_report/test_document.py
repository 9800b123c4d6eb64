import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import hnnlib
from hnnbook.training_report import TrainingReport, epochs
from hnnlib.datasets import user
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
    assert len(page.select("img")) in (8, 10)  # a nearly flat model also gets two whole disks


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


def test_the_curves_have_a_line_for_each_run(report, monkeypatch):
    drawn = []
    monkeypatch.setattr(epochs, "figure", lambda *panels, **_: drawn.extend(panels))
    report.curves()
    runs = {"This model": report.run, "Flat control": report.control}
    runs["Euclidean + SAM"] = report.twin
    lines = {line.get_label(): list(line.get_ydata()) for line in drawn[0].lines}
    assert lines == {name: run.curves["train_loss"] for name, run in runs.items()}


@pytest.mark.parametrize("geometry", ["clipped", "euclidean"])
def test_it_says_first_how_many_models_it_trains(frame, tmp_path, capsys, geometry):
    given = {"dataset": frame.drop(columns="family"), "results_dir": tmp_path, "epochs": 1}
    given |= {"diagnostics": (), "geometry": geometry}
    # The second report finds the model's record, and the third finds all three.
    for said, records in [("3 models, in about", 1), ("2 models, in about", 3), ("no model", 3)]:
        report = TrainingReport(**given)
        if records == 3:
            report.verdicts()
        assert capsys.readouterr().err.startswith(f"This report trains {said}")
        assert len(list(tmp_path.glob("*.json"))) == records


def test_a_table_is_read_once_for_all_the_runs(frame, tmp_path, monkeypatch):
    reads, load = [], user.load_path
    monkeypatch.setattr(user, "load_path", lambda *a, **k: reads.append(a) or load(*a, **k))
    given = {"dataset": frame.drop(columns="family"), "results_dir": tmp_path, "diagnostics": ()}
    assert "Flat control" in TrainingReport(**given | QUICK).verdicts().text and len(reads) == 1


def test_the_levels_are_read_with_the_tables_own_options(frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        frame.assign(family="one").to_excel(book, sheet_name="old", index=False)
        frame.to_excel(book, sheet_name="new", index=False)
    given = {"dataset": tmp_path / "book.xlsx", "results_dir": tmp_path / "runs", "diagnostics": ()}
    report = TrainingReport(**given | QUICK, sheet="new", hierarchy="family")
    assert {lineage[0] for lineage in report.tree.lineages} == set(frame.family)
