import json
import math
from collections import Counter, defaultdict

import pytest

from hnnbook.chapters import Chapter, causes, clipping
from hnnbook.studies import (
    causes_study,
    classification_study,
    few_shot_study,
    from_scratch_study,
    full_scale_study,
    long_tail_study,
    noisy_labels_study,
    plain_head_study,
    poster_study,
    sensitivity_study,
    study_runs,
)
from hnnbook.studies.__main__ import main
from hnnbook.studies.arms import Task, seeded
from hnnbook.studies.controls import compared
from hnnbook.studies.experiment import Experiment, cpu_runs
from hnnbook.studies.tuned_arms import compared_as_tuned
from hnnbook.studies.tuning import LEAST_RATES, MOST_RATES, TRIAL_SEED, from_records, steadied, tune
from hnnlib.errors import HnnlibError, SettingsError
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.plan import make_plan


def search(score, **settings):
    arm = Task("birds", settings).arm("SGD", lr=1.0)
    (found,) = tune([arm], lambda arms: [score(arm) for arm in arms])
    return found


@pytest.mark.parametrize("peak", range(-6, 7))
def test_it_finds_the_peak_with_a_rate_on_each_side(peak):
    found = search(lambda arm: -abs(math.log2(arm.settings["lr"]) - peak))
    assert found.arm.settings["lr"] == 2.0**peak
    assert {peak - 1, peak + 1} <= found.scores.keys() and len(found.scores) >= LEAST_RATES


@pytest.mark.parametrize(("objective", "rate"), [("ldam", 16), ("gcl", 16), ("ce", 1)])
def test_a_cosine_heads_search_gets_past_a_plateau(objective, rate):
    scores = {1: 40.5, 2: 39.9, 4: 41, 8: 42, 16: 43, 32: 42}
    found = search(lambda arm: scores.get(arm.settings["lr"], 40), objective=objective)
    assert found.arm.settings["lr"] == rate and not found.at_edge


def test_an_arm_that_diverges_is_tuned_down_until_it_does_not():
    found = search(lambda arm: -math.inf if arm.settings["lr"] > 0.1 else arm.settings["lr"])
    assert found.arm.settings["lr"] == 1 / 16 and not found.at_edge


def test_a_search_that_finds_no_peak_stops_and_says_so():
    found = search(lambda arm: arm.settings["lr"] * -1)
    assert len(found.scores) == MOST_RATES and found.at_edge


def test_a_long_tails_trials_average_several_splits_with_a_seed_of_their_own():
    def score(arm):
        assert arm.task.seeds == (TRIAL_SEED,)
        return -((math.log2(arm.settings["lr"]) - arm.settings["split_seed"]) ** 2)

    assert search(score, imbalance=100).arm.settings["lr"] == 2


@pytest.mark.parametrize(
    ("by_rate", "rate"),
    [
        ({1: 41}, 1),  # worse than its rival, but it has not collapsed
        ({1: 33, 0.5: 48}, 0.5),
        ({1: -math.inf, 0.5: -math.inf, 0.25: 45}, 0.25),
        ({1: 35, 0.5: 30, 0.25: 20}, 1),  # underfitted, so a lower rate is no help
    ],
)
def test_an_arm_that_collapses_beside_its_rivals_takes_the_best_of_lower_rates(by_rate, rate):
    birds, fish = Task("birds", {}), Task("fish", {"dataset": "fish"})
    arms = [birds.arm("weak", lr=1), birds.arm("rival", lr=1), fish.arm("easy", lr=1)]
    scores = {"weak": by_rate, "rival": {1: 50}, "easy": {1: 99}}
    found = steadied(arms, lambda arms: [scores[arm.name][arm.settings["lr"]] for arm in arms])
    assert [arm.settings["lr"] for arm in found] == [rate, 1, 1]


@pytest.mark.parametrize(
    ("works", "found"),
    [(lambda step, rate: step < 0.005, (0.001, 1)), (lambda step, rate: rate < 1, (0.1, 0.5))],
)
def test_eq_132_shortens_its_step_before_it_lowers_its_rate(works, found):
    def both(arm):
        return arm.settings["learner_options"]["lr"], arm.settings["lr"]

    def score(arms):
        return [50 if arm.name == "rival" or works(*both(arm)) else 1 for arm in arms]

    rival = Task("birds", {}).arm("rival", lr=1)
    arms = [rival, causes_study.with_constants(rival, {"lr": 0.1})]
    assert both(steadied(arms, score, causes_study.remedies)[1]) == pytest.approx(found)


def test_every_task_on_frozen_features_of_the_papers_tables_has_the_flat_control():
    heirs = causes_study.inherited(causes_study.WALK.arms("cpu"))
    tables = (long_tail_study, noisy_labels_study, few_shot_study)
    wide = [*classification_study.FROZEN_TASKS, *(task for each in tables for task in each.TASKS)]
    names = [task.name for task in causes_study.TASKS]
    names += [arm.task.name for arm in heirs if arm.name == causes_study.FLAT_CONTROL]
    assert sorted(names) == sorted(task.name for task in wide)


def test_an_heir_takes_an_arms_rate_and_keeps_its_own_data():
    (task,) = (t for t in causes_study.TASKS if t.has(dataset="cifar10", objective="ldam"))
    heirs = causes_study.inherited([task.arm("SAM", lr=7.0, c=0.0)])
    found = [[arm.settings[name] for name in ("imbalance", "lr", "c", "rho")] for arm in heirs]
    assert found == [[200, 7.0, 0.0, 0.8], [50, 7.0, 0.0, 0.8]]


def test_no_published_rate_is_at_an_edge_and_each_data_set_takes_its_chosen_constants():
    tuned = causes.tune(Chapter(results_dir=published_results()))
    assert [each.arm.name for each in tuned.searches if each.at_edge] == []
    arms = [each.arm for each in tuned.searches] + full_scale_study.arms()
    printed = [arm for arm in arms if arm.name == causes_study.PRINTED]
    assert len(printed) == len({arm.task.name for arm in arms})
    steps = [constants["lr"] for constants in causes_study.CONSTANTS]
    for arm in printed:
        own = {"cifar10": causes_study.CIFAR10_CONSTANTS}
        chosen = own.get(arm.settings["dataset"], causes_study.PRINTED_CONSTANTS)
        assert (chosen | {"descent": True}).items() <= arm.settings["learner_options"].items()
        assert min(steps) < chosen["lr"] < max(steps)


@pytest.mark.parametrize(
    "walk", [plain_head_study.WALK, from_scratch_study.WALK, from_scratch_study.PLAIN_WALK]
)
def test_no_published_rate_of_the_other_walks_is_at_an_edge(walk):
    searches = causes.tune(Chapter(results_dir=published_results()), walk.arms("cpu")).searches
    assert [each.arm.name for each in searches if each.at_edge] == []
    printed = [each.arm for each in searches if each.arm.name == causes_study.PRINTED]
    assert len(printed) == len(walk.cpu)
    # A constant of a study that was not its search's choice would give a data set two.
    chosen = {(arm.settings["dataset"], str(arm.settings["learner_options"])) for arm in printed}
    assert len(chosen) == len(dict(chosen))


TABLES = [
    classification_study.TABLE_3,
    classification_study.FIGURES_9_AND_10,
    long_tail_study.TABLE_4,
    long_tail_study.ONE_CELL,
    noisy_labels_study.TABLE_7,
    few_shot_study.TABLE_8,
]


@pytest.mark.parametrize("table", TABLES)
def test_the_papers_tables_show_the_walks_runs_with_eq_132_and_a_flat_control(table):
    def trained(run):
        return json.dumps(run | {"diagnostics": None}, sort_keys=True)

    studies = (causes_study, plain_head_study, from_scratch_study)
    walked = {trained(run) for study in studies for run in study.runs()}
    arms = table.arms("cpu")
    assert {trained(run) for run in seeded(arms)} <= walked
    each_head = 2 * len(table.cpu)
    assert sum(arm.has(method="sam", c=0) for arm in arms) == each_head
    printed = [arm.settings["learner_options"] for arm in arms if arm.has(method="paper")]
    assert [options["descent"] for options in printed] == [True] * each_head


@pytest.mark.parametrize(
    "table",
    [
        few_shot_study.TABLE_9,
        long_tail_study.TABLE_10,
        sensitivity_study.TABLE_11,
        sensitivity_study.TABLE_12,
    ],
)
def test_the_other_tables_have_eq_132_a_flat_control_and_no_rate_at_an_edge(table):
    arms = table.arms("cpu")
    flat = {arm.task.name for arm in arms if arm.has(method="sam", c=0)}
    assert flat == {arm.task.name for arm in arms}
    assert {a.settings["learner_options"]["descent"] for a in arms if a.has(method="paper")} == {1}
    for arm in arms:
        tried = {each.settings["lr"] for each in arm.trials if each.task.seeds == (TRIAL_SEED,)}
        assert not tried or (len(tried) >= 4 and min(tried) <= arm.settings["lr"] < max(tried))


@pytest.fixture(scope="module")
def rates_tried():
    found = defaultdict(set)
    for name in ("poster", "classification", "from_scratch", "causes", "plain_head"):
        for run in study_runs(name):
            if run["seed"] == TRIAL_SEED:
                found[but_for_its_rate(run)].add(run["lr"])
    return found


def but_for_its_rate(run):
    kept = {k: v for k, v in run.items() if k not in ("diagnostics", "learner_options")}
    return make_plan(kept | {"lr": 1.0, "seed": 0}).id


FIGURES = clipping.PARTS | {
    "Figure 1": classification_study.FIGURE_1,
    "Figures 2 and 3": classification_study.FIGURES_2_AND_3,
    "spectra": classification_study.SPECTRA,
    "the long tail from scratch": long_tail_study.ONE_CELL,
}


@pytest.mark.parametrize("figure", FIGURES)
def test_every_arm_of_a_figure_has_had_a_search_of_its_own(figure, rates_tried):
    for arm in FIGURES[figure].arms("cpu"):
        tried = rates_tried[but_for_its_rate(arm.settings)]
        assert len(tried) >= 4 and arm.settings["lr"] < max(tried), arm.title
        assert not arm.has(method="paper") or arm.settings["learner_options"]["descent"]


def test_the_posters_heads_are_not_tuned_on_other_data():
    task = Task(poster_study.TASKS[0].name, {"dataset": "digits"}, rates={"hnn": 0.07})
    assert [arm.settings.get("lr") for arm in poster_study.heads([task])] == [None, 0.07, None]


def test_a_row_of_table_11_differs_in_its_radius_alone_and_none_has_collapsed():
    arms = [arm for arm in sensitivity_study.TABLE_11.arms("cpu") if arm.has(method="paper")]
    results = Chapter(results_dir=published_results()).results(arms)
    for task in results.tasks:
        rows = results.rows(task)
        assert (rows.rho.nunique(), rows.lr.nunique(), rows.learner_options.nunique()) == (10, 1, 1)
        assert rows.accuracy.min() > 0.8 * rows.accuracy.max()


def test_the_command_follows_a_search_to_its_end(monkeypatch, tmp_path):
    task = Task("Digits", {"dataset": "digits", "epochs": 1, "train_size": 100})

    def search(_, score):
        return [each.arm for each in tune([task.arm("SGD", method="sgd", lr=0.1)], score)]

    experiment = Experiment(lambda _: from_records(search), [task], ())
    monkeypatch.setattr("hnnbook.studies.tuning.published_results", lambda: tmp_path)
    monkeypatch.setattr("hnnbook.studies.__main__.study_runs", lambda _: cpu_runs([experiment]))
    assert main(["sweeps", "--results-dir", str(tmp_path)]) == 0
    seeds = Counter(json.loads(p.read_text())["settings"]["seed"] for p in tmp_path.glob("*.json"))
    assert seeds.pop(TRIAL_SEED) >= 4 and seeds == {0: 1, 1: 1, 2: 1}


def test_other_data_under_a_tuned_tasks_name_does_not_take_its_rates():
    task = Task(classification_study.FROZEN_TASKS[0].name, {"dataset": "digits"})
    assert compared_as_tuned([task]) == compared([task])


def test_a_table_says_so_if_the_records_of_its_search_are_gone(monkeypatch, tmp_path):
    monkeypatch.setattr("hnnbook.studies.tuning.published_results", lambda: tmp_path)
    arms = causes_study.walk(causes_study.TASKS[0])
    with pytest.raises(HnnlibError, match="lacks runs that chose the rates of CIFAR-100 features"):
        from_records(lambda *search: causes_study.tuned(arms, *search).arms)


def test_the_chapter_refuses_a_rate():
    with pytest.raises(SettingsError, match="which this chapter tunes"):
        causes.tune(Chapter(settings={"lr": 0.1}))
