"""Every table and figure of the book, by name, with the experiment that it is drawn from.

The modules of this package are plain data. `definition` says what their fields mean.
"""

from typing import NamedTuple

from hnnbook.experiments import (
    causes,
    classification,
    few_shot,
    learner,
    long_tail,
    noisy_labels,
    poster,
    step_size,
)
from hnnbook.experiments.definition import Experiment, Task
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.validation import nearest

__all__ = ["COSTS", "ITEMS", "PAPERS_ITEMS", "Experiment", "Item", "Task", "find_item"]


class Item(NamedTuple):
    #: The notebook that shows it.
    chapter: str
    experiment: Experiment


#: What `make reproduce` does unless it is given ITEMS.
PAPERS_ITEMS = {
    "table3": Item("classification", classification.TABLE_3),
    "table4": Item("long_tail", long_tail.TABLE_4),
    "table5": Item("long_tail", long_tail.TABLE_5),
    "table6": Item("long_tail", long_tail.TABLE_6),
    "table7": Item("noisy_labels", noisy_labels.TABLE_7),
    "table8": Item("few_shot", few_shot.TABLE_8),
    "table9": Item("curvature", few_shot.TABLE_9),
    "table10": Item("curvature", long_tail.TABLE_10),
    "table11": Item("sensitivity", long_tail.TABLE_11),
    "table12": Item("sensitivity", classification.TABLE_12),
    "table13": Item("speed", classification.TABLE_13),
    "table14": Item("speed", classification.TABLE_14),
    "figure1": Item("curvature", classification.FIGURE_1),
    "figure2": Item("sharpness", classification.FIGURE_2),
    "figure3": Item("sharpness", classification.FIGURE_3),
    "figure4": Item("long_tail", long_tail.FIGURE_4),
    "figure5": Item("long_tail", long_tail.FIGURE_4),
    "figure6": Item("noisy_labels", noisy_labels.FIGURE_6),
    "figure7": Item("few_shot", few_shot.FIGURE_7),
    "figure8": Item("classification", classification.FIGURE_8),
    "figure9": Item("classification", classification.FIGURE_9),
    "figure10": Item("classification", classification.FIGURE_10),
    "poster_benchmarks": Item("clipping", poster.BENCHMARKS),
    "poster_few_shot": Item("clipping", poster.FEW_SHOT),
    "poster_gradients": Item("clipping", poster.GRADIENTS),
    "poster_features": Item("clipping", poster.FEATURES),
    "poster_attacks": Item("clipping", poster.ATTACKS),
    "poster_ood": Item("clipping", poster.DETECTION),
    "poster_dimension": Item("clipping", poster.DIMENSION),
    "poster_radius": Item("clipping", poster.RADIUS),
}
ITEMS = PAPERS_ITEMS | {
    "delta": Item("classification", classification.DELTA),
    "power_iteration": Item("sharpness", classification.POWER_ITERATION),
    "step_size": Item("sensitivity", step_size.STEP_SIZE),
    "causes": Item("causes", causes.CLIPPED_STEPS),
    "causes_plain": Item("causes", causes.PLAIN_STEPS),
    "sweep": Item("sweep", learner.SWEEP),
    "ablation": Item("sweep", learner.ABLATION),
    "variants": Item("sweep", learner.VARIANTS),
    "hierarchies": Item("hierarchies", learner.HIERARCHIES),
}
#: These items train nothing. Each measures this cost of a few steps.
COSTS = {"table13": "seconds", "table14": "peak_bytes"}


def find_item(name: str) -> Item:
    if name not in ITEMS:
        raise SettingsError(
            f"There is no item {name!r}. {nearest(name, ITEMS)} The items are {', '.join(ITEMS)}."
        )
    return ITEMS[name]
