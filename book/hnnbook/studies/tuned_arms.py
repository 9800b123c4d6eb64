"""The arms of the paper's tables, as the walks of both heads have tuned them.

A task of the book has a rate for each arm, Eq. 132 and c = 0. Any other task is not tuned.
The walks are made of the tables' own tasks, so they are imported only when they are needed.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.controls import LEARNERS, compared, controls, distinct, head_arm
from hnnbook.studies.tuning import Score, Tuning, best_tried, from_records, steadied, tune

Variations = Callable[[Arm], list[Arm]]


def compared_as_tuned(tasks: Iterable[Task]) -> list[Arm]:
    return [arm for task in tasks for arm in _walked(task) or compared([task])]


def tuned_arm(task: Task, geometry: str, method: str, c: float | None = None) -> Arm:
    """An arm that no walk has gets a search of its own, by the same rule."""
    arm = head_arm(task, geometry, method, c)
    if (name := _searched_for(task)) is None:
        return arm
    found = [each for each in _walked(task) if each.name == arm.name]
    return found[0] if found else _alone(name, task.name, geometry, method, c)


def tuned_controls(tasks: Iterable[Task], head: str, more: Sequence[float] = ()) -> list[Arm]:
    """SAM alone: in flat space, and on `head` at its usual curvatures and at `more`."""

    def of(task: Task) -> list[Arm]:
        usual = [a for a in _walked(task) if a.settings["geometry"] in ("euclidean", head)]
        if not usual:
            return controls([task], head, more)
        arms = [*usual, *(tuned_arm(task, head, "sam", c) for c in more)]
        return [arm for arm in arms if arm.has(method="sam")]

    return distinct(arm for task in tasks for arm in of(task))


def swept(tasks: Iterable[Task], head: str, more: Sequence[float] = ()) -> list[Arm]:
    """A table's own sweep of SAM over `more`, beside the controls and both learners."""

    def marked(arm: Arm) -> Arm:
        own = arm.has(geometry=head, method="sam") and arm.settings["c"] in more
        return replace(arm.stating("c") if own else arm, is_control=not own)

    def of(task: Task) -> list[Arm]:
        return [*tuned_controls([task], head, more), *(tuned_arm(task, head, m) for m in LEARNERS)]

    return [marked(arm) for task in tasks for arm in of(task)]


def varied_about(arm: Arm, vary: Variations) -> list[Arm]:
    """A sweep of one setting. If a value collapses, all take its remedy, and so stay alike."""
    if _searched_for(arm.task) is None:
        return vary(arm)
    return _with_trials(lambda _, score: _steady(arm, vary, score))


def at_own_rates(arms: Sequence[Arm]) -> list[Arm]:
    """Arms that no walk has, and that are compared with one another."""

    def search(usual_rate: Callable[[Arm], float], score: Score) -> list[Arm]:
        searches = tune([arm.changed(lr=usual_rate(arm)) for arm in arms], score)
        return steadied([each.arm for each in searches], score)

    return _with_trials(search) if arms else []


def _families() -> dict[str, list[Task]]:
    """By its name, each task whose rates are searched, and then the tasks that take them."""
    from hnnbook.studies import causes_study, from_scratch_study

    searched = (*causes_study.TASKS, *from_scratch_study.TASKS, *from_scratch_study.UNDRAWN)
    return {task.name: [task, *causes_study.HEIRS.get(task.name, ())] for task in searched}


def _searched_for(task: Task) -> str | None:
    """The name of the task that gives this one its rates."""
    for name, family in _families().items():
        if any(own.name == task.name and own.has(**task.settings) for own in family):
            return name
    return None


def _walked(task: Task) -> list[Arm]:
    name = _searched_for(task)
    arms = () if name is None else _chosen(name)
    return distinct(_by_role(arm) for arm in arms if arm.task.name == task.name)


@cache
def _chosen(name: str) -> list[Arm]:
    """On the task of that name, and on its heirs."""
    from hnnbook.studies.from_scratch_study import chosen

    return from_records(partial(chosen, _families()[name][0]))


@cache
def _alone(name: str, heir: str, geometry: str, method: str, c: float | None) -> Arm:
    family = _families()[name]

    def search(usual_rate: Callable[[Arm], float], score: Score) -> list[Arm]:
        arm = head_arm(family[0], geometry, method, c)
        arm = tune([arm.changed(lr=usual_rate(arm))], score)[0].arm
        for task in (task for task in family if task.name in (name, heir)):
            (arm,) = _steady(replace(arm, task=task).changed(**task.settings), lambda a: [a], score)
        return [_by_role(arm)]

    return _with_trials(search)[0]


def _steady(arm: Arm, vary: Variations, score: Score) -> list[Arm]:
    """A collapse shows beside the arms of the task's walks."""
    from hnnbook.studies.causes_study import remedies

    choices, rival = map(vary, [arm, *remedies(arm)]), max(score(_walked(arm.task)))
    return best_tried(choices, lambda arms: min(score(arms)), rival)


def _with_trials(search: Tuning) -> list[Arm]:
    asked: list[Arm] = []
    arms = from_records(search, asked.extend)
    trials = tuple(each for each in asked if each not in _walked(each.task))
    return [replace(arm, trials=trials) for arm in arms]


def _by_role(arm: Arm) -> Arm:
    settings = arm.settings
    named = head_arm(arm.task, settings["geometry"], settings["method"], settings.get("c"))
    return replace(named, settings=settings, is_control=settings["method"] == "sam")
