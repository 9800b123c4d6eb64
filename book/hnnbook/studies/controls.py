"""The arms of the paper's tables, and the controls that isolate its method.

The paper's "Ours" adds two things to a hyperbolic network: SAM, and a learned curvature. So it is
also compared with SAM alone, in flat space and at each of a few fixed curvatures.
"""

from collections.abc import Iterable
from dataclasses import replace

from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.recipe import Recipe, chosen, stated
from hnnlib.experiments.planning.defaults import STARTING_C

HEADS = ("hnn", "clipped")
LEARNERS = ("paper", "learned")
#: The control is whichever of these is best on validation data.
SWEEPS = {"hnn": (1e-3, 0.01, 0.1), "clipped": (0.01, 0.1, 1.0)}


def printed(every: int) -> Recipe:
    """T is `every` (section 7.5.2), and J is `steps`, which the paper says is usually 2."""
    return stated(method="paper", learner_options={"every": every, "steps": 2})


def head_arm(task: Task, geometry: str, method: str, c: float | None = None) -> Arm:
    """An arm whose name says all that sets it apart, so that equal arms share it."""
    own = {"sgd": stated(method="sgd"), "paper": printed(every=2)}
    rule = own.get(method, chosen(method=method))
    if geometry == "euclidean":
        arm = task.arm(f"{geometry} {method}", geometry=geometry, **rule.settings)
    else:
        c = task.settings.get("c", STARTING_C[geometry]) if c is None else c
        arm = task.arm(f"{geometry} {method} {c:g}", geometry=geometry, c=c, **rule.settings)
    is_swept = geometry != "euclidean" and method not in LEARNERS
    return arm.stating(*rule.stated).by_role(*["c"] * is_swept)


def controls(tasks: Iterable[Task], head: str, more: Iterable[float] = ()) -> list[Arm]:
    """SAM alone: in flat space, and on `head` at its start, over its sweep and at `more`."""
    values = (*SWEEPS[head], None, *more)
    return distinct(
        replace(head_arm(task, geometry, "sam", c), is_control=True)
        for task in tasks
        for geometry, c in [("euclidean", None), *((head, c) for c in values)]
    )


def compared(tasks: Iterable[Task]) -> list[Arm]:
    """Three baselines with plain SGD, and the controls and both learners on both heads."""

    def arms(task: Task) -> Iterable[Arm]:
        yield from (head_arm(task, geometry, "sgd") for geometry in ("euclidean", *HEADS))
        for head in HEADS:
            yield from controls([task], head)
            yield from (head_arm(task, head, method) for method in LEARNERS)

    return distinct(arm.stating("geometry") for task in tasks for arm in arms(task))


def with_unmoved(arms: Iterable[Arm]) -> list[Arm]:
    """Each learner among `arms`, and SAM at its rate and first c. Both names hold its method."""

    def unmoved(arm: Arm) -> Arm:
        settings = {name: v for name, v in arm.settings.items() if name != "learner_options"}
        control = replace(arm, name=f"{arm.name} unmoved", settings=settings, is_control=True)
        return control.changed(method="sam").by_role()

    return [each for a in arms if a.settings["method"] in LEARNERS for each in (a, unmoved(a))]


def distinct(arms: Iterable[Arm]) -> list[Arm]:
    """The first arm of each task and name."""
    found: dict[tuple[str, str], Arm] = {}
    for arm in arms:
        found.setdefault((arm.task.name, arm.name), arm)
    return list(found.values())
