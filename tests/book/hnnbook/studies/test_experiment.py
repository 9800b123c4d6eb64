"""Under profile="paper", the chapters and `paper.runs` ask for the same runs."""

import json

import pytest

from hnnbook.chapters import Chapter, clipping, scoreboard
from hnnbook.evidence import chapter
from hnnbook.studies import paper

POSTER = ["gradients", "robustness", "dimension", "clipping_radius", "prototypes"]
PAGES = {
    "classification": ["classification"],
    "curvature": ["perturbations", "fixed_curvature"],
    "long_tail": ["long_tail"],
    "noisy_labels": ["noisy_labels"],
    "few_shot": ["few_shot"],
    "sensitivity": ["sam_radius", "inner_iterations"],
    "clipping": POSTER,
}


class Asked(Exception):
    pass


@pytest.fixture
def asked_by(monkeypatch):
    def refuse(runs, **_):
        raise Asked(runs)

    def runs(page, **parameters):
        with pytest.raises(Asked) as asked:
            scoreboard.EXPERIMENTS.get(page, clipping).load(Chapter(profile="paper", **parameters))
        return asked.value.args[0]

    monkeypatch.setattr(chapter, "run_grid", refuse)
    return runs


def training(run):
    return json.dumps(run | {"diagnostics": None}, sort_keys=True)


def test_every_experiment_has_its_chapter():
    assert sorted(name for names in PAGES.values() for name in names) == sorted(paper.EXPERIMENTS)


@pytest.mark.parametrize("page", PAGES)
def test_a_chapter_asks_for_its_experiments_runs_and_no_others(page, asked_by):
    listed = [run for name in PAGES[page] for run in paper.runs(name, controls=True)]
    assert set(map(training, asked_by(page, seeds=None))) == set(map(training, listed))


def test_no_chapter_has_to_train_a_listed_run_again_for_a_diagnostic(asked_by):
    listed = [run for name in paper.EXPERIMENTS for run in paper.runs(name, controls=True)]
    measured = {training(run): set(run.get("diagnostics", ())) for run in listed}
    for page in [*PAGES, "sharpness"]:
        for run in asked_by(page):
            assert set(run.get("diagnostics", ())) <= measured[training(run)]


def test_the_chapter_has_all_of_table_3(asked_by):
    own = {training(run) for run in asked_by("classification") if run["method"] != "sam"}
    assert len(own) == 7 * (2 * 3 * 5 + 1)  # arms; CIFAR sets, networks and seeds; ImageNet


def test_given_seeds_replace_every_tasks_own(asked_by):
    assert {run["seed"] for run in asked_by("classification", seeds=[0, 1, 2])} == {0, 1, 2}


@pytest.mark.parametrize("name", sorted(set(paper.EXPERIMENTS) - set(POSTER)))
def test_every_task_of_the_paper_has_both_controls(name):
    arms = paper.EXPERIMENTS[name][0].arms("paper")
    assert len({(arm.task.name, arm.name) for arm in arms}) == len(arms)
    for task in {arm.task.name for arm in arms}:
        controls = [a.settings for a in arms if a.task.name == task and a.has(method="sam")]
        assert sum(run["geometry"] == "euclidean" for run in controls) == 1
        assert len({run["c"] for run in controls if run["geometry"] != "euclidean"}) >= 3
