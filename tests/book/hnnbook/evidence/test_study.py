"""A study as a reader sees it and changes it."""

import pytest
from scipy import stats

from hnnbook.chapters import Chapter, causes, classification, sweep
from hnnbook.evidence.study import Study
from hnnbook.studies.arms import Task
from hnnlib.errors import SettingsError
from hnnlib.experiments.folders import published_results

TASK = Task("Digits", {"dataset": "digits", "epochs": 1, "train_size": 100})
SMALL = Study(
    {"arms": lambda _: [TASK.arm(name, method=name) for name in ("sgd", "sam", "learned")]},
    "A comparison.",
    "A remark on the book's runs.",
)


def test_what_is_shown_is_what_is_trained(tmp_path):
    study = SMALL.under(Chapter(results_dir=tmp_path, settings={"lr": 0.01, "batch_size": 50}))
    study = study.override(arms=["sgd", "sam"], seeds=[4, 7], settings={"lr": 0.02})
    study = study.override(arms={"sam": {"lr": 0.5}}, compare=[("sam", "sgd")])
    shown = study.show().text
    assert "| 4, 7" in shown and "sam | method = sam; lr = 0.5" in shown and "learned" not in shown
    assert "4 of 4 runs need training, which takes about" in shown and "A remark" not in shown
    parts = study.run()
    runs = parts["arms"].runs
    ran = [[run.settings[name] for name in ("method", "seed", "lr", "batch_size")] for run in runs]
    assert ran == [[m, s, lr, 50] for m, lr in [("sgd", 0.02), ("sam", 0.5)] for s in (4, 7)]
    accuracy = [run.metrics["accuracy"] for run in runs]
    low, high = stats.ttest_rel(accuracy[2:], accuracy[:2]).confidence_interval()
    verdict = study.verdicts(parts).text
    assert verdict.startswith("sam is more accurate than sgd, on Digits")
    assert f"{(low + high) / 2:+.2f} ± {(high - low) / 2:.2f} points" in verdict
    assert "0 of 4 runs need training." in study.show().text


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"arms": ["sma"]}, "no arm 'sma'"),
        ({"arms": []}, "at least one arm"),
        ({"arms": {"sam": 0.1}}, "gives each name its settings"),
        ({"arms": {"sam": {"method": "sgd"}}}, "would be the same"),
        ({"arms": {"sam": {"seed": 3}}}, "cannot hold a seed"),
        ({"tasks": ["Digit"]}, "Did you mean 'Digits'"),
        ({"tasks": "CIFAR"}, "matches no task"),
        ({"seeds": [1, 1]}, "each once"),
        ({"compare": ("sam", "sgd")}, "lists pairs"),
        ({"arms": ["sam"], "compare": [("sam", "sgd")]}, "no arm 'sgd'"),
    ],
)
def test_a_faulty_field_is_named(fields, message):
    with pytest.raises(SettingsError, match=message):
        SMALL.override(**fields).show()


def test_a_rate_for_one_arm_is_refused_where_rates_are_tuned():
    study = causes.STUDY.override(arms={"SAM": {"lr": 1}})
    with pytest.raises(SettingsError, match="which this chapter tunes"):
        causes.tune(study.chapter, study.by_part["walk"])


def test_the_books_stand_ins_are_described_for_its_own_runs_alone():
    assert "ConvNet" in sweep.STUDY.show().text
    assert "ConvNet" not in sweep.STUDY.under(Chapter(dataset="tree")).show(estimate=False).text


def test_a_claim_whose_arm_was_left_out_is_not_tested():
    study = classification.STUDY.under(Chapter(results_dir=published_results()))
    study = study.override(tasks=["CIFAR-10 from scratch"], arms=["Clipped HNN", "Learned c"])
    claims = {claim.statement: claim for claim in classification.claims(study.run())}
    assert [f.gaps is None for f in claims["The method beats a clipped HNN"].findings] == [1, 0]
    assert [f.gaps is None for f in claims["The method beats a plain HNN"].findings] == [1, 1]
