"""Sharpness-aware minimisation (Foret et al., 2021; Eq. 131)."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib._utils import distributed
from hnnlib._utils.model_state import Copies
from hnnlib._utils.model_wrappers import find_ddp

#: Added to |w| in adaptive SAM so that zero weights are perturbed too (Kwon et al., 2021).
ADAPTIVE_FLOOR = 0.01


class SAM(Optimizer):
    """Steps `optimizer` with the gradient at w + ρ·g/‖g‖.

    It shares the wrapped optimiser's groups and state, so a scheduler may drive either one.
    BatchNorm's buffers see only the unperturbed pass. A step with a non-finite gradient leaves the
    weights as they were and adds one to `skipped_steps`. Around a `fused=True` optimiser a step
    never waits for the device, and around any other it waits once.

    Args:
        model: The module that the closure calls. Pass the DDP wrapper if there is one: each rank
            then perturbs locally, and gradients synchronise once. With `static_graph`, DDP
            insists on both passes, so the ranks perturb alike.
        rho: The radius. At 0 a step is the wrapped optimiser's, in one pass.
        scaler: A `GradScaler`. The closure calls `scaler.scale(loss).backward()`, and `step`
            unscales and updates it.
        max_grad_norm: Clip the final, unscaled gradient to this norm.
        adaptive: Scale each weight's perturbation by its magnitude (Kwon et al., 2021), so that
            it does not depend on how the weights are scaled. It suits a ρ about ten times larger.
        every: Perturb on every such step only, and take plain steps in between.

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
        # Optimizer.__init__ is left out: __getattr__ serves the wrapped optimiser's state.
        if not isinstance(optimizer, Optimizer) or not isinstance(model, nn.Module):
            raise TypeError("SAM takes a built optimiser and then its model: SAM(SGD(...), model).")
        if not 0 <= rho < math.inf:
            raise ValueError(f"rho must be finite and at least 0, not {rho}.")
        if every < 1:
            raise ValueError(f"every must be at least 1, not {every}.")
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise ValueError(f"max_grad_norm must be positive, not {max_grad_norm}.")
        self.optimizer = optimizer
        self.model = model
        self.rho = rho
        self.scaler = scaler if scaler is not None and scaler.is_enabled() else None
        self.max_grad_norm = max_grad_norm
        self.adaptive = adaptive
        self.every = every
        self.steps = 0
        #: The steps that were skipped, and whether the last was. They stay on the device.
        self._skips = torch.zeros(2, dtype=torch.long)

    @property
    def skipped_last(self) -> Tensor:
        return self._skips[1]

    @property
    def skipped_steps(self) -> int:
        return int(self._skips[0])

    @skipped_steps.setter
    def skipped_steps(self, count: int) -> None:
        self._skips[0].fill_(count)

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
        vars(self).update({"_skips": torch.tensor([state.get("skipped_steps", 0), 0])} | state)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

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
        """Call `closure` once or twice, update the weights, and return the unperturbed loss."""
        if closure is None:
            raise TypeError(
                "SAM.step needs a closure that computes the loss, calls backward and returns it."
            )
        perturbs, ddp = self.perturbs, find_ddp(self.model)
        self.steps += 1
        buffers = list(self.model.buffers())
        before = Copies(buffers)
        with ddp.no_sync() if ddp and perturbs and not ddp.static_graph else nullcontext():
            loss = self._evaluate(closure)
        if not perturbs:
            before.restore_if(self._finish())
            return loss

        weights = self._weights_with_gradients()
        direction, norm = self._ascent(weights)
        # Every rank must agree to skip, or their weights would part.
        failed = ~(norm if ddp is None else distributed.average(norm, ddp.process_group)).isfinite()
        before.restore_if(failed)
        clean = Copies([*weights, *buffers])  # exact, where subtracting the perturbation is not
        try:
            with torch.no_grad():
                torch._foreach_mul_(direction, self.rho / norm.clamp(min=1e-30))
                for part in direction:  # a failed step takes its second pass too, but not at NaN
                    (part._values() if part.is_sparse else part).nan_to_num_(0, 0, 0)
                torch._foreach_add_(weights, direction)  # Eq. 131
            del direction
            self._evaluate(closure)
        finally:
            clean.restore()
        self._finish(failed)
        return loss

    def _evaluate(self, closure: Callable[[], Any]) -> Any:
        self.zero_grad()
        # Autocast keeps casts of the weights, which an enclosing block would serve again unmoved.
        torch.clear_autocast_cache()
        with torch.enable_grad():
            return closure()

    def _weights_with_gradients(self) -> list[Tensor]:
        weights = [p for group in self.param_groups for p in group["params"] if p.grad is not None]
        if not weights:
            raise RuntimeError("No weight has a gradient. The closure must call loss.backward().")
        return weights

    @torch.no_grad()
    def _ascent(self, weights: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """The perturbation up to a factor, and the norm to divide it by."""
        gradients = _gradients(weights)
        if not self.adaptive:
            return gradients, _norm(gradients)
        sizes = [weight.abs() + ADAPTIVE_FLOOR for weight in weights]
        scaled = list(torch._foreach_mul(gradients, sizes))
        return list(torch._foreach_mul(scaled, sizes)), _norm(scaled)

    def _finish(self, failed: Tensor | None = None) -> Tensor:
        """Step, unless the first pass `failed` or a gradient is not finite. Says if it skipped."""
        weights = self._weights_with_gradients()
        if failed is not None:  # the scaler, too, learns of a failure from the gradients
            _gradients(weights)[0].mul_(torch.where(failed, math.nan, 1.0))
        if self.scaler is not None:
            self._unscale(self.scaler)
        norm = _norm(_gradients(weights))
        skip = ~norm.isfinite()
        self._skips = self._skips.to(skip.device)
        self._skips[0].add_(self._skips[1].copy_(skip))
        if self.max_grad_norm is not None:
            nn.utils.clip_grads_with_norm_(weights, self.max_grad_norm, norm)
        fused = all(group.get("fused") for group in self.param_groups)
        if fused and getattr(self.optimizer, "_step_supports_amp_scaling", False):
            self._fused_step(weights, skip)
        elif not skip:
            self.optimizer.step()
        else:
            self.zero_grad()
            # Or a scheduler would warn that it had been stepped before the optimiser.
            self.optimizer._opt_called = True  # type: ignore[attr-defined]
        if self.scaler is not None:
            self.scaler.update()
        return skip

    def _fused_step(self, weights: list[Tensor], skip: Tensor) -> None:
        """The kernel itself skips, as it does for a GradScaler."""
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


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]


def _norm(tensors: list[Tensor]) -> Tensor:
    return nn.utils.get_total_norm([t.coalesce().values() if t.is_sparse else t for t in tensors])
