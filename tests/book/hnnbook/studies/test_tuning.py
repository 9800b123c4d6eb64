import math

import pytest

from hnnbook.chapters import Chapter, causes
from hnnbook.studies import causes_study, full_scale_study, long_tail_study
from hnnbook.studies.arms import Task, seeded
from hnnbook.studies.tuning import LEAST_RATES, MOST_RATES, TRIAL_SEED, as_recorded, tune
from hnnlib.errors import SettingsError
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.store.results_folder import recorded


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


def test_a_rate_that_has_lost_a_run_is_not_tried_again():
    arm = Task("birds", {}).arm("SGD", lr=1.0)
    (found,) = tune([arm], lambda arms: [arm.settings["lr"] for arm in arms], diverged=True)
    assert found.arm.settings["lr"] == 0.5 and max(found.scores) == 0


def test_the_controls_that_diverged_have_the_rates_that_their_trials_chose():
    chosen = []
    as_recorded(lambda _, score: chosen.extend(long_tail_study.retuned(score)) or [])
    assert len(chosen) == len(long_tail_study.RETUNED)
    for each in chosen:
        assert each.arm.settings["lr"] == each.start.task.rates[each.start.name]
        where = {"results_dir": published_results()}
        assert "diverged" in {recorded(make_plan(r | where)).status for r in seeded([each.start])}


def test_a_search_that_finds_no_peak_stops_and_says_so():
    found = search(lambda arm: arm.settings["lr"] * -1)
    assert len(found.scores) == MOST_RATES and found.at_edge


def test_a_long_tails_trials_average_several_splits_with_a_seed_of_their_own():
    def score(arm):
        assert arm.task.seeds == (TRIAL_SEED,)
        return -((math.log2(arm.settings["lr"]) - arm.settings["split_seed"]) ** 2)

    assert search(score, imbalance=100).arm.settings["lr"] == 2


def test_no_published_rate_is_at_an_edge_and_cifar100s_tasks_take_the_chosen_constants():
    tuned = causes.tune(Chapter(results_dir=published_results()))
    assert [each.arm.name for each in tuned.searches if each.at_edge] == []
    arms = [arm for arm in tuned.arms + full_scale_study.arms() if not arm.has(dataset="cifar10")]
    printed = [arm for arm in arms if arm.name == causes_study.PRINTED]
    assert len(printed) == len(causes_study.TASKS)
    chosen = causes_study.PRINTED_CONSTANTS | {"descent": True}
    assert all(chosen.items() <= arm.settings["learner_options"].items() for arm in printed)
    steps = [constants["lr"] for constants in causes_study.CONSTANTS]
    assert min(steps) < chosen["lr"] < max(steps)


def test_the_chapter_refuses_a_rate():
    with pytest.raises(SettingsError, match="which this chapter tunes"):
        causes.tune(Chapter(settings={"lr": 0.1}))
