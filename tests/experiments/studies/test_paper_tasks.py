"""Under profile="paper", the chapters ask for the paper profile's own runs, and the controls."""

import pytest

from hnnlib.experiments.profiles import paper
from hnnlib.experiments.profiles.fan import TABLE_11_RADII
from hnnlib.experiments.studies import (
    classification,
    few_shot,
    long_tail,
    noisy_labels,
    sensitivity,
)
from hnnlib.experiments.studies.comparison import compared

ARMS = {
    "classification": lambda: compared(classification.as_published()),
    "long_tail": lambda: compared(long_tail.as_published()),
    "noisy_labels": lambda: compared(noisy_labels.as_published()),
    "few_shot": lambda: compared(few_shot.as_published()),
    "fixed_curvature": lambda: (
        few_shot.curvatures(few_shot.as_published())
        + long_tail.curvatures(long_tail.as_published())
    ),
    "sam_radius": lambda: sensitivity.radii(long_tail.as_published(), TABLE_11_RADII),
    "inner_iterations": lambda: sensitivity.periods(sensitivity.as_published()),
}


@pytest.mark.parametrize("experiment", ARMS)
def test_every_recipe_is_an_arm_and_every_task_has_both_controls(experiment):
    arms = ARMS[experiment]()
    settings = [arm.settings for arm in arms]
    assert [r.settings for r in paper.recipes(experiment) if r.settings not in settings] == []
    assert len({(arm.task, arm.name) for arm in arms}) == len(arms)
    for task in {arm.task for arm in arms}:
        controls = [arm.settings for arm in arms if arm.task == task and arm.has(method="sam")]
        assert sum(run["geometry"] == "euclidean" for run in controls) == 1
        assert len({run["c"] for run in controls if run["geometry"] != "euclidean"}) >= 3
