"""Learning the curvature while a model trains (Algorithm 1)."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, get_args

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib import bilevel, distributed
from hnnlib.bilevel import Criterion, Pass, Scope
from hnnlib.cycle import Cycle
from hnnlib.hypergradients import Estimator, Hypergradient, check_estimator, hypergradient
from hnnlib.layers import ToBall, curved_modules, set_curvature
from hnnlib.model_wrappers import find_ddp, unwrapped

REACH_QUANTILE = 0.9
MIN_REACH = 0.01
SAFE_START = 1.05
RESTART_REACH = 0.3
BETAS = (0.8, 0.99)


class CurvatureLearner:
    """Moves a model's curvature down the hypergradient of validation loss plus sharpness."""

    def __init__(
        self,
        model: nn.Module,
        criterion: Criterion,
        val_batches: Iterable[Any],
        optimizer: Optimizer,
        *,
        lr: float = 0.05,
        every: int = 8,
        estimator: Estimator = "implicit",
        steps: int = 2,
        damping: float = 2.0,
        sharpness_weight: float = 1.0,
        sharpness_radius: float = 0.05,
        sharpness_order: int = 2,
        scope: Scope = "head",
        guard: float | None = 1.5,
        learn_clip: bool = False,
        val_criterion: Criterion | None = None,
    ) -> None:
        check_estimator(estimator, steps, damping)
        if scope not in get_args(Scope):
            raise ValueError(f"scope must be one of {get_args(Scope)}, not {scope!r}.")
        if not (lr >= 0 and every >= 1 and (guard is None or guard > 0)):
            raise ValueError(f"lr, every and guard must be positive, not {lr}, {every}, {guard}.")
        self.model = unwrapped(model)
        self.head = bilevel.find_head(self.model)
        if learn_clip and self.head.clip is None:
            raise ValueError("learn_clip needs a clipped head, but this one has clip=None.")
        self.criterion = criterion
        self.val_criterion = val_criterion or criterion
        self.optimizer = optimizer
        self.lr, self.every, self.scope = lr, every, scope
        self.guard, self.learn_clip = guard, learn_clip
        self.options: dict[str, Any] = {
            "method": estimator,
            "steps": steps,
            "damping": damping,
            "sharpness_weight": sharpness_weight,
            "sharpness_radius": sharpness_radius,
            "sharpness_order": sharpness_order,
        }
        self.calls = 0
        #: How many updates ended in each solver status, and how many the guard cut short.
        self.counts: Counter[str] = Counter()
        self._ddp = find_ddp(model) or find_ddp(getattr(optimizer, "model", model))
        self._validation = Cycle(val_batches)
        self._moments = torch.zeros(2, len(self._hyperparameters()), dtype=torch.float64)
        self._updates = 0
        self._printed = False
        if guard is not None:
            self._start_away_from_boundary()

    @classmethod
    def as_printed(cls, *args: Any, **options: Any) -> Self:
        """Algorithm 1 as the paper prints it."""
        printed: dict[str, Any] = {
            "estimator": "paper",
            "every": 2,
            "scope": "network",
            "guard": None,
            "lr": 0.02,
        }
        learner = cls(*args, **printed | options)
        learner._printed = True
        return learner

    def step(self, x: Any, y: Any) -> Hypergradient | None:
        """Call after each optimiser step, with its batch. Returns the estimate, if any."""
        self.calls += 1
        if self.calls % self.every:
            return None
        val_x, val_y = self._next_validation_batch()
        with self._leaving_no_trace():
            train = bilevel.trace(self.model, x, self.scope, training=None)
            val = bilevel.trace(self.model, val_x, self.scope, training=False)
            params = bilevel.scoped_parameters(train.module, self.scope)
            result = hypergradient(
                bilevel.as_loss(train, y, self.criterion, params, self._weight_decays(params)),
                bilevel.as_loss(val, val_y, self.val_criterion, params),
                params,
                self._hyperparameters(),
                **self.options,
            )
        self.counts[result.status] += 1
        usable = result.ok or (self._printed and result.status == "diverged")
        gradient = self._shared(result.value if usable else result.value * torch.nan)
        self._update(gradient, self._radius(train))
        return result

    def _update(self, gradient: Tensor, radius: Tensor) -> None:
        if not (gradient.isfinite().all() and radius.isfinite().all()):
            return
        values = self._hyperparameters().cpu().double()
        balls = len(radius)
        c, clip = values[:balls], values[balls:]
        if self._printed:
            c = c * (-self.lr * self._normalised(gradient * values)[:balls]).exp()
        else:
            step = self.lr * self._normalised(gradient * torch.cat([radius**-2, clip]))
            reach = (c.sqrt() * radius - step[:balls]).clamp(min=MIN_REACH)
            if self.guard is not None and (reach > self.guard).any():
                self.counts["guarded"] += 1
                reach = reach.clamp(max=self.guard)
            if self.learn_clip:
                self._set_clip(clip * (-step[balls:]).exp())
            c = (reach / radius) ** 2
        set_curvature(self.model, c.view_as(self.head.c))

    def _normalised(self, gradient: Tensor) -> Tensor:
        self._updates += 1
        betas = torch.tensor(BETAS, dtype=torch.float64).view(2, 1)
        self._moments.lerp_(torch.stack([gradient, gradient**2]), 1 - betas)
        mean, square = self._moments / (1 - betas**self._updates)
        return mean / (square.sqrt() + 1e-30)

    def _start_away_from_boundary(self) -> None:
        x, _ = self._next_validation_batch()
        self._validation.seek(0)
        with self._leaving_no_trace():
            radius = self._radius(bilevel.trace(self.model, x, self.scope, training=None))
        c = self.head.c.flatten().cpu().double()
        c = torch.where(c.sqrt() * radius > SAFE_START, (RESTART_REACH / radius) ** 2, c)
        set_curvature(self.model, c.view_as(self.head.c))

    def _radius(self, batch: Pass) -> Tensor:
        return self._shared(batch.norms.quantile(REACH_QUANTILE, dim=0))

    def _shared(self, value: Tensor) -> Tensor:
        if self._ddp is not None:
            value = distributed.average(value, self._ddp.process_group)
        return value.cpu().double()

    def _hyperparameters(self) -> Tensor:
        clip = [self.head.clip.view(1)] if self.learn_clip and self.head.clip is not None else []
        return torch.cat([self.head.c.flatten(), *clip])

    def _set_clip(self, clip: Tensor) -> None:
        for module in curved_modules(self.model):
            if isinstance(module, ToBall) and module.clip is not None:
                module.clip.copy_(clip.squeeze())

    def _weight_decays(self, params: list[nn.Parameter]) -> list[float]:
        groups = self.optimizer.param_groups
        decays = {p: group.get("weight_decay", 0.0) for group in groups for p in group["params"]}
        return [decays.get(p, 0.0) for p in params]

    def _next_validation_batch(self) -> tuple[Any, Any]:
        x, y = next(self._validation)
        return x.to(self.head.c.device), y.to(self.head.c.device)

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        with torch.random.fork_rng([]):
            yield

    def state_dict(self) -> dict[str, Any]:
        return {
            "values": self._hyperparameters().tolist(),
            "calls": self.calls,
            "counts": dict(self.counts),
            "updates": self._updates,
            "moments": self._moments.tolist(),
            "position": self._validation.position,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        values = torch.tensor(state["values"], dtype=torch.float64)
        set_curvature(self.model, values[: self.head.c.numel()].view_as(self.head.c))
        if self.learn_clip:
            self._set_clip(values[-1])
        self.calls, self._updates = state["calls"], state["updates"]
        self.counts = Counter(state["counts"])
        self._moments = torch.tensor(state["moments"], dtype=torch.float64)
        self._validation.seek(state["position"])
