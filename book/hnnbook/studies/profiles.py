"""What each scale means, beyond the tasks that an experiment lists for it."""

from dataclasses import dataclass, field, replace
from typing import Any

from hnnbook.studies.arms import Task
from hnnbook.studies.classification_study import main_published_task
from hnnbook.studies.experiment import Scale
from hnnbook.studies.noisy_labels_study import STAND_IN_NOISE

#: Enough to train every arm for real, with an update of the learner, and no more.
QUICK = {"epochs": 2, "train_size": 300, "batch_size": 27}


@dataclass(frozen=True)
class ScaleProfile:
    #: Stands in for every task's data, unless a reader names other data.
    dataset: str | None = None
    #: For every run: on the profile's data, on a reader's, and further ones for few-shot runs.
    settings: dict[str, Any] = field(default_factory=dict)
    settings_on_other_data: dict[str, Any] = field(default_factory=dict)
    episode_settings: dict[str, Any] = field(default_factory=dict)
    #: What a task is about. Its other settings suit its own data alone. None keeps them all.
    kept_on_other_data: tuple[str, ...] | None = ("objective", "imbalance", "noise", "shots")
    #: Replaces the tasks of the studies that the paper lacks.
    main_task: Task | None = None
    #: The most seeds for which a chapter fits models to an exact minimum.
    exact_seeds: int | None = None

    def moved(self, task: Task, data: Task) -> Task:
        """`task` on the data of `data`."""
        settings, kept = task.inherent | task.settings, self.kept_on_other_data
        if kept is not None and "dim" in task.shown:
            kept = (*kept, "dim")
        settings = {k: v for k, v in settings.items() if kept is None or k in kept}
        if isinstance(settings.get("noise"), str):
            settings["noise"] = STAND_IN_NOISE
        return replace(data, settings=settings | data.settings, shown=task.shown, seeds=task.seeds)


PROFILES: dict[Scale, ScaleProfile] = {
    "cpu": ScaleProfile(),
    "quick": ScaleProfile(
        dataset="digits",
        settings=QUICK,
        # Other data may have fewer samples than that, above all once it is cut to a long tail.
        settings_on_other_data={"epochs": 2, "max_epoch_steps": 10},
        # The digits' ten classes leave two each for validation and test.
        episode_settings={"ways": 2, "batch_size": 4, "epoch_episodes": 40, "test_episodes": 20},
        exact_seeds=1,
    ),
    "paper": ScaleProfile(kept_on_other_data=None, main_task=main_published_task()),
}
