"""SAM and the curvature learner as a Lightning callback."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import nn
from torchmetrics import Metric

from hnnlib.optim.bilevel import Criterion
from hnnlib.optim.curvature import CurvatureLearner
from hnnlib.trainers.accumulation import Accumulation


class HyperbolicCallback(Callback):
    """Trains with SAM, and learns c, under Lightning's automatic optimisation.

    Have `configure_optimizers` return a plain optimiser, and not SAM. Before each of its steps,
    `training_step` and the hooks around `backward` run again at the perturbed weights, on every
    batch that was accumulated. They draw the same random numbers, and log nothing.

    Args:
        criterion: The training loss, as `criterion(model(x), y)`, for the learner.
        val_batches: Held-out batches for the learner. Leave out both these and `criterion` to keep
            c fixed.
        rho: SAM's radius. At 0 there is no second pass.
        sam_options: `SAM`'s keywords `adaptive` and `every`.
        learner_options: Any of `CurvatureLearner`'s keywords.
        model: The part of the LightningModule that maps x to logits, if its `forward` does not.
    """

    def __init__(
        self,
        criterion: Criterion | None = None,
        val_batches: Iterable[Any] | None = None,
        *,
        rho: float = 0.05,
        sam_options: Mapping[str, Any] | None = None,
        learner_options: Mapping[str, Any] | None = None,
        model: nn.Module | None = None,
    ) -> None:
        self._accumulation = Accumulation(criterion, val_batches, rho, sam_options, learner_options)
        self._val_batches, self._model, self._stepped = val_batches, model, False

    @property
    def learner(self) -> CurvatureLearner | None:
        """The learner, once training has begun."""
        return self._accumulation.learner

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._refuse_unsuitable(pl_module)
        strategy, accumulation = trainer.strategy, self._accumulation

        def prepare(batch: Any) -> Any:
            batch = trainer.precision_plugin.convert_input(batch)
            return strategy.batch_to_device(pl_module._on_before_batch_transfer(batch))

        def training_step(*args: Any) -> Any:
            if not trainer.fit_loop._skip_backward:  # weight averaging skips it in its last epoch
                accumulation.keep(pl_module, *args)
            return type(strategy).training_step(strategy, *args)

        def optimizer_step(optimizer: Any, closure: Any, *args: Any, **kwargs: Any) -> Any:
            def both_passes() -> Any:
                loss = closure()
                scaled = getattr(trainer.precision_plugin, "scaler", None) is not None
                accumulation.sharpen(partial(_pass_again, trainer), scaled)
                return loss

            self._stepped = True
            return type(strategy).optimizer_step(strategy, optimizer, both_passes, *args, **kwargs)

        if trainer.global_step:  # a second `fit` goes on from the first
            accumulation.saved = accumulation.state_dict()
        model = pl_module if self._model is None else self._model
        wrapper = pl_module if strategy.model is None else strategy.model
        accumulation.start(trainer.optimizers[0], wrapper, model, self._val_batches, prepare)
        # Replace the strategy's methods instead of using hooks, because another callback's hook
        # could change the batch after ours has run, or the gradients before it.
        vars(strategy).update(training_step=training_step, optimizer_step=optimizer_step)

    def _refuse_unsuitable(self, module: LightningModule) -> None:
        arguments = inspect.signature(module.training_step).parameters
        if not module.automatic_optimization or "dataloader_iter" in arguments:
            raise TypeError(
                "HyperbolicCallback cannot repeat a training_step that optimises manually or takes "
                "dataloader_iter. Call hnnlib.SAM and CurvatureLearner there, as in a plain loop."
            )
        lacks_forward = getattr(module.forward, "__func__", None) is LightningModule.forward
        if lacks_forward and self._model is None and self._val_batches is not None:
            raise TypeError(
                f"{type(module).__name__} has no forward for the learner to call. Define one, or "
                "give HyperbolicCallback the network as model=."
            )

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for name in ("training_step", "optimizer_step"):
            vars(trainer.strategy).pop(name, None)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._accumulation.forget()  # an epoch may have been left early

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self._stepped:
            self._stepped = False
            with trainer.precision_plugin.train_step_context():
                self._accumulation.finish()

    def state_dict(self) -> dict[str, Any]:
        return self._accumulation.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._accumulation.saved = state_dict


def _pass_again(trainer: Trainer, *args: Any) -> None:
    strategy = trainer.strategy
    with _unrecorded(trainer):
        output: Any = type(strategy).training_step(strategy, *args)
        if output is not None:
            loss = output["loss"] if isinstance(output, Mapping) else output
            strategy.backward(loss / trainer.accumulate_grad_batches, trainer.optimizers[0])


@contextmanager
def _unrecorded(trainer: Trainer) -> Iterator[None]:
    """Keep a pass at perturbed weights out of the logs and the metrics."""
    module = trainer.lightning_module
    metrics = [metric for metric in module.modules() if isinstance(metric, Metric)]
    states = [metric.metric_state | {"_update_count": metric.update_count} for metric in metrics]
    # Metrics change their state in place, so give them a temporary one.
    for metric in metrics:
        for name, state in metric.metric_state.items():
            setattr(metric, name, [] if isinstance(state, list) else state.clone())
    try:
        with ExitStack() as stack:
            for owner in (module, *trainer.callbacks):  # type: ignore[attr-defined]
                stack.enter_context(patch.object(owner, "log", lambda *_, **__: None, create=True))
            yield
    finally:
        for metric, before in zip(metrics, states, strict=True):
            vars(metric).update(before)
