"""The studies of Guo et al.'s poster, which names its comparisons but hardly any setting."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from hnnbook.studies import few_shot_study
from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.experiment import Experiment, cpu_runs, each
from hnnbook.studies.recipe import chosen, stated
from hnnbook.studies.tasks import (
    SCRATCH_CIFAR10,
    SCRATCH_CIFAR100,
)
from hnnbook.studies.tuned_arms import at_own_rates
from hnnlib.nn.head import CLIPPED_SLOPE

OTHER_SET = {"cifar10": "cifar100", "cifar100": "cifar10"}
GEOMETRIES = ("euclidean", "hnn", "clipped")
_IN_THE_BALL = ("hnn", "clipped")
PUBLISHED_DIMENSIONS = (2, 4, 8, 16, 64)
RADII = (0.1, 0.5, 1.0, 2.0, 5.0, 15.0)
#: Fan et al.'s CIFAR schedule, which they say is Guo et al.'s. The poster's formulas have c = 1.
TRAINING = (
    stated(c=1.0)
    | chosen(dataset="cifar10", backbone="wrn28_2", method="sgd", clip=1.0, seeds=3)
    | chosen(epochs=200, batch_size=128, lr=0.1, lr_decay="cosine", warmup=0.0, augment=True)
    | chosen(optimizer="sgd", momentum=0.9, weight_decay=5e-4, val_fraction=0.02)
)
TASKS = (SCRATCH_CIFAR10, SCRATCH_CIFAR100)
DIMENSIONS = (2, 4, 8, 32)
_WIDEST_CLIPPED = 2.0
FLAT = "Clipped, at c = 0"


def as_published() -> list[Task]:
    return [Task.of(TRAINING | chosen(dataset=name)) for name in OTHER_SET]


def _as_protonet(task: Task) -> Task:
    changes = {"objective": "protonet", "objective_options": {}}
    return replace(task, settings=task.settings | changes, stated=frozenset())


def _tuned(arms: Sequence[Arm], own: Sequence[Task] = ()) -> list[Arm]:
    """Each arm at its rate, on the `own` tasks whose searches are recorded. By default, all."""
    own = own or (*TASKS, *map(_as_protonet, few_shot_study.TASKS))
    return at_own_rates(arms) if all(arm.task in own for arm in arms) else list(arms)


def _heads(task: Task, geometries: Sequence[str] = GEOMETRIES) -> list[Arm]:
    return [
        task.arm(geometry, geometry=geometry, method="sgd", c=1.0).stating("geometry").by_role()
        for geometry in geometries
    ]


def heads(tasks: Iterable[Task] = TASKS, geometries: Sequence[str] = GEOMETRIES) -> list[Arm]:
    def of(task: Task) -> list[Arm]:
        tuned = {arm.name: arm for arm in _tuned(_heads(task))}
        return [tuned.get(arm.name, arm) for arm in _heads(task, geometries)]

    return [arm for task in tasks for arm in of(task)]


def gradients(task: Task = SCRATCH_CIFAR10) -> list[Arm]:
    """With true gradients, and with the rescaled ones of the poster's argument."""
    rescaled = [
        arm.varied("rescaled", rescale_gradient=True).stating("rescale_gradient")
        for arm in _heads(task, _IN_THE_BALL)
    ]
    arms = heads([task], _IN_THE_BALL) + _tuned(rescaled, TASKS[:1])
    return [arm.measuring("gradients") for arm in arms]


def dimension(task: Task = SCRATCH_CIFAR10, values: Sequence[int] = DIMENSIONS) -> list[Arm]:
    rows = [[arm.varied(dim, dim=dim) for arm in _heads(task)] for dim in values]
    is_recorded = set(values) <= set(DIMENSIONS)
    return [arm for row in rows for arm in (_tuned(row, TASKS[:1]) if is_recorded else row)]


def feature_space(task: Task = SCRATCH_CIFAR10) -> list[Arm]:
    return [arm.measuring("embedding") for arm in dimension(task, [2])]


def clipping_radius(task: Task = SCRATCH_CIFAR10) -> list[Arm]:
    """A radius that is wide enough to reach the boundary starts at the plain head's lower rate."""
    plain, clipped = _heads(task, _IN_THE_BALL)
    wide = clipped.changed(**plain.settings | {"geometry": "clipped"})
    arms = [(wide if r > _WIDEST_CLIPPED else clipped).varied(r, clip=r) for r in RADII]
    return _tuned(arms, TASKS[:1])


def attacks(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    return [arm.measuring("attacks").stating("dataset") for arm in heads(tasks)]


def out_of_distribution(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    """Each CIFAR set is the other's unknown images. Other data has no such partner."""
    arms = [arm for arm in heads(tasks) if arm.settings["dataset"] in OTHER_SET]
    return [arm.measuring(f"ood:{OTHER_SET[arm.settings['dataset']]}") for arm in arms]


def prototypes(tasks: Iterable[Task] = few_shot_study.TASKS) -> list[Arm]:
    return heads(map(_as_protonet, tasks))


def controls(arms: Iterable[Arm]) -> list[Arm]:
    """Each head with SAM, and the clipped one with no curvature."""
    found = []
    for arm in arms:
        found.append(replace(arm.changed(method="sam"), name=f"{arm.name} sam").by_role())
        if arm.has(geometry="clipped"):
            # The slope that c = 1 gives. A few-shot head learns one.
            slope = {} if "shots" in arm.settings else {"logit_scale": round(CLIPPED_SLOPE, 2)}
            found.append(replace(arm.changed(c=0.0, **slope), name="flat", family=FLAT))
    return [replace(arm, is_control=True) for arm in found]


def _tuned_controls(tasks: Iterable[Task]) -> list[Arm]:
    return [arm for task in tasks for arm in _tuned(controls(_heads(task)))]


BENCHMARKS = Experiment(heads, TASKS, as_published())
ATTACKS = replace(BENCHMARKS, design=attacks, suits="images")
DETECTION = replace(BENCHMARKS, design=out_of_distribution, suits="images")
GRADIENTS = Experiment(each(gradients), TASKS[:1], as_published()[:1])
FEATURE_SPACE = replace(GRADIENTS, design=each(feature_space))
CLIPPING_RADIUS = replace(GRADIENTS, design=each(clipping_radius))
DIMENSION = replace(
    GRADIENTS, design=each(dimension), options={"paper": {"values": PUBLISHED_DIMENSIONS}}
)
PROTOTYPES = replace(few_shot_study.TABLE_8, design=prototypes)
BENCHMARK_CONTROLS = replace(BENCHMARKS, design=_tuned_controls)
PROTOTYPE_CONTROLS = replace(
    PROTOTYPES, design=lambda tasks: _tuned_controls(map(_as_protonet, tasks))
)


def runs() -> list[dict[str, Any]]:
    return cpu_runs(
        [GRADIENTS, DIMENSION, FEATURE_SPACE, CLIPPING_RADIUS, ATTACKS, DETECTION, PROTOTYPES]
    ) + cpu_runs([BENCHMARK_CONTROLS, PROTOTYPE_CONTROLS])
