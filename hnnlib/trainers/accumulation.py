"""SAM and the learner for a trainer that owns the loop, and accumulates gradients in it."""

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
    """Keeps the batches of one optimiser step, so that SAM can take them all again.

    The trainer's own pass is SAM's first. The second draws the same random numbers, so that both
    see one loss, also with mixup or dropout. The trainer still unscales, clips and steps.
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
        #: What the next `start` goes on from.
        self.saved: dict[str, Any] = {}

    def start(
        self,
        optimizer: Optimizer,
        wrapper: nn.Module,
        model: nn.Module,
        val_batches: Iterable[Any] | None,
        prepare: Callable[[Any], Any] = lambda batch: batch,
    ) -> None:
        """The trainer calls `wrapper`, and does `prepare` to a batch. The learner calls `model`."""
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
        """Call it before each pass, with the owner of `training_step` and that pass's arguments."""
        if not self._kept:
            model = self.sam.model
            self._buffers = Copies(model.buffers() if self.rho else ())
            own = generators_of([owner, *model.modules()])
            self._generator_states = partial(generator_states, own, device_of(model))
        if not self.sam.perturbs:
            self._kept.clear()  # the learner needs only the last
        self._kept.append(((_copied(batch), *others), self._generator_states()))

    def sharpen(self, take_pass: Callable[..., Any], scaled: bool) -> None:
        """After a step's last backward pass, turn its gradients into SAM's.

        If they are not finite the step is skipped: by the trainer if it is `scaled`, or else here.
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
        """Call it after the optimiser's step. The learner sees that step's last batch."""
        if self.learner is not None and self._kept:
            (batch, *_), _ = self._kept[-1]
            self.learner.step(*self._unpack(batch))
        self.forget()

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers and lists."""
        if self.saved or not hasattr(self, "sam"):
            return self.saved
        learned = {} if self.learner is None else {"learner": self.learner.state_dict()}
        return {"sam": [self.sam.steps, self.sam.skipped_steps], **learned}


def _copied(batch: Any) -> Any:
    """A pass may change its batch, as by popping the labels."""
    return tree_map(lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else copy(leaf), batch)
