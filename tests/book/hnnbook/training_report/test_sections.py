import math

import pytest
from support.made_up_runs import made_up_run

from hnnbook import training_report
from hnnbook.training_report import classes, epochs
from hnnlib.experiments.planning.settings import Settings

SECTIONS = [
    training_report.summary,
    training_report.per_class,
    training_report.hyperbolicity,
    training_report.embedding,
    training_report.saved_model,
]


def flat(accuracy, **options):
    return made_up_run(accuracy, geometry="euclidean", **options)


@pytest.mark.parametrize(
    "hyperbolic, euclidean, samples, verdict",
    [
        (90, 80, 1000, "Hyperbolic beat Euclidean"),
        (80, 90, 1000, "Euclidean beat hyperbolic"),
        (90, 80, 20, "no clear difference"),
        (100, 100, 20, "no clear difference"),
        (None, 80, 1000, "no comparison"),
        (80, None, 1000, "no comparison"),
    ],
)
def test_the_verdict_follows_the_margin(hyperbolic, euclidean, samples, verdict):
    runs = made_up_run(hyperbolic, test=samples), flat(euclidean, test=samples)
    assert verdict in training_report.comparison(*runs).text
    assert training_report.comparison(*runs) == training_report.comparison(*runs[::-1])


def test_episodes_bring_their_own_margin():
    def results(accuracy, margin):
        return {"results": {"accuracy": accuracy, "accuracy_ci95": margin, "nll": 1, "c": 0}}

    curved, twin = made_up_run(fields=results(60, 0.3)), flat(0, fields=results(59, 0.4))
    assert "+0.50 to +1.50 on 1,000 test episodes" in training_report.comparison(curved, twin).text
    assert "no class has a score" in training_report.per_class(curved).text


def test_a_diverged_run_is_never_shown_as_a_result(tmp_path):
    run, origin = training_report.obtain({"lr": 1e30, "epochs": 1, "results_dir": tmp_path})
    assert f"It diverged. At step {run.divergence.step}" in origin.text
    for section in [training_report.curves, *SECTIONS]:
        assert "diverged" in section(run).text and "%" not in section(run).text


def test_hundreds_of_classes_are_all_listed_but_not_all_drawn():
    names = [f"${n}^$ <b>" for n in range(300)]
    points = {"points": [[0.1, 0.2]] * 300, "labels": list(range(300))}
    fields = {
        "details": {"per_class_accuracy": [None, *(n / 3 for n in range(1, 300))]},
        "diagnostics": {"embedding": points | {"kind": "exact", "description": ""}},
    }
    run = made_up_run(classes=names, fields=fields)
    shown = training_report.per_class(run)
    assert "from 0.3% to 99.7%. First the 15 weakest, then all 299." in shown.text
    assert shown.markup.count("&lt;b&gt;") == 300
    assert "Of 300 classes, the 10 commonest" in training_report.embedding(run).text


def test_a_missing_or_failed_measurement_is_explained():
    run = made_up_run(fields={"diagnostics": {"hyperbolicity": {"error": "too few points"}}})
    assert "too few points" in training_report.hyperbolicity(run).text
    assert "not measured" in training_report.embedding(run).text


@pytest.mark.parametrize("geometry, other", [("hnn", "euclidean"), ("euclidean", "clipped")])
def test_the_twin_differs_only_in_geometry(geometry, other):
    twin = training_report.Parameters(geometry=geometry, seed=3, lr=0.2).twin_settings()
    assert (twin["geometry"], twin["seed"], twin["lr"]) == (other, 3, 0.2)


def test_a_name_that_a_figure_cannot_show_is_given_in_its_caption():
    names = ["鳥", "robin", *(f"the long name of {n} of two like classes" for n in ("one", "two"))]
    fields = {"details": {"per_class_accuracy": [50.0] * 4}}
    assert training_report.per_class(made_up_run(classes=names, fields=fields)).text.startswith(
        "Figure: Test accuracy by class, 50.0% in each. "
        f"No. 1 is “鳥”. No. 3 is “{names[2]}”. No. 4 is “{names[3]}”.\n"
    )


def test_only_the_settings_that_were_given_reach_run():
    def chosen(**given):
        settings = training_report.Parameters(
            **dict(training_report.Parameters(**given))
        ).settings()
        return {name: settings[name] for name in settings.keys() & Settings.model_fields.keys()}

    assert chosen() == {}
    assert chosen(shift_scale=0.1, lr="0.5") == {"shift_scale": 0.1, "lr": 0.5}


@pytest.mark.parametrize(
    "gaussian, shuffled, reading",
    [(0.3, 0.3, "no evidence of a hierarchy"), (0.3, 0.21, "not clearly below both")],
)
def test_delta_is_read_beside_its_controls(gaussian, shuffled, reading):
    def delta(mean):
        return {"mean": mean, "std": 0.01, "draws": [mean] * 2, "subset": {"samples": 50}}

    found = {"hyperbolicity": delta(0.2), "hyperbolicity_gaussian": delta(gaussian)}
    alone = training_report.hyperbolicity(made_up_run(fields={"diagnostics": found}))
    assert "Alone it says nothing" in alone.text
    found["hyperbolicity_shuffled"] = delta(shuffled)
    shown = training_report.hyperbolicity(made_up_run(fields={"diagnostics": found})).text
    assert reading in shown and f"each column shuffled | {shuffled:.3f}" in shown


def test_the_curve_gives_no_second_value_of_sharpness(monkeypatch):
    drawn = []
    monkeypatch.setattr(epochs, "figure", lambda *panels, **_: drawn.extend(panels))
    training_report.curves(made_up_run())
    assert drawn[-1].lines[0].get_ydata() == pytest.approx([1 / 3, math.nan, 1], nan_ok=True)


@pytest.mark.parametrize("radius, windows", [(0.01, [1.04, 0.0104]), (0.7, [1.04])])
def test_a_flat_models_disk_is_shown_whole_and_then_magnified(monkeypatch, radius, windows):
    drawn = []
    monkeypatch.setattr(classes, "figure", lambda *panels, **_: drawn.extend(panels))
    found = {"points": [[radius, 0], [0, -radius]], "labels": [0, 1], "kind": "exact"}
    fields = {"diagnostics": {"embedding": found | {"description": ""}}}
    training_report.embedding(made_up_run(fields=fields))
    assert [axes.get_xlim()[1] for axes in drawn[:-1]] == pytest.approx(windows)
    assert drawn[0].patches[0].radius == 1
    assert ("magnified 100 times" in drawn[1].get_title()) == (radius == 0.01)


def test_a_model_that_could_not_be_written_is_not_called_saved():
    fields = {"model_bytes": b"weights", "write_errors": ("The disk is full.",)}
    shown = training_report.saved_model(made_up_run(fields=fields)).text
    assert "could not be saved" in shown and "The disk is full." in shown


def test_the_books_page_does_not_contradict_its_own_save_model(monkeypatch):
    assert "save_model is False" in training_report.saved_model(made_up_run()).text
    monkeypatch.setenv("HNNLIB_BOOK_RECORDS", "records")
    shown = training_report.saved_model(made_up_run()).text
    assert "save_model" not in shown and "hnnlib.load(run.model_path)" in shown
