"""What the baselines for noisy labels share: a small set of trusted samples."""

import math
from dataclasses import replace
from typing import Any, Generic, TypeVar

import torch

from hnnlib.backbones.classifier import Classifier
from hnnlib.datasets.batches import Batch
from hnnlib.datasets.feeding import Feed
from hnnlib.objectives.base import Objective, Stage
from hnnlib.objectives.schedule import Schedule
from hnnlib.objectives.selection import BestWeights
from hnnlib.objectives.task import TrainingTask, make_classifier


class CleanSetObjective(Objective):
    """A model that learns from noisy labels, and a teacher that learns from the clean set.

    The teacher is Euclidean and takes plain steps, so that runs which differ in `geometry` or
    `method` differ in the student alone.
    """

    replayable = False

    def __init__(self, task: TrainingTask, options: Any) -> None:
        super().__init__(task, options)
        self.clean = task.data.extra.get("clean", task.data.validation)
        self.best = BestWeights(self.model)
        self.teacher_architecture = replace(task.architecture, geometry="euclidean", dim=None)
        self.teacher = make_classifier(self.teacher_architecture, task.pretrained)
        self.teacher.standardize.load_state_dict(self.model.standardize.state_dict())

    def clean_batches(self, steps: int, generator: torch.Generator) -> Feed[Batch]:
        """`steps` batches, from as many shuffles of the clean set as that takes."""
        loader = self.task.loader(self.clean)
        # Shuffled at once, while the ranks' generators are still sure to agree.
        passes = range(math.ceil(steps / len(loader)))
        order = [indices for _ in passes for indices in loader.epoch_indices(generator)][:steps]
        views = ((loader.view(i, generator), loader.labels(i)) for i in order)
        return Feed(Batch, views, loader.device)

    def labels(self) -> tuple[str, ...]:
        if "clean" in self.task.data.extra:
            return ()
        return ("The validation split is also the clean set, so its metrics are optimistic.",)


Owner = TypeVar("Owner", bound=CleanSetObjective)


class ObjectiveStage(Stage, Generic[Owner]):
    """A stage that can reach its objective."""

    objective: Owner
    on_clean_set = False

    def __init__(self, name: str, objective: Owner, model: Classifier, schedule: Schedule) -> None:
        super().__init__(name, model, objective.task, schedule)
        # Not as a submodule, or the loop would freeze the teacher, and SAM and DDP would copy it.
        object.__setattr__(self, "objective", objective)
        if self.on_clean_set:
            self.loader = self.task.loader(objective.clean)
