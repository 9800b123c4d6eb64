"""Sharpness-aware minimisation (Foret et al., 2021; Eq. 131)."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib._utils import distributed
from hnnlib._utils.model_wrappers import find_ddp

#: Added to |w| in adaptive SAM so that zero weights are perturbed too (Kwon et al., 2021).
ADAPTIVE_FLOOR = 0.01


class SAM(Optimizer):
    """Steps `optimizer` with the gradient at w + ρ·g/‖g‖.

    It shares the wrapped optimiser's groups and state, so a scheduler may drive either one.
    BatchNorm's buffers see only the unperturbed pass. A step with a non-finite gradient leaves the
    weights as they were and adds one to `skipped_steps`.

    Args:
        model: The module that the closure calls. Pass the DDP wrapper if there is one: each rank
            then perturbs locally, and gradients synchronise once.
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
        self.skipped_steps = 0

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "step"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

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
        perturbs = self.rho > 0 and self.steps % self.every == 0
        self.steps += 1
        ddp = find_ddp(self.model)
        buffers = _Snapshot(list(self.model.buffers()))
        with ddp.no_sync() if ddp is not None and perturbs else nullcontext():
            loss = self._evaluate(closure)
        if perturbs:
            weights = self._weights_with_gradients()
            direction, norm = self._ascent(weights)
            # Every rank must agree to skip, or the others would wait for its gradients for ever.
            shared_norm = norm if ddp is None else distributed.average(norm, ddp.process_group)
            if not shared_norm.isfinite():
                buffers.restore()
                self._finish(sound=False)
                return loss
            clean = _Snapshot([*weights, *buffers.tensors])
            try:
                with torch.no_grad():
                    torch._foreach_mul_(direction, self.rho / norm.clamp(min=1e-30))
                    torch._foreach_add_(weights, direction)  # Eq. 131
                del direction
                self._evaluate(closure)
            finally:
                clean.restore()
        if not self._finish(sound=True) and not perturbs:
            buffers.restore()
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

    def _finish(self, sound: bool) -> bool:
        """Step if the gradients are sound and finite, and say whether they were."""
        weights = self._weights_with_gradients()
        if self.scaler is not None:
            if not sound:  # so that ranks with finite gradients lower their scale too
                _gradients(weights)[0].fill_(math.inf)
            self._unscale(self.scaler)
        norm = _norm(_gradients(weights))
        sound = sound and bool(norm.isfinite())
        if sound:
            if self.max_grad_norm is not None:
                nn.utils.clip_grads_with_norm_(weights, self.max_grad_norm, norm)
            self.optimizer.step()
        else:
            self.skipped_steps += 1
            self.zero_grad()
            # Or a scheduler would warn that it had been stepped before the optimiser.
            self.optimizer._opt_called = True  # type: ignore[attr-defined]
        if self.scaler is not None:
            self.scaler.update()
        return sound

    def _unscale(self, scaler: torch.amp.GradScaler) -> None:
        try:
            scaler.unscale_(self.optimizer)
        except AssertionError as error:
            raise RuntimeError(
                "With a scaler, the closure must call scaler.scale(loss).backward()."
            ) from error


class _Snapshot:
    """Copies of tensors. Copying back is exact, where subtracting the perturbation is not."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors
        self.values = [tensor.detach().clone() for tensor in tensors]

    @torch.no_grad()
    def restore(self) -> None:
        for tensor, value in zip(self.tensors, self.values, strict=True):
            tensor.copy_(value)


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]


def _norm(tensors: list[Tensor]) -> Tensor:
    return nn.utils.get_total_norm([t.coalesce().values() if t.is_sparse else t for t in tensors])
