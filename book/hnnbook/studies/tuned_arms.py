"""The arms of the paper's tables, as the walks of both heads have tuned them.

The walks are made of the tables' own tasks, so they are imported only when they are needed.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.controls import compared, distinct, head_arm
from hnnbook.studies.tuning import from_records


def compared_as_tuned(tasks: Iterable[Task]) -> list[Arm]:
    """A task of the book has a rate for each arm, Eq. 132 and c = 0. Any other is not tuned."""
    return [arm for task in tasks for arm in _tuned(task) or compared([task])]


def _searched() -> dict[str, Task]:
    from hnnbook.studies import causes_study, from_scratch_study

    return {task.name: task for task in (*causes_study.TASKS, *from_scratch_study.TASKS)}


def _tuned(task: Task) -> list[Arm]:
    from hnnbook.studies.causes_study import HEIRS

    for name, searched in _searched().items():
        for own in (searched, *HEIRS.get(name, ())):
            if own.name == task.name and own.has(**task.settings):
                return distinct(_by_role(arm) for arm in _chosen(name) if arm.task == own)
    return []


@cache
def _chosen(name: str) -> list[Arm]:
    """On the task of that name, and on its heirs."""
    from hnnbook.studies import causes_study, plain_head_study

    def chosen_of(arms: list[Arm]) -> list[Arm]:
        return from_records(lambda *search: causes_study.tuned(arms, *search).compared)

    task = _searched()[name]
    return chosen_of(plain_head_study.walk(task)) + chosen_of(causes_study.walk(task))


def _by_role(arm: Arm) -> Arm:
    settings = arm.settings
    named = head_arm(arm.task, settings["geometry"], settings["method"], settings.get("c"))
    return replace(named, settings=settings, is_control=settings["method"] == "sam")
