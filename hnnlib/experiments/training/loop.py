"""The one training loop."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from tqdm.auto import tqdm

from hnnlib.datasets.batches import derive_seed
from hnnlib.experiments.planning.settings import Capture
from hnnlib.experiments.training import ranks
from hnnlib.experiments.training.methods import Stepping
from hnnlib.experiments.training.monitor import Monitor
from hnnlib.experiments.training.state import History, SnapshotKeeper
from hnnlib.experiments.training.trainer import Diverged, StageTrainer, unfreeze
from hnnlib.objectives.base import Evaluation, Objective, Stage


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
    """Train every stage, adding to `history`. `observers` are called after each epoch."""
    monitor, stages = Monitor(objective), objective.stages()
    resumed = None if checkpoints is None else checkpoints.restore(objective)
    if resumed is not None:
        history.load_state_dict(resumed.history)
    for index, stage in enumerate(stages):
        if resumed is not None and index < resumed.stage:
            unfreeze(stage)  # which weights are left trainable matters to later measurements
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
                pause = partial(_pause, checkpoints, trainer, index, epoch, history)
                loss = trainer.train_epoch(epoch, history, bar, pause)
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
    torch.manual_seed(derive_seed(stage.task.seed, stage.name))
    if fresh:
        stage.begin()
        ranks.agree(objective)
    return StageTrainer(objective, stage, stepping, capture)


def _pause(
    checkpoints: SnapshotKeeper | None,
    trainer: StageTrainer,
    stage: int,
    epoch: int,
    history: History,
) -> None:
    if checkpoints is not None and checkpoints.due(within_epoch=True) and trainer.stage.can_pause:
        trainer.catch_up(history)
        checkpoints.write(trainer.snapshot(stage, epoch, history))


def _validate(objective: Objective, stage: Stage, history: History) -> Evaluation:
    """Rank 0's result, so that every rank takes the same decisions from it."""
    ranks.agree(objective)
    own = objective.evaluate(stage.model, "val")
    validation = ranks.from_first(lambda: own)
    if not math.isfinite(validation.metrics.get("nll", 0)):
        raise Diverged(history.steps, "the validation loss was not finite")
    return validation
