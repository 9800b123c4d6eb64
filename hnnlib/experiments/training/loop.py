"""The one training loop."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from hnnlib._utils import distributed
from hnnlib.datasets.batches import Batch, derive_seed, seeded_generator
from hnnlib.experiments.training import ranks
from hnnlib.experiments.training.devices import autocast
from hnnlib.experiments.training.methods import Stepping, make_learner, make_optimizer
from hnnlib.experiments.training.monitor import Monitor
from hnnlib.experiments.training.state import History, Snapshot, SnapshotKeeper
from hnnlib.objectives.base import Objective, Position, Stage
from hnnlib.objectives.evaluation import Evaluation

#: Clipping can keep a blown-up loss finite. No healthy loss comes near this.
MAX_LOSS = 1e6
#: SAM skips a step with a non-finite gradient. After this many, training is going nowhere.
MAX_SKIPPED_IN_A_ROW = 10


class Diverged(Exception):
    def __init__(self, step: int, reason: str) -> None:
        super().__init__(reason)
        self.step, self.reason = step, reason


class StageTrainer:
    """A stage with its optimiser and curvature learner."""

    def __init__(self, objective: Objective, stage: Stage, stepping: Stepping) -> None:
        self.stage, self.device = stage, objective.task.device
        self.objective = objective
        _unfreeze(stage)
        self.module = ranks.parallel(stage)
        self.optimizer = make_optimizer(stepping, stage, self.module)
        self.learner = make_learner(stepping, stage, self.optimizer, objective.validation_batches())
        self.steps_per_epoch = min(stage.steps_per_epoch, stepping.max_epoch_steps or 2**62)

    def step(self, batch: Batch, position: Position) -> Tensor:
        def closure() -> Any:
            self.optimizer.zero_grad()
            with autocast(self.device):
                loss = self.module(batch)
            loss.backward()
            return loss.detach()

        for group in self.optimizer.param_groups:
            group["lr"] = position.lr
        loss: Any = self.optimizer.step(closure)
        self.stage.after_step(batch, position)
        if self.learner is not None:
            self.learner.step(batch.x, batch.y)
        return loss

    def train_epoch(self, epoch: int, history: History, bar: tqdm) -> float:
        """Returns the mean loss. All randomness is reseeded, so each epoch can be run alone."""
        identity = (self.stage.task.seed, self.stage.name, epoch)
        torch.manual_seed(derive_seed(*identity, distributed.rank()))
        batches = self.stage.train().batches(epoch, seeded_generator(*identity))
        total, skipped_in_a_row = 0.0, 0
        for index, batch in enumerate(islice(batches, self.steps_per_epoch)):
            rate = self.stage.learning_rate(epoch * self.stage.steps_per_epoch + index)
            skipped = self.skipped_steps
            loss = float(distributed.average(self.step(batch, Position(epoch, rate))))
            history.steps += 1
            skipped_in_a_row = skipped_in_a_row + 1 if self.skipped_steps > skipped else 0
            if not abs(loss) < MAX_LOSS:
                raise Diverged(history.steps, f"the training loss was {loss:.3g}")
            if skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
                raise Diverged(
                    history.steps, f"{skipped_in_a_row} gradients in a row were not finite"
                )
            total += loss
            bar.update()
        return total / self.steps_per_epoch

    @property
    def skipped_steps(self) -> int:
        return getattr(self.optimizer, "skipped_steps", 0)

    def counts(self) -> Counter[str]:
        counts = Counter(skipped_steps=self.skipped_steps)
        return counts + (Counter() if self.learner is None else self.learner.counts)

    def snapshot(self, stage: int, epochs: int, history: History) -> Snapshot:
        return Snapshot(
            stage=stage,
            epochs=epochs,
            objective=self.objective.state_dict(),
            optimizer=self.optimizer.state_dict(),
            learner=None if self.learner is None else self.learner.state_dict(),
            history=history.state_dict(),
            generator=torch.get_rng_state(),
        )

    def restore(self, snapshot: Snapshot) -> None:
        self.objective.load_state_dict(snapshot.objective)  # building a learner may have moved c
        self.optimizer.load_state_dict(snapshot.optimizer)
        if self.learner is not None and snapshot.learner is not None:
            self.learner.load_state_dict(snapshot.learner)
        torch.set_rng_state(snapshot.generator)


def train(
    objective: Objective,
    stepping: Stepping,
    history: History,
    *,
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
            _unfreeze(stage)  # which weights are left trainable matters to later measurements
            continue
        resuming = resumed if resumed is not None and index == resumed.stage else None
        trainer = _start(objective, stage, stepping, fresh=resuming is None)
        if checkpoints is not None and resuming is not None:
            with checkpoints.loading():
                trainer.restore(resuming)
        done, epochs = resuming.epochs if resuming else 0, stage.schedule.epochs
        steps = trainer.steps_per_epoch
        with tqdm(
            desc=stage.name, initial=done * steps, total=epochs * steps, disable=not progress
        ) as bar:
            for epoch in range(done, epochs):
                loss = trainer.train_epoch(epoch, history, bar)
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


def _start(objective: Objective, stage: Stage, stepping: Stepping, fresh: bool) -> StageTrainer:
    torch.manual_seed(derive_seed(stage.task.seed, stage.name))
    if fresh:
        stage.begin()
        ranks.agree(objective)
    return StageTrainer(objective, stage, stepping)


def _unfreeze(stage: Stage) -> None:
    """Put the stage in training mode, with gradients for its trainable weights alone."""
    trainable = set(stage.trainable())
    for parameter in stage.parameters():
        parameter.requires_grad_(parameter in trainable)
    stage.train()


def _validate(objective: Objective, stage: Stage, history: History) -> Evaluation:
    """Rank 0's result, so that every rank takes the same decisions from it."""
    ranks.agree(objective)
    own = objective.evaluate(stage.model, "val")
    validation = ranks.from_first(lambda: own)
    if not math.isfinite(validation.metrics["nll"]):
        raise Diverged(history.steps, "the validation loss was not finite")
    return validation
