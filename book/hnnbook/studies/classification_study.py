"""Table 3, and the models of Figures 1 to 3 and 8 to 10."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.controls import HEADS, LEARNERS, compared, distinct, head_arm, with_unmoved
from hnnbook.studies.experiment import Experiment, cpu_runs, each
from hnnbook.studies.recipe import Recipe, chosen, stated
from hnnbook.studies.tasks import (
    FROZEN_CIFAR10,
    FROZEN_CIFAR100,
    PAPER_IMAGENET,
    PAPER_SGD,
    SCRATCH_CIFAR10,
    SCRATCH_CIFAR100,
)
from hnnbook.studies.tuned_arms import compared_as_tuned, tuned_arm, tuned_controls

SCRATCH_TASKS = (SCRATCH_CIFAR10, SCRATCH_CIFAR100)
FROZEN_TASKS = (FROZEN_CIFAR10, FROZEN_CIFAR100)
TASKS = (*SCRATCH_TASKS, *FROZEN_TASKS)
#: Figure 3's second network. It has ten times the arithmetic, so it sees fewer images.
LARGER_NETWORK = replace(
    SCRATCH_CIFAR10,
    data="CIFAR-10, a larger network",
    settings=SCRATCH_CIFAR10.settings
    | {"backbone": "convnet", "train_size": 2000, "epochs": 15, "batch_size": 64},
)
TWO_NETWORKS = (*SCRATCH_TASKS, LARGER_NETWORK)
#: SAM's, from section 7.6.
RADII = {"cifar10": 0.01, "cifar100": 0.005}
#: Those that the paper's text names for Figure 1.
FIGURE_1_SWEEP = (1e-4, 0.01, 0.5, 1.0)
#: The curvature of both baselines in Figures 2 and 3.
FIGURE_2_C = 0.01
#: Clouds with no hierarchy, each of which shares something else with the features.
DELTA_CONTROLS = ("hyperbolicity_gaussian", "hyperbolicity_shuffled", "hyperbolicity_radial")


def _cifar(dataset: str, backbone: str) -> Recipe:
    return (
        PAPER_SGD
        | stated(dataset=dataset, backbone=backbone, lr=0.1, lr_decay="cosine", batch_size=128)
        | stated(rho=RADII[dataset], epochs=200, seeds=5)  # the note under Table 3
        | chosen(val_fraction=0.02, c=0.01)
    )


def as_published() -> list[Task]:
    networks = ("resnet18", "wrn28_2", "pyramidnet110")
    cifar = [_cifar(name, network) for name in ("cifar10", "cifar100") for network in networks]
    imagenet = (
        PAPER_IMAGENET
        | stated(dataset="imagenet", backbone="imagenet_resnet18", lr=0.1)
        | chosen(weight_decay=1e-4, val_fraction=0.01, c=0.01)
    )
    return [Task.of(recipe, "backbone") for recipe in (*cifar, imagenet)]


def as_published_on_cifar() -> list[Task]:
    return [task for task in as_published() if not task.has(dataset="imagenet")]


def main_published_task() -> Task:
    """The one that the paper's text quotes most, for studies that need a single task."""
    return next(t for t in as_published() if t.has(dataset="cifar100", backbone="resnet18"))


def spectra(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    """Figures 2 and 3 are of the clipped head. The sweep of SAM has their c too."""

    def of(task: Task) -> list[Arm]:
        more = [FIGURE_2_C] if task in SPECTRA.cpu else []
        return [*compared_as_tuned([task]), *tuned_controls([task], "clipped", more)]

    return [
        arm.measuring("sharpness", _spectrum(arm))
        for arm in distinct(arm for task in tasks for arm in of(task))
        if arm.has(geometry="clipped") or arm.has(geometry="euclidean", method="sam")
    ]


def spectra_as_drawn(tasks: Iterable[Task] = TWO_NETWORKS) -> list[Arm]:
    """The arms of those figures themselves, and hnnlib's learner."""
    methods = dict.fromkeys(("sgd", "sam"), FIGURE_2_C) | dict.fromkeys(LEARNERS)
    arms = (tuned_arm(task, "clipped", *pair) for task in tasks for pair in methods.items())
    return [arm.measuring("sharpness", _spectrum(arm)).stating("geometry") for arm in arms]


def _spectrum(arm: Arm) -> str:
    return (
        "spectrum_128"
        if arm.settings.get("backbone") in ("convnet_tiny", "convnet")
        else "spectrum"
    )


def convergence(tasks: Iterable[Task] = SCRATCH_TASKS) -> list[Arm]:
    """Figures 9 and 10 are of the hyperbolic heads, at the learners' first c and at 0."""
    return [
        arm.measuring("test_loss")
        for arm in compared_as_tuned(tasks)
        for head in HEADS
        for c in (0, head_arm(arm.task, head, "learned").settings["c"])
        if arm.has(geometry=head, c=c)
    ]


def power_iteration(tasks: Iterable[Task] = (FROZEN_CIFAR10,)) -> list[Arm]:
    """The paper finds its eigenvalues by power iteration, so one arm has them both ways."""
    arms = (head_arm(task, "clipped", "sgd") for task in tasks)
    return [arm.measuring("spectrum", "spectrum_power") for arm in arms]


def perturbed(task: Task = SCRATCH_CIFAR10) -> list[Arm]:
    """Figure 1: plain SGD at fixed curvatures, beside the arms of the comparison that use SAM."""
    is_recorded = task == SCRATCH_CIFAR10
    one, table = (tuned_arm, compared_as_tuned) if is_recorded else (head_arm, compared)
    fixed = [one(task, head, "sgd", c) for head in HEADS for c in FIGURE_1_SWEEP]
    others = [arm for arm in table([task]) if not arm.has(method="sgd")]
    return [arm.measuring("profile") for arm in fixed + others]


def hyperbolicity(tasks: Iterable[Task] = FROZEN_TASKS) -> list[Arm]:
    """δ is of the features under the head, so one head is enough."""
    arms = (head_arm(task, "euclidean", "sgd") for task in tasks)
    return [arm.measuring("hyperbolicity", *DELTA_CONTROLS) for arm in arms]


TABLE_3 = Experiment(compared_as_tuned, TASKS, as_published())
SPECTRA = Experiment(spectra, (*TWO_NETWORKS, *FROZEN_TASKS), as_published_on_cifar())
FIGURES_2_AND_3 = Experiment(spectra_as_drawn, TWO_NETWORKS, as_published_on_cifar())
FIGURES_9_AND_10 = Experiment(convergence, SCRATCH_TASKS, as_published_on_cifar())
#: The rate alone changes how flat a minimum is, and how soon a network overfits.
SPECTRA_AT_ONE_RATE = replace(FIGURES_2_AND_3, design=lambda t: with_unmoved(spectra_as_drawn(t)))
LOSSES_AT_ONE_RATE = replace(FIGURES_9_AND_10, design=lambda t: with_unmoved(convergence(t)))
POWER_ITERATION = Experiment(power_iteration, [FROZEN_CIFAR10], [main_published_task()])
FIGURE_1 = Experiment(each(perturbed), [SCRATCH_CIFAR10], [main_published_task()])
DELTA = Experiment(hyperbolicity, FROZEN_TASKS, as_published())


def runs() -> list[dict[str, Any]]:
    figures = [FIGURE_1, FIGURES_2_AND_3, FIGURES_9_AND_10, SPECTRA_AT_ONE_RATE, LOSSES_AT_ONE_RATE]
    return cpu_runs([TABLE_3, SPECTRA, POWER_ITERATION, DELTA, *figures])
