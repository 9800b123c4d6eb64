"""The arms of the paper's tables, and the controls that isolate its method.

The paper's "Ours" adds two things to a hyperbolic network: SAM, and a learned curvature. So it is
also compared with SAM alone, in flat space and at each of a few fixed curvatures.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hnnlib.experiments.profiles import fan, paper
from hnnlib.experiments.studies.arms import Arm, Task, data_name

HEADS = ("hnn", "clipped")
LEARNERS = ("paper", "learned")
#: The fixed or starting c, unless a task has its own. These are the defaults of `run`.
STARTS = {"hnn": 0.01, "clipped": 1.0}
#: The control is whichever of these is best on validation data.
SWEEPS = {"hnn": (1e-3, 0.01, 0.1), "clipped": (0.01, 0.1, 1.0)}


def head_arm(task: Task, geometry: str, method: str, c: float | None = None) -> Arm:
    """An arm whose name says all that sets it apart, so that equal arms share it."""
    if geometry == "euclidean":
        return task.arm(f"{geometry} {method}", geometry=geometry, method=method)
    c = task.settings.get("c", STARTS[geometry]) if c is None else c
    rule = fan.printed(every=2).settings if method == "paper" else {"method": method}
    return task.arm(f"{geometry} {method} {c:g}", geometry=geometry, c=c, **rule)


def controls(tasks: Iterable[Task], head: str, more: Iterable[float] = ()) -> list[Arm]:
    """SAM alone: in flat space, and on `head` at its start, over its sweep and at `more`."""
    values = (*SWEEPS[head], None, *more)
    return distinct(
        head_arm(task, geometry, "sam", c)
        for task in tasks
        for geometry, c in [("euclidean", None), *((head, c) for c in values)]
    )


def swept(tasks: Iterable[Task], head: str, more: Sequence[float] = ()) -> list[Arm]:
    """The controls, and both learners."""
    return [
        arm
        for task in tasks
        for arm in (*controls([task], head, more), *(head_arm(task, head, m) for m in LEARNERS))
    ]


def compared(tasks: Iterable[Task]) -> list[Arm]:
    """Three baselines with plain SGD, and the controls and both learners on both heads."""
    return distinct(
        arm
        for task in tasks
        for head in HEADS
        for arm in (
            *(head_arm(task, geometry, "sgd") for geometry in ("euclidean", head)),
            *swept([task], head),
        )
    )


def distinct(arms: Iterable[Arm]) -> list[Arm]:
    """The first arm of each task and name."""
    found: dict[tuple[str, str], Arm] = {}
    for arm in arms:
        found.setdefault((arm.task, arm.name), arm)
    return list(found.values())


def paper_tasks(experiment: str, detail: Callable[[dict[str, Any]], str]) -> list[Task]:
    """The tasks of one of the paper profile's seven-arm experiments, told apart by `detail`."""
    flat = (r.settings for r in paper.recipes(experiment) if r.settings["geometry"] == "euclidean")
    shared = ({k: v for k, v in each.items() if k not in ("geometry", "method")} for each in flat)
    return [Task(f"{data_name(each['dataset'])}, {detail(each)}", each) for each in shared]
