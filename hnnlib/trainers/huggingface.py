"""SAM and the curvature learner in Hugging Face's `Trainer`."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset
from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import get_last_checkpoint

from hnnlib.optim.bilevel import Criterion
from hnnlib.optim.curvature import CurvatureLearner
from hnnlib.trainers.accumulation import Accumulation

#: The file in each checkpoint that holds the state of SAM and the learner.
STATE_FILE = "hnnlib_state.json"


class HyperbolicTrainer(Trainer):
    """A `transformers.Trainer` that trains with SAM, and learns c.

    Give it a plain optimiser, and not SAM. Before each optimiser step, `training_step` runs again
    at the perturbed weights, on every batch that was accumulated and with the same random numbers.

    Args:
        args: `Trainer`'s own arguments.
        criterion: The training loss for the learner, as `criterion(model(**batch), labels)`.
            torch's own losses are given only the logits.
        val_dataset: Held-out examples for the learner, which reads them in shuffled batches of
            `per_device_eval_batch_size`. Leave out both this and `criterion` to keep c fixed.
        rho: SAM's radius. At 0 there is no second pass.
        sam_options: `SAM`'s keywords `adaptive` and `every`.
        learner_options: Any of `CurvatureLearner`'s keywords.
        kwargs: `Trainer`'s own keywords.
    """

    def __init__(
        self,
        *args: Any,
        criterion: Criterion | None = None,
        val_dataset: Any = None,
        rho: float = 0.05,
        sam_options: Mapping[str, Any] | None = None,
        learner_options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self._accumulation = Accumulation(criterion, val_dataset, rho, sam_options, learner_options)
        self._val_dataset = val_dataset
        super().__init__(*args, **kwargs)
        self.add_callback(_Hooks(self._start, self._finish_step))
        # Set it on the instance, so that it also wraps a subclass's `training_step`, which may
        # change the gradients.
        vars(self)["training_step"] = self._both_passes

    @property
    def learner(self) -> CurvatureLearner | None:
        """The learner, once training has begun."""
        return self._accumulation.learner

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        folder, self._accumulation.saved = resume_from_checkpoint, {}
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)
        if folder and (path := Path(folder, STATE_FILE)).exists():
            self._accumulation.saved = json.loads(path.read_bytes())
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def save_model(self, output_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        super().save_model(output_dir, *args, **kwargs)
        if self.args.should_save:
            path = Path(output_dir or str(self.args.output_dir), STATE_FILE)
            path.write_text(json.dumps(self._accumulation.state_dict()), encoding="utf-8")

    def _both_passes(self, model: nn.Module, inputs: Any, *others: Any, **named: Any) -> Tensor:
        take_pass: Callable[..., Tensor] = partial(type(self).training_step, self, model, **named)
        self._accumulation.keep(self, self._prepare_inputs(inputs), *others)
        loss = take_pass(inputs, *others)
        if self.accelerator.sync_gradients:
            with patch.object(self, "log", lambda *_, **__: None):
                self._accumulation.sharpen(take_pass, scaled=self.accelerator.scaler is not None)
        return loss

    def _start(self) -> None:
        optimizer: Any = self.optimizer
        while type(optimizer).__name__ == "AcceleratedOptimizer":
            optimizer = optimizer.optimizer
        wrapper: Any = self.model_wrapped
        with self._bare_forward():
            self._accumulation.start(optimizer, wrapper.train(), wrapper, self._val_batches())

    def _val_batches(self) -> DataLoader[Any] | None:
        if self._val_dataset is None:
            return None
        # Take only the columns and the collator from the Trainer's loader. Stopping partway through
        # that loader would upset accelerate's record of the loaders in progress.
        own = self.get_test_dataloader(self._val_dataset)
        shuffle = not isinstance(own.dataset, IterableDataset)
        size = self.args.per_device_eval_batch_size
        return DataLoader(own.dataset, size, shuffle, collate_fn=own.collate_fn)

    def _finish_step(self) -> None:
        with self._bare_forward(), self.accelerator.autocast():
            self._accumulation.finish()

    def _bare_forward(self) -> AbstractContextManager[Any]:
        """Return a context in which the model has its original `forward`.

        accelerate wraps `forward` in autocast, which the learner could not then switch off.
        """
        model: Any = self.model
        return patch.object(model, "forward", getattr(model, "_original_forward", model.forward))


class _Hooks(TrainerCallback):
    def __init__(self, start: Callable[[], None], finish_step: Callable[[], None]) -> None:
        self.start, self.finish_step = start, finish_step

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.start()

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        self.finish_step()
