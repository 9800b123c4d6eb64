"""Whether the ball helps where the classes form a tree and the dimension is low."""

from collections.abc import Callable, Sequence
from typing import Any

from hnnbook.studies import causes_study
from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.experiment import Experiment, each
from hnnbook.studies.tasks import FROZEN_CIFAR100
from hnnbook.studies.tuning import Score, Search, as_recorded, tune

DIMENSIONS = (2, 4, 8, 16)
FLAT, FIXED, LEARNED = "Flat control", "Fixed c", "Learned c"
_ARMS = {
    FLAT: causes_study.STEPS[causes_study.FLAT_CONTROL],
    FIXED: causes_study.STEPS[causes_study.NEVER_MOVED],
    LEARNED: causes_study.STEPS[causes_study.LEARNED],
}
#: Krizhevsky's (2009) grouping of CIFAR-100's classes. Training never sees it.
_SUPERCLASSES = {
    "aquatic_mammals": "beaver dolphin otter seal whale",
    "fish": "aquarium_fish flatfish ray shark trout",
    "flowers": "orchid poppy rose sunflower tulip",
    "food_containers": "bottle bowl can cup plate",
    "fruit_and_vegetables": "apple mushroom orange pear sweet_pepper",
    "household_electrical_devices": "clock keyboard lamp telephone television",
    "household_furniture": "bed chair couch table wardrobe",
    "insects": "bee beetle butterfly caterpillar cockroach",
    "large_carnivores": "bear leopard lion tiger wolf",
    "large_man-made_outdoor_things": "bridge castle house road skyscraper",
    "large_natural_outdoor_scenes": "cloud forest mountain plain sea",
    "large_omnivores_and_herbivores": "camel cattle chimpanzee elephant kangaroo",
    "medium_mammals": "fox porcupine possum raccoon skunk",
    "non-insect_invertebrates": "crab lobster snail spider worm",
    "people": "baby boy girl man woman",
    "reptiles": "crocodile dinosaur lizard snake turtle",
    "small_mammals": "hamster mouse rabbit shrew squirrel",
    "trees": "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "vehicles_1": "bicycle bus motorcycle pickup_truck train",
    "vehicles_2": "lawn_mower rocket streetcar tank tractor",
}
PARENTS = {name: group for group, names in _SUPERCLASSES.items() for name in names.split()}


def heads(task: Task) -> list[Arm]:
    return [task.arm(name, **settings) for name, settings in _ARMS.items()]


TASKS = [FROZEN_CIFAR100.showing(dim=dim) for dim in DIMENSIONS]
HEADS = Experiment(each(heads), TASKS, TASKS, TASKS[:1])


def searched(arms: Sequence[Arm], usual_rate: Callable[[Arm], float], score: Score) -> list[Search]:
    return tune([arm.changed(lr=usual_rate(arm)) for arm in arms], score)


def measured(searches: Sequence[Search]) -> list[Arm]:
    return [search.arm.measuring("confusions") for search in searches]


def runs() -> list[dict[str, Any]]:
    return as_recorded(lambda *search: measured(searched(HEADS.arms("cpu"), *search)))
