"""SAM and the learner for a trainer that runs the loop itself, and may accumulate gradients."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, nullcontext
from copy import copy
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_map

from hnnlib._utils.calling import unpacked
from hnnlib._utils.model_state import Copies, device_of
from hnnlib._utils.model_wrappers import find_ddp, unwrapped
from hnnlib._utils.randomness import generator_states, generators_of
from hnnlib.optim.bilevel import Criterion
from hnnlib.optim.curvature import CurvatureLearner
from hnnlib.optim.sam import SAM, needs_closure
from hnnlib.optim.second_pass import gradients_of, take_second_pass, total_norm


class Accumulation:
    """Keeps the batches of one optimiser step, so that SAM can run them all again.

    The trainer's own pass is SAM's first. The second draws the same random numbers, so that both
    see the same loss, even with mixup or dropout. The trainer still unscales the gradients, clips
    them and steps the optimiser.
    """

    sam: SAM
    learner: CurvatureLearner | None = None

    def __init__(
        self,
        criterion: Criterion | None,
        validation: object,
        rho: float,
        sam_options: Mapping[str, Any] | None,
        learner_options: Mapping[str, Any] | None,
    ) -> None:
        self.criterion, self.rho = criterion, rho
        self.sam_options, self.learner_options = sam_options or {}, learner_options or {}
        if (criterion is None) != (validation is None) or (learner_options and criterion is None):
            raise ValueError(
                "To learn c, give both a criterion and validation data. For SAM alone, give "
                "neither, and no learner_options."
            )
        if others := self.sam_options.keys() - {"adaptive", "every"}:
            raise ValueError(
                f"sam_options takes 'adaptive' and 'every', not {sorted(others)}. The trainer "
                "scales and clips the gradients itself."
            )
        #: The state that the next call of `start` resumes from.
        self.saved: dict[str, Any] = {}

    def start(
        self,
        optimizer: Optimizer,
        wrapper: nn.Module,
        model: nn.Module,
        val_batches: Iterable[Any] | None,
        prepare: Callable[[Any], Any] = lambda batch: batch,
    ) -> None:
        """Build SAM and the learner, and load any saved state.

        `wrapper` is the module that the trainer calls, and `model` is the one that the learner
        calls. `prepare` does to a validation batch what the trainer does to a training batch.
        """
        if self.rho and (isinstance(optimizer, SAM) or needs_closure(optimizer)):
            raise TypeError(
                f"The trainer's optimiser is a {type(optimizer).__name__}, which takes passes of "
                "its own. Give it a plain one, such as SGD or AdamW, or pass rho=0."
            )
        self.sam = SAM(optimizer, wrapper, self.rho, **self.sam_options)
        self.sam.steps, self.sam.skipped_steps = self.saved.get("sam", (0, 0))
        self._unpack = self.learner_options.get("unpack") or partial(unpacked, unwrapped(model))
        if self.criterion is not None and val_batches is not None:
            options = {**self.learner_options, "unpack": lambda batch: self._unpack(prepare(batch))}
            self.learner = CurvatureLearner(model, self.criterion, val_batches, self.sam, **options)
            if "learner" in self.saved:
                self.learner.load_state_dict(self.saved["learner"])
        self.saved = {}
        self.forget()

    def forget(self) -> None:
        self._kept: list[tuple[tuple[Any, ...], ExitStack]] = []
        self._sharpened = False

    def keep(self, owner: object, batch: Any, *others: Any) -> None:
        """Store a pass's arguments and the random state. Call it before each pass.

        `owner` is the object that has `training_step`. Its random generators are saved too.
        """
        if not self._kept:
            model = self.sam.model
            self._buffers = Copies(model.buffers() if self.rho else ())
            own = generators_of([owner, *model.modules()])
            self._generator_states = partial(generator_states, own, device_of(model))
        if not self.sam.perturbs:
            self._kept.clear()  # the learner needs only the last batch
        self._kept.append(((_copied(batch), *others), self._generator_states()))

    def sharpen(self, take_pass: Callable[..., Any], scaled: bool) -> None:
        """Replace the gradients with SAM's. Call it after a step's last backward pass.

        If they are not finite, the step is skipped. A trainer with a loss scaler (`scaled`) does
        that itself. For any other, the gradients are dropped here.
        """
        sam, ddp = self.sam, find_ddp(self.sam.model)
        if self._sharpened or not (self.rho and self._kept and gradients_of(sam)):
            return

        def closure() -> None:
            for count, ((batch, *others), first_states) in enumerate(self._kept, 1):
                first_states.close()
                with ddp.no_sync() if ddp and count < len(self._kept) else nullcontext():
                    take_pass(_copied(batch), *others)

        self._sharpened, perturbs = True, sam.perturbs
        sam.steps += 1
        if perturbs:
            with self._generator_states():
                take_second_pass(sam, sam.model, closure, sam.rho, sam.adaptive, self._buffers)
        skip = sam.skips.note(total_norm(gradients_of(sam)))
        if not perturbs:
            self._buffers.restore_if(skip)
        if known := not scaled and bool(skip):
            sam.zero_grad()  # optimisers leave a weight with no gradient alone
        sam.skips.review(sam.steps, scaled, known)

    def finish(self) -> None:
        """Step the learner on the last batch, and drop the batches. Call it after the optimiser."""
        if self.learner is not None and self._kept:
            (batch, *_), _ = self._kept[-1]
            self.learner.step(*self._unpack(batch))
        self.forget()

    def state_dict(self) -> dict[str, Any]:
        """Return the state of SAM and the learner, as plain numbers and lists."""
        if self.saved or not hasattr(self, "sam"):
            return self.saved
        learned = {} if self.learner is None else {"learner": self.learner.state_dict()}
        return {"sam": [self.sam.steps, self.sam.skipped_steps], **learned}


def _copied(batch: Any) -> Any:
    """Return a copy of the batch, since a pass may change it, as by popping the labels."""
    return tree_map(lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else copy(leaf), batch)
