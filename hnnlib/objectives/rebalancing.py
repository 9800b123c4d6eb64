"""What the long-tail baselines share."""

from torch import Tensor

from hnnlib.objectives.base import Stage
from hnnlib.objectives.task import TrainingTask


def training_counts(task: TrainingTask) -> Tensor:
    """Each class's training samples, as floats on the device. An empty class counts as one."""
    counts = task.data.train.class_counts(len(task.data.classes))
    return counts.clamp(min=1).float().to(task.device)


def share_done(stage: Stage, epoch: int, index: int) -> float:
    """How far training has come. It counts steps, so that a short run has every phase too."""
    return (epoch * stage.steps_per_epoch + index) / (stage.schedule.epochs * stage.steps_per_epoch)
