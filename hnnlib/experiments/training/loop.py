"""The training loop, and what it measures after each epoch and at the end."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm.auto import tqdm

from hnnlib._utils.model_state import preserved
from hnnlib.datasets.batches import derive_seed
from hnnlib.errors import DataError
from hnnlib.experiments.planning.settings import Capture
from hnnlib.experiments.training import ranks
from hnnlib.experiments.training.methods import Stepping
from hnnlib.experiments.training.state import History, SnapshotKeeper
from hnnlib.experiments.training.trainer import Diverged, StageTrainer, unfreeze
from hnnlib.measure.landscape import sharpness_curve
from hnnlib.nn.head import true_gradients
from hnnlib.nn.layers import find_ball
from hnnlib.objectives.base import Evaluation, Objective, Stage

#: The recorded sharpness is Eq. 69 at this radius.
SHARPNESS_RADIUS = 0.05
#: The number of training samples that are measured after each epoch, and at the end.
EPOCH_SAMPLES = 64
FINAL_SAMPLES = 1024


def train(
    objective: Objective,
    stepping: Stepping,
    history: History,
    *,
    capture: Capture = "off",
    progress: bool = False,
    observers: Sequence[Callable[[Stage, int], None]] = (),
    checkpoints: SnapshotKeeper | None = None,
) -> None:
    """Train each stage of the objective in turn, and add every epoch's results to `history`.

    Each of `observers` is called with the stage and the epoch's index after every epoch. With
    `checkpoints`, training continues from the last checkpoint, and writes new ones.
    """
    monitor, stages = Monitor(objective), objective.stages()
    resumed = None if checkpoints is None else checkpoints.restore(objective)
    if resumed is not None:
        history.load_state_dict(resumed.history)
    for index, stage in enumerate(stages):
        if resumed is not None and index < resumed.stage:
            unfreeze(stage)  # later measurements depend on which weights are trainable
            continue
        resuming = resumed if resumed is not None and index == resumed.stage else None
        trainer = _start(objective, stage, stepping, capture, fresh=resuming is None)
        if checkpoints is not None and resuming is not None:
            with checkpoints.loading():
                trainer.restore(resuming)
        done, epochs = resuming.epochs if resuming else 0, stage.schedule.epochs
        steps = trainer.steps_per_epoch
        first = done * steps + trainer.progress.steps
        bar = tqdm(desc=stage.name, initial=first, total=epochs * steps, disable=not progress)
        with bar, nullcontext() if checkpoints is None else checkpoints.holding_signals():
            for epoch in range(done, epochs):
                after_step = partial(
                    _checkpoint_if_due, checkpoints, trainer, index, epoch, history
                )
                loss = trainer.train_epoch(epoch, history, bar, after_step)
                validation = _validate(objective, stage, history)
                row = monitor.measure(stage, validation)
                history.epochs.append(
                    {"stage": stage.name, "epoch": epoch + 1, "train_loss": loss} | row
                )
                bar.set_postfix(loss=loss, val_accuracy=row["val_accuracy"], c=row["c"])
                stage.after_epoch(epoch, validation)
                for observe in observers:
                    observe(stage, epoch)
                if checkpoints is not None and checkpoints.due():
                    checkpoints.write(trainer.snapshot(index, epoch + 1, history))
        stage.end()
        history.counts += trainer.counts()


def _start(
    objective: Objective, stage: Stage, stepping: Stepping, capture: Capture, fresh: bool
) -> StageTrainer:
    """Return the stage's trainer. Unless the stage is `fresh`, it began in an earlier attempt."""
    torch.manual_seed(derive_seed(stage.task.seed, stage.name))
    if fresh:
        stage.begin()
        ranks.agree(objective)
    return StageTrainer(objective, stage, stepping, capture)


def _checkpoint_if_due(
    checkpoints: SnapshotKeeper | None,
    trainer: StageTrainer,
    stage: int,
    epoch: int,
    history: History,
) -> None:
    """Write a checkpoint in the middle of an epoch, if one is due and the stage allows it."""
    if checkpoints is not None and checkpoints.due(within_epoch=True) and trainer.stage.can_pause:
        trainer.catch_up(history)
        checkpoints.write(trainer.snapshot(stage, epoch, history))


def _validate(objective: Objective, stage: Stage, history: History) -> Evaluation:
    """Evaluate on the validation set. Every rank gets rank 0's result, so all decide alike."""
    ranks.agree(objective)
    own = objective.evaluate(stage.model, "val")
    validation = ranks.from_first(lambda: own)
    if not math.isfinite(validation.metrics.get("nll", 0)):
        raise Diverged(history.steps, "the validation loss was not finite")
    return validation


class Monitor:
    """Gathers each epoch's entries for the record's curves."""

    def __init__(self, objective: Objective) -> None:
        self.batches = objective.diagnostic_batches(EPOCH_SAMPLES)

    def measure(self, stage: Stage, validation: Evaluation) -> dict[str, float | None]:
        sharpness = _sharpness(stage.model, self.batches)
        return {
            "val_accuracy": validation.metrics.get("accuracy"),
            "val_nll": validation.metrics.get("nll"),
            "sharpness": sharpness if math.isfinite(sharpness) else None,
            **_geometry(stage.model),
        }


def final_results(objective: Objective) -> tuple[dict[str, float], dict[str, Any]]:
    """Return the trained model's metrics, and the details that are not single numbers.

    This is the only place where a run's metrics use the test set.
    """
    model = objective.model
    test, validation = objective.evaluate(model, "test"), objective.evaluate(model, "val")
    sample = objective.diagnostic_batches(FINAL_SAMPLES)
    with torch.no_grad(), preserved(model, training=False):
        right = torch.cat([model(x).argmax(1) == y for x, y in sample])
    metrics = test.metrics | {f"val_{name}": value for name, value in validation.metrics.items()}
    metrics |= {"train_accuracy": 100 * float(right.float().mean()), **_geometry(model)}
    metrics["sharpness"] = _sharpness(model, sample)
    head = find_ball(model)
    several = head is not None and head.c.numel() > 1
    return metrics, test.details | ({"curvatures": head.c.tolist()} if head and several else {})


def _sharpness(model: nn.Module, batches: list[tuple[Tensor, Tensor]]) -> float:
    def loss(batch: tuple[Tensor, Tensor]) -> Tensor:
        return F.cross_entropy(model(batch[0]), batch[1])

    params = [p for p in model.parameters() if p.requires_grad]
    if not params:
        return 0.0
    try:
        with preserved(model, training=False), true_gradients(model):
            return float(sharpness_curve(loss, params, [SHARPNESS_RADIUS], batches=batches))
    except DataError:  # the loss or its gradient is not finite
        return math.nan


def _geometry(model: nn.Module) -> dict[str, float]:
    """Return the model's c and, if it clips, its clipping radius.

    c is 0 for a Euclidean model, and the mean over the balls if there are several.
    """
    head = find_ball(model)
    if head is None:
        return {"c": 0.0}
    return {"c": float(head.c.mean())} | ({} if head.clip is None else {"clip": float(head.clip)})
