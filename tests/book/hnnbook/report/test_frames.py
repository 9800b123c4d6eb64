import math

import pytest
from support.made_up_runs import made_up_run

from hnnbook.report import paired_difference, summarise, to_frame
from hnnlib.experiments.executors.jobs import Job
from hnnlib.experiments.planning.plan import make_plan


def seeds(*accuracies, **settings):
    return [made_up_run(value, seed=seed, **settings) for seed, value in enumerate(accuracies)]


def test_final_and_starting_curvatures_are_kept_apart():
    (row,) = to_frame([made_up_run(c=2.0)]).itertuples()
    assert (row.initial_c, row.c, row.arm) == (2.0, 0.25, "Learned c")


def test_a_lost_run_takes_away_its_groups_mean():
    failure = Job.of(make_plan({"method": "sgd", "seed": 1})).failure(OSError("no disk"))
    runs = [*seeds(70, 72, 74), *seeds(99, None, method="sam"), *seeds(99, method="sgd"), failure]
    frame = to_frame(runs)
    assert list(frame.status[-3:]) == ["diverged", "completed", "failed"]
    assert "step 17" in frame.problem[4] and "no disk" in frame.problem[6]
    summary = summarise(frame)
    assert list(summary.text) == ["72.00 ± 4.97", "1 of 2 diverged", "1 of 2 failed"]
    assert [math.isnan(mean) for mean in summary["mean"]] == [False, True, True]


def test_runs_that_differ_in_more_than_the_seed_are_not_pooled():
    frame = to_frame([*seeds(70, 72), *seeds(10, 12, learner_options={"every": 2})])
    with pytest.raises(ValueError, match="repeat a seed"):
        summarise(frame)
    assert list(summarise(frame, ["arm", "learner_options"])["mean"]) == [71, 11]


def test_differences_are_paired_by_seed_not_by_order():
    first, second = to_frame(seeds(11, 51, 91)), to_frame(seeds(10, 50, 90)[::-1])
    assert paired_difference(first, second) == (1, 1, 1, 3)
    assert paired_difference(first, to_frame(seeds(10, None, 90))) is None
    with pytest.raises(ValueError, match="seeds differ"):
        paired_difference(first, second[:2])
