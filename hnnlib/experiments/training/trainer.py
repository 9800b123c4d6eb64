"""Taking the training steps of one stage.

The losses stay on the device until `catch_up` reads them, so that a step need not wait for it.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from hnnlib._utils import distributed
from hnnlib.datasets.batches import Batch, derive_seed, seeded_generator, skip
from hnnlib.experiments.planning.settings import Capture
from hnnlib.experiments.training import ranks, replay
from hnnlib.experiments.training.methods import Stepping, make_learner, make_optimizer
from hnnlib.experiments.training.mixed_precision import (
    REDUCED,
    autocast,
    check_gradient,
    convolution_kernels,
)
from hnnlib.experiments.training.state import EpochProgress, History, Snapshot
from hnnlib.objectives.base import Objective, Position, Stage
from hnnlib.optim.sam import SAM

#: A loss above this counts as divergence. Clipping can keep a diverged run's loss finite.
MAX_LOSS = 1e6
#: SAM skips a step with a non-finite gradient. This many in a row count as divergence.
MAX_SKIPPED_IN_A_ROW = 10
#: A loss scaler skips up to this many more, as it halves its first scale down to 1.
_SCALER_HALVINGS = 16


class Diverged(Exception):
    def __init__(self, step: int, reason: str) -> None:
        super().__init__(reason)
        self.step, self.reason = step, reason


class StageTrainer:
    """Trains one stage, with its own optimiser and curvature learner."""

    def __init__(
        self, objective: Objective, stage: Stage, stepping: Stepping, capture: Capture = "off"
    ) -> None:
        self.objective, self.stage, self.device = objective, stage, objective.task.device
        self.precision = stepping.precision
        unfreeze(stage)
        self.module: Callable[[Batch], Tensor]
        self.module = module = ranks.parallel(stage)
        self.optimizer = make_optimizer(stepping, stage, module)
        self.sam = self.optimizer if isinstance(self.optimizer, SAM) else None
        self.scaler = None if self.sam is None else self.sam.scaler
        self.learner = make_learner(stepping, stage, self.optimizer, objective.validation_batches)
        self.steps_per_epoch = min(stage.steps_per_epoch, stepping.max_epoch_steps or 2**62)
        self.progress = EpochProgress()
        #: The loss of each step that `catch_up` has not read yet, and whether it was skipped.
        self._unread: list[tuple[Tensor, Tensor]] = []
        self._rate: Tensor | None = None
        self._replayed: replay.Replayed | None = None
        self.kernels = partial(convolution_kernels, self.precision, fastest=capture != "off")
        if capture == "compiled":
            self.module = replay.compiled(module)
        obstacle = replay.obstacle(type(objective), stepping.learner_options)
        if capture != "off" and replay.can_capture(self.device) and obstacle is None:
            self._rate = torch.zeros((), device=self.device)
            self._replayed = replay.Replayed(self._update_weights, self.device)
            if self.learner is not None:
                vars(self.learner)["update"] = replay.Replayed(self.learner.update, self.device)

    @property
    def replays(self) -> bool:
        return self._replayed is not None

    def step(self, batch: Batch, position: Position) -> Tensor:
        with self.kernels():
            return self._step(batch, position)

    def _step(self, batch: Batch, position: Position) -> Tensor:
        rate = position.lr if self._rate is None else self._rate.fill_(position.lr)
        for group in self.optimizer.param_groups:
            group.update(lr=rate, capturable=self.replays)
        steps, perturbs = (0, False) if self.sam is None else (self.sam.steps, self.sam.perturbs)
        update = self._replayed or self._update_weights
        loss = update(batch.x, batch.y, batch.extra, perturbs).clone()
        if self.sam is not None:
            # Replaying a CUDA graph runs no Python, so SAM's counting and warning are done here.
            self.sam.steps = steps + 1
            if self.replays:
                self.sam.skips.review(self.sam.steps, self.scaler is not None, known=False)
        self.stage.after_step(batch, position)
        if self.learner is not None:
            with autocast(self.device, self.precision):
                self.learner.step(batch.x, batch.y)
        return loss

    def _update_weights(self, x: Tensor, y: Any, extra: dict[str, Any], perturbs: bool) -> Any:
        """Take one optimiser step, and return its loss.

        `perturbs` is not read. It makes `Replayed` capture separate graphs for steps with one pass
        and with two.
        """

        def closure() -> Any:
            self.optimizer.zero_grad()
            with autocast(self.device, self.precision):
                loss = self.module(Batch(x, y, extra))
            (loss if self.scaler is None else self.scaler.scale(loss)).backward()
            return loss.detach()

        return self.optimizer.step(closure)

    def train_epoch(
        self, epoch: int, history: History, bar: tqdm, after_step: Callable[[], None] = lambda: None
    ) -> float:
        """Train for one epoch, or for the rest of a resumed one, and return its mean loss.

        Each epoch seeds its own random numbers, so they do not depend on the epochs before it.
        """
        identity = (self.stage.task.seed, self.stage.name, epoch)
        torch.manual_seed(derive_seed(*identity, distributed.rank()))
        batches = self.stage.train().batches(epoch, seeded_generator(*identity))
        if done := self.progress.steps:
            skip(batches, done)
            self._restore_generators()
        # At its end, islice drops the iterator, which releases the loader's workers.
        batches = islice(batches, self.steps_per_epoch - done)
        for index, batch in enumerate(batches, done):
            if self.precision in REDUCED and history.steps == index == 0:
                check_gradient(self.stage, batch, self.precision)
            rate = self.stage.learning_rate(epoch * self.stage.steps_per_epoch + index)
            loss = self.step(batch, Position(epoch, rate))
            skipped = loss.new_zeros(()) if self.sam is None else self.sam.skipped_last.clone()
            self._unread.append((loss, skipped))
            bar.update()
            after_step()
        self.catch_up(history)
        total, self.progress = self.progress.total_loss, EpochProgress()
        return total / self.steps_per_epoch

    def catch_up(self, history: History) -> None:
        """Read the losses since the last call, and add those steps to `history` and `progress`.

        It raises `Diverged` at the first step whose loss was too large, or that was one skip too
        many.
        """
        if not self._unread:
            return
        losses, skips = (torch.stack(column) for column in zip(*self._unread, strict=True))
        self._unread, progress = [], self.progress
        patience = MAX_SKIPPED_IN_A_ROW + (0 if self.scaler is None else _SCALER_HALVINGS)
        for loss, skipped in zip(distributed.average(losses).tolist(), skips.tolist(), strict=True):
            history.steps += 1
            progress.steps += 1
            progress.total_loss += loss
            progress.skipped_in_a_row = progress.skipped_in_a_row + 1 if skipped else 0
            if not abs(loss) < MAX_LOSS:
                raise Diverged(history.steps, f"the training loss was {loss:.3g}")
            if progress.skipped_in_a_row >= patience:
                raise Diverged(history.steps, f"{patience} gradients in a row were not finite")

    def counts(self) -> Counter[str]:
        counts = Counter(skipped_steps=0 if self.sam is None else self.sam.skipped_steps)
        return counts + (Counter() if self.learner is None else self.learner.counts)

    def snapshot(self, stage: int, epochs: int, history: History) -> Snapshot:
        own = None if self.device.type == "cpu" else torch.get_device_module(self.device)
        return Snapshot(
            stage=stage,
            epochs=epochs,
            objective=self.objective.state_dict(),
            optimizer=self.optimizer.state_dict(),
            learner=None if self.learner is None else self.learner.state_dict(),
            history=history.state_dict(),
            generator=torch.get_rng_state(),
            device_generator=None if own is None else own.get_rng_state(self.device),
            progress=asdict(self.progress),
            scaler=None if self.scaler is None else self.scaler.state_dict(),
        )

    def restore(self, snapshot: Snapshot) -> None:
        self.objective.load_state_dict(snapshot.objective)  # starting the learner may have moved c
        # Keep the current parameter groups. They hold only settings, and the choice of kernels that
        # suits this device.
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict(snapshot.optimizer | {"param_groups": groups})
        if self.learner is not None and snapshot.learner is not None:
            self.learner.load_state_dict(snapshot.learner)
        if self.scaler is not None and snapshot.scaler is not None:
            self.scaler.load_state_dict(snapshot.scaler)
        self.progress = EpochProgress(**snapshot.progress)
        self._generators = snapshot.generator, snapshot.device_generator
        self._restore_generators()

    def _restore_generators(self) -> None:
        on_cpu, on_device = self._generators
        torch.set_rng_state(on_cpu)
        if on_device is not None and self.device.type != "cpu":
            torch.get_device_module(self.device).set_rng_state(on_device, self.device)


def unfreeze(stage: Stage) -> None:
    """Put the stage in training mode, with gradients for its trainable weights alone."""
    trainable = set(stage.trainable())
    for parameter in stage.parameters():
        parameter.requires_grad_(parameter in trainable)
    stage.train()
