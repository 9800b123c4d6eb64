"""Sharpness-aware minimisation (Foret et al., 2021; Eq. 131)."""

import inspect
import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib._utils.model_state import Copies
from hnnlib._utils.model_wrappers import find_ddp, refuse_sharded
from hnnlib.optim.lost_steps import USE_TRAINERS, Skips, excuse_gradients, refuse_stray_gradients
from hnnlib.optim.second_pass import (
    gradients_of,
    take_pass,
    take_second_pass,
    total_norm,
    weights_of,
    weights_with_gradients,
)


class SAM(Optimizer):
    """Sharpness-aware minimisation, as a wrapper around any optimiser.

    A step finds the gradient g at the weights w, and then steps `optimizer` with the gradient at
    w + ρ·g/‖g‖. SAM shares that optimiser's groups and state, so a scheduler may drive either one.
    BatchNorm's running statistics see only the unperturbed pass.

    A step with a non-finite gradient leaves the weights as they were, and adds one to
    `skipped_steps`. Ten skips within 100 steps give a warning, or 26 with a `scaler`. To decide on
    a skip, each step waits for the device once. With a `fused=True` optimiser, SAM waits only once
    in 100 steps, to read the count.

    Args:
        optimizer: An instance of any optimiser. One that needs a closure, as LBFGS does, gets SAM's
            gradient at each point that it tries.
        model: The module that the closure calls. Pass the DDP wrapper if there is one. Each rank
            then perturbs along its own gradient, and only the second pass is synchronised. With
            `static_graph`, DDP synchronises both passes, so all ranks perturb alike.
        rho: The radius ρ of the perturbation. At 0, a step is a plain one with a single pass.
        scaler: A `GradScaler`. The closure calls `scaler.scale(loss).backward()`, and `step`
            unscales the gradients and updates the scaler.
        max_grad_norm: Clip the final, unscaled gradient to this norm.
        adaptive: Scale each weight's perturbation by its magnitude (Kwon et al., 2021), so that
            it does not depend on how the weights are scaled. It suits a ρ about ten times larger.
        every: Perturb once in this many steps, and take plain steps in between.

    >>> model = nn.Linear(1, 1, bias=False)
    >>> _ = nn.init.ones_(model.weight)
    >>> optimizer = SAM(torch.optim.SGD(model.parameters(), lr=0.1), model, rho=0.5)
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = model.weight.square().sum()
    ...     loss.backward()
    ...     return loss
    >>> _ = optimizer.step(closure)  # 1 − 0.1·2·(1 + 0.5)
    >>> model.weight.data
    tensor([[0.7000]])
    """

    def __init__(
        self,
        optimizer: Optimizer,
        model: nn.Module,
        rho: float = 0.05,
        *,
        scaler: torch.amp.GradScaler | None = None,
        max_grad_norm: float | None = None,
        adaptive: bool = False,
        every: int = 1,
    ) -> None:
        # Optimizer.__init__ is not called, because __getattr__ returns the wrapped optimiser's
        # groups and state.
        if not isinstance(optimizer, Optimizer) or not isinstance(model, nn.Module):
            raise TypeError("SAM takes a built optimiser and then its model: SAM(SGD(...), model).")
        if not 0 <= rho < math.inf:
            raise ValueError(f"rho must be finite and at least 0, not {rho}.")
        if every < 1:
            raise ValueError(f"every must be at least 1, not {every}.")
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise ValueError(f"max_grad_norm must be positive, not {max_grad_norm}.")
        refuse_sharded(model)
        self.optimizer = optimizer
        self.model = model
        self.rho = rho
        self.scaler = scaler if scaler is not None and scaler.is_enabled() else None
        self.max_grad_norm = max_grad_norm
        self.adaptive = adaptive
        self.every = every
        self.steps = 0
        if needs_closure(optimizer) and (self.scaler or max_grad_norm):
            raise ValueError(f"{type(optimizer).__name__} cannot take a scaler or max_grad_norm.")
        self.skips = Skips()
        excuse_gradients(gradients_of(self))

    @property
    def skipped_last(self) -> Tensor:
        return self.skips.last

    @property
    def skipped_steps(self) -> int:
        return int(self.skips.count)

    @skipped_steps.setter
    def skipped_steps(self, count: int) -> None:
        self.skips.load(count)

    @property
    def perturbs(self) -> bool:
        """Whether the next step takes two passes."""
        return self.rho > 0 and self.steps % self.every == 0

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "step"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)  # the base class would look for groups of its own

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)
        if not set_to_none:
            excuse_gradients(gradients_of(self))

    def state_dict(self) -> dict[str, Any]:
        counts = {"steps": self.steps, "skipped_steps": self.skipped_steps}
        return {**self.optimizer.state_dict(), "sam": counts}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load SAM's state, or that of the wrapped optimiser alone."""
        self.optimizer.load_state_dict({k: v for k, v in state_dict.items() if k != "sam"})
        counts = state_dict.get("sam", {})
        self.steps = counts.get("steps", 0)
        self.skipped_steps = counts.get("skipped_steps", 0)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Call `closure` once or twice, update the weights, and return the unperturbed loss.

        Args:
            closure: Computes the whole batch's loss, calls backward and returns the loss. Gradients
                from outside it are an error, since SAM cannot recompute them at the perturbed
                weights.
        """
        if closure is None:
            raise TypeError(
                "SAM.step needs a closure that computes the loss, calls backward and returns it. "
                + USE_TRAINERS
            )
        refuse_stray_gradients(gradients_of(self))
        perturbs, before = self.perturbs, Copies(self.model.buffers())
        self.steps += 1
        try:
            if needs_closure(self.optimizer):
                return self._search(closure, perturbs)
            loss, _ = self._passes(closure, perturbs, before)
            skip = self._finish()
            if not perturbs:
                before.restore_if(skip)
            return loss
        finally:  # so that an interrupted step can be taken again
            excuse_gradients(gradients_of(self))

    def _passes(self, closure: Callable[[], Any], perturbs: bool, before: Copies) -> list[Any]:
        """Run the step's one or two passes, and return the losses of the first and the last."""
        ddp = find_ddp(self.model)
        with ddp.no_sync() if ddp and perturbs and not ddp.static_graph else nullcontext():
            loss = take_pass(self, closure)
        if not perturbs:
            return [loss, loss]
        return [loss, take_second_pass(self, self.model, closure, self.rho, self.adaptive, before)]

    def _search(self, closure: Callable[[], Any], perturbs: bool) -> Any:
        """Step an optimiser, such as LBFGS, that calls the closure at points of its own choice."""
        start, losses = Copies([*weights_of(self), *self.model.buffers()]), []

        def perturbed_loss() -> Any:
            losses.extend(self._passes(closure, perturbs, start))
            if self.skips.note(total_norm(gradients_of(self))):
                raise _NotFinite
            return losses[-1]

        try:
            self.optimizer.step(perturbed_loss)
        except _NotFinite:
            start.restore()
            for state in self.state.values():  # LBFGS then starts its history afresh
                state.update(n_iter=0)
        self.skips.review(self.steps, scaled=False, known=True)
        return losses[0]

    def _finish(self) -> Tensor:
        """Step the optimiser unless a gradient is not finite, and return whether it was skipped."""
        weights = weights_with_gradients(self)
        if self.scaler is not None:
            self._unscale(self.scaler)
        norm = total_norm(gradients_of(self))
        skip, known = self.skips.note(norm), False
        if self.max_grad_norm is not None:
            nn.utils.clip_grads_with_norm_(weights, self.max_grad_norm, norm)
        fused = all(group.get("fused") for group in self.param_groups)
        if fused and getattr(self.optimizer, "_step_supports_amp_scaling", False):
            self._fused_step(weights, skip)
        elif known := bool(skip):
            self.zero_grad()
            # Without this, a scheduler would warn that it was stepped before the optimiser.
            self.optimizer._opt_called = True  # type: ignore[attr-defined]
        else:
            self.optimizer.step()
        if self.scaler is not None:
            self.scaler.update()
        self.skips.review(self.steps, self.scaler is not None, known)
        return skip

    def _fused_step(self, weights: list[Tensor], skip: Tensor) -> None:
        """Step a fused optimiser, whose kernel does the skipping, as it does for a GradScaler."""
        fresh = [weight for weight in weights if not self.state.get(weight)]
        vars(self.optimizer).update(grad_scale=None, found_inf=skip.float())
        try:
            self.optimizer.step()
        finally:
            del self.optimizer.grad_scale, self.optimizer.found_inf  # type: ignore[attr-defined]
        for weight in fresh:  # a first step that is skipped leaves SGD's momentum uninitialised
            if (momentum := self.state.get(weight, {}).get("momentum_buffer")) is not None:
                momentum.masked_fill_(skip.to(momentum.device), 0)

    def _unscale(self, scaler: torch.amp.GradScaler) -> None:
        try:
            scaler.unscale_(self.optimizer)
        except AssertionError as error:
            raise RuntimeError(
                "With a scaler, the closure must call scaler.scale(loss).backward()."
            ) from error


class _NotFinite(Exception):
    pass


def needs_closure(optimizer: Optimizer) -> bool:
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty
