import pytest
from support.made_up_runs import made_up_run

from hnnbook import training_report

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
