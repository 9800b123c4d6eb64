"""What the evidence chapters conclude from given accuracies."""

import pytest
from support.made_up_runs import made_up_run

from hnnbook.chapters import Chapter, Results, speed, sweep
from hnnbook.evidence import contrasts
from hnnbook.report import to_frame
from hnnbook.studies import long_tail_study, noisy_labels_study
from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.controls import compared
from hnnbook.studies.experiment import Experiment
from hnnlib.errors import RecordError, SettingsError
from hnnlib.experiments.planning.validation import validate


def results_of(*arms, test=200):
    """Each arm is its name, its accuracy for each seed, its validation accuracy and settings."""
    runs, names = [], []
    for name, accuracies, val_accuracy, settings in arms:
        for seed, accuracy in enumerate(accuracies):
            run = made_up_run(accuracy, seed=seed, test=test, **settings)
            if run.results:
                run.results["val_accuracy"] = val_accuracy
            runs.append(run), names.append(name)
    return Results(runs, to_frame(runs).assign(task="Birds", variant=names))


SWEEP = results_of(
    ("small", [70, 72, 74], 90, {"method": "sam", "c": 0.01}),
    ("large", [71, 73, 75], 60, {"method": "sam", "c": 1.0}),
    ("unstable", [99, 99, None], 99, {"method": "sam", "c": 5.0}),
    ("from small", [70.0, 72.1, 73.9], 0, {"method": "learned", "c": 1e-4}),
    ("from large", [71.0, 72.0, 75.1], 0, {"method": "learned", "c": 1.0}),
    ("flat", [80, 82, 84], 95, {"method": "sam", "geometry": "euclidean", "c": None}),
)


def test_the_bar_is_the_best_whole_hyperbolic_arm():
    means = {start: gap.mean for (_, start), gap in sweep.shortfalls(SWEEP).items()}
    assert means == pytest.approx({1e-4: -1.0, 1.0: -0.3})
    assert sweep.verdict(SWEEP).text.startswith("In 1 of 2 comparisons")
    assert "Never moving c did so in 1." in sweep.verdict(SWEEP).text
    assert "short on: Birds, from 0.0001 (-1.00 ± 0.25)." in sweep.verdict(SWEEP).text
    assert "clearly better in 0 and clearly worse in 1" in sweep.verdict(SWEEP).text


@pytest.mark.parametrize(
    ("fixed", "learned", "test", "reason"),
    [
        ([100, 100], [100, 99.6], 1000, "Every arm is at the ceiling"),
        ([50, 50], [50, 50], 1000, "Every run scored 50%"),
        ([91.7, 94.4], [94.4, 94.4], 36, "With 36 test samples, each is worth 2.8 points"),
    ],
)
def test_a_task_that_cannot_show_a_shortfall_is_not_counted(fixed, learned, test, reason):
    arms = ("fixed", fixed, 0, {"method": "sam"}), ("learned", learned, 0, {"method": "learned"})
    results = results_of(*arms, test=test)
    for shown in (sweep.verdict(results), contrasts.as_good(results, "fixed")):
        assert (
            shown.text.startswith(f"No verdict on Birds. {reason}") and "1 of 1" not in shown.text
        )


def test_the_summary_sets_the_choice_of_validation_beside_the_best():
    row = "Birds | 73.00 ± 4.97 (1) | -1.00 ± 0.25 | -0.30 ± 1.51 | 72.00 ± 4.97 (0.01) | 82.00"
    assert "Birds | — | +0.00 ± 0.00" in sweep.summary(SWEEP).text
    assert row in sweep.summary(SWEEP).text


def test_an_arm_that_lost_a_run_has_no_mean_and_is_never_as_good():
    text = contrasts.contrasts(SWEEP, "large").text
    assert "unstable | 1 of 3 diverged | —" in text
    assert (
        "- Better: flat.\n- Worse: small; from small.\n- No clear difference: from large." in text
    )
    short = contrasts.falls_short(SWEEP, "large")
    assert [name for name in short if not short[name]["Birds"]] == ["from large", "flat"]


def test_other_data_takes_the_published_datas_place():
    settings = {"backbone": "convnet", "noise": "human", "objective": "emlc"}
    own = [
        Task(name, settings | {"dataset": name}, rates={"hnn": 3}, shown=("objective",))
        for name in "ab"
    ]
    experiment = Experiment(compared, cpu=own, paper=())
    assert Chapter().tasks(experiment) == own
    (moved,) = Chapter(dataset="~/birds, 2024").tasks(experiment)
    assert (moved.labels, moved.rates) == (("birds, 2024", "EMLC"), {})
    assert moved.settings == {"dataset": "~/birds, 2024", "noise": 0.4, "objective": "emlc"}


def test_the_paper_profile_keeps_its_network_on_other_data():
    task = Chapter(profile="paper", dataset="~/birds").other_task
    assert task.name == "birds, resnet18"
    assert task.has(dataset="~/birds", backbone="resnet18", epochs=200, rho=0.005)


def test_the_papers_task_leaves_the_arms_to_the_study():
    task = Chapter(profile="paper").other_task
    assert not {"geometry", "method"} & set(task.settings)


def test_other_data_gets_the_noise_and_the_tail_that_the_papers_sets_come_with():
    chapter = Chapter(profile="paper", dataset="digits")
    assert [t.settings["noise"] for t in chapter.tasks(noisy_labels_study.TABLE_7)] == [0.4] * 2
    assert chapter.tasks(long_tail_study.TABLE_4)[-1].has(dataset="digits", imbalance=256)


def test_settings_may_not_undo_what_a_chapter_varies():
    arms = [Arm(Task("Birds", {}), f"at {c}", {"c": c, "lr": c}) for c in (1, 2)]
    with pytest.raises(SettingsError, match="holds c, lr, which this chapter varies"):
        Chapter(settings={"c": 3, "epochs": 1, "lr": 1}).results(arms)


def test_options_are_added_to_an_arms_own(tmp_path):
    chapter = Chapter(
        profile="quick", seeds=0, settings={"learner_options": {"lr": 0.01}}, results_dir=tmp_path
    )
    (run,) = chapter.results(
        [Arm(Task("Birds", {}), "often", {"learner_options": {"every": 3}})]
    ).runs
    assert run.settings["learner_options"] == {"every": 3, "lr": 0.01}


def test_only_must_match_a_task():
    with pytest.raises(SettingsError, match=r"only='200' matches no task.*: Birds\."):
        validate(Chapter, {"only": 200}).results([Arm(Task("Birds", {}), "CE", {})])
    with pytest.raises(SettingsError, match="not a regular expression"):
        validate(Chapter, {"only": "birds ("})


@pytest.mark.parametrize("seeds", ["[]", "[1, 1]", "many"])
def test_bad_seeds_are_refused(seeds):
    with pytest.raises(SettingsError, match="seeds="):
        validate(Chapter, {"seeds": seeds})


def test_a_ratio_is_judged_in_its_own_direction(tmp_path):
    seconds = {"sgd": 1.0, "sam": 2.0, "learned": 2.04, "economy": 1.3}
    network = {"backbone": "convnet", "seconds": seconds, "peak_bytes": {"sam": 4, "learned": 5}}
    ratios = speed.ratios("learner", {"networks": [network]})
    ratios += speed.ratios("epoch", {"seconds": {"bare": 8, "loop": 10}})
    assert [(r.value, r.met) for r in ratios] == [
        (1.02, True),
        (1.25, False),
        (1.3, False),
        (0.8, False),
    ]
    with pytest.raises(RecordError, match="python -m benchmarks mlr"):
        speed.read_benchmark("mlr", tmp_path)
