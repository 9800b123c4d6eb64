"""Learning the curvature while a model trains (Algorithm 1)."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, get_args

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib._utils import distributed
from hnnlib._utils.model_wrappers import find_ddp, unwrapped
from hnnlib.nn.layers import ToBall, curved_modules, set_curvature
from hnnlib.optim import bilevel
from hnnlib.optim.bilevel import Criterion, Pass, Scope
from hnnlib.optim.cycle import Cycle
from hnnlib.optim.estimators import Estimator, EstimatorName, as_estimator
from hnnlib.optim.hypergradients import Hypergradient, hypergradient
from hnnlib.optim.step_rules import PrintedSteps, ReachSteps, StepRule

#: The reach is √c times this quantile of the tangent norms.
REACH_QUANTILE = 0.9
#: A few steps near the boundary do lasting damage, so a start beyond the first reach is moved to
#: the second. The clipped head's usual c = r = 1 stays.
SAFE_START, RESTART_REACH = 1.05, 0.3
FAILURES_BEFORE_WARNING = 10


def check_numbers(options: dict[str, Any]) -> None:
    """Raise ValueError for any of the learner's numerical keywords that is out of its range."""
    for name, value in options.items():
        if not isinstance(value, int | float):
            continue
        if name in ("every", "guard") and not value > 0:
            raise ValueError(f"{name} must be positive, not {value}.")
        if name in ("every", "steps") and value % 1:
            raise ValueError(f"{name} must be a whole number, not {value}.")
        if name != "guard" and not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and at least 0, not {value}.")


class CurvatureLearner:
    """Moves a model's curvature down the hypergradient of validation loss plus sharpness.

    It steps in the *reach* √c·R, where R is the 90th percentile of a batch's tangent norms. The
    reach says how much of the ball the data fills, whatever the features' scale, and unlike log c
    it can leave 0 in a few steps. Weights, gradients, buffers and random state are left alone.

    Args:
        criterion: The training loss, as `criterion(model(x), y)`.
        val_batches: Held-out `(x, y)` batches, such as a DataLoader. They are cycled through.
        optimizer: Read for its weight decay, which is part of the training Hessian.
        lr: About the largest change of the reach in one update.
        every: Update c on every such call of `step`.
        estimator: The `method` of `hypergradient`, a name or an `hnnlib.optim.Estimator`. That
            function also takes `steps`, `damping` and the three `sharpness_` options.
        sharpness_weight: Eq. 130 has 1. A minibatch's gradient is mostly noise, which ŝn counts as
            sharpness, so at 1 the term holds c too low.
        scope: Whose response to c is counted: the hyperbolic layers' weights, or all of them.
            "network" costs several passes through the backbone for each update.
        guard: The largest reach. Gradients vanish at the boundary, which ŝn mistakes for flatness.
            With a guard, building the learner also lowers a c whose reach is beyond 1.05, to a
            reach of 0.3. None switches both off.
        learn_clip: Learn the clipping radius too, in steps of its logarithm.
        val_criterion: The validation loss, if it differs from `criterion`.

    Attributes:
        counts: How many updates ended in each solver status, and how many were "guarded". Where
            the Hessian is "indefinite", c follows the direct gradient. After a "diverged" or
            "non_finite" solve it stays as it was, and ten of those in a row give a warning.
    """

    def __init__(
        self,
        model: nn.Module,
        criterion: Criterion,
        val_batches: Iterable[Any],
        optimizer: Optimizer,
        *,
        lr: float = 0.1,
        every: int = 8,
        estimator: EstimatorName | Estimator = "implicit",
        steps: int = 2,
        damping: float = 1.0,
        sharpness_weight: float = 0.3,
        sharpness_radius: float = 0.05,
        sharpness_order: int = 2,
        scope: Scope = "head",
        guard: float | None = 2.5,
        learn_clip: bool = False,
        val_criterion: Criterion | None = None,
    ) -> None:
        self.estimator = as_estimator(estimator, steps, damping)
        if scope not in get_args(Scope):
            raise ValueError(f"scope must be one of {get_args(Scope)}, not {scope!r}.")
        self.model = unwrapped(model)
        self.head = bilevel.find_head(self.model)
        if learn_clip and self.head.clip is None:
            raise ValueError("learn_clip needs a clipped head, but this one has clip=None.")
        self.criterion = criterion
        self.val_criterion = val_criterion or criterion
        self.optimizer = optimizer
        self.every, self.scope, self.learn_clip = every, scope, learn_clip
        self.options: dict[str, Any] = {
            "sharpness_weight": sharpness_weight,
            "sharpness_radius": sharpness_radius,
            "sharpness_order": sharpness_order,
        }
        check_numbers(self.options | {"lr": lr, "every": every, "guard": guard, "steps": steps})
        self.calls = 0
        self.counts: Counter[str] = Counter()
        self._ddp = find_ddp(model) or find_ddp(getattr(optimizer, "model", model))
        self._validation = Cycle(val_batches)
        self.rule: StepRule = ReachSteps(len(self._hyperparameters()), lr, guard)
        self._failures = 0
        if guard is not None:
            self._start_away_from_boundary()

    @classmethod
    def as_printed(cls, *args: Any, **options: Any) -> Self:
        """Algorithm 1 as the paper prints it, with Adam on log c. For comparison, not for use.

        Its series has no step size and often diverges. That is counted, but c steps all the same.
        """
        printed: dict[str, Any] = {
            "estimator": "paper",
            "every": 2,
            "scope": "network",
            "guard": None,
            "sharpness_weight": 1.0,
            "lr": 0.02,
        }
        learner = cls(*args, **printed | options)
        learner.rule = PrintedSteps(len(learner._hyperparameters()), learner.lr)
        return learner

    @property
    def lr(self) -> float:
        return self.rule.lr

    @lr.setter
    def lr(self, value: float) -> None:
        self.rule.lr = value

    def step(self, x: Any, y: Any) -> Hypergradient | None:
        """Call after each optimiser step, with its batch. Returns the estimate, if any."""
        self.calls += 1
        if self.calls % self.every:
            return None
        with self._leaving_no_trace():
            val_x, val_y = self._next_validation_batch()
            train = bilevel.trace(self.model, x, self.scope, training=None)
            val = bilevel.trace(self.model, val_x, self.scope, training=False)
            params = bilevel.scoped_parameters(train.module, self.scope)
            result = hypergradient(
                bilevel.as_loss(train, y, self.criterion, params, self._weight_decays(params)),
                bilevel.as_loss(val, val_y, self.val_criterion, params),
                params,
                self._hyperparameters(),
                method=self.estimator,
                **self.options,
            )
        self.counts[result.status] += 1
        gradient = self._shared(self.rule.slope(result))  # a NaN from any rank stops them all
        radius = self._radius(train)
        if gradient.isfinite().all() and radius.isfinite().all() and radius.all():
            self._failures = 0
            self._update(gradient, radius)
        else:
            self._count_failure()
        return result

    def _count_failure(self) -> None:
        self._failures += 1
        if self._failures == FAILURES_BEFORE_WARNING:
            warnings.warn(
                f"{self._failures} curvature updates in a row failed, so c is stuck. The solves so "
                f"far: {dict(self.counts)}. Check that the losses are finite, or raise damping.",
                RuntimeWarning,
                stacklevel=3,
            )

    def _update(self, gradient: Tensor, radius: Tensor) -> None:
        values, balls = self._hyperparameters().cpu().double(), len(radius)
        move = self.rule.move(values[:balls], values[balls:], gradient, radius)
        if move.guarded:
            self.counts["guarded"] += 1
        if self.learn_clip:
            self._set_clip(move.clip)
        set_curvature(self.model, move.c.view_as(self.head.c))

    def _start_away_from_boundary(self) -> None:
        with self._leaving_no_trace():
            x, _ = self._next_validation_batch()
            radius = self._radius(bilevel.trace(self.model, x, self.scope, training=None))
        self._validation.seek(0)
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
        batch = next(self._validation)
        if not isinstance(batch, Sequence) or len(batch) < 2:
            raise TypeError(
                f"Each of val_batches must be a pair (x, y), not a {type(batch).__name__}."
            )
        x, y = (part.to(self.head.c.device) if hasattr(part, "to") else part for part in batch[:2])
        return x, y

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        device = self.head.c.device
        accelerators = [] if device.type == "cpu" else [device]
        generators = torch.random.fork_rng(accelerators, device_type=device.type)
        # Compiled code has no second derivatives, and would be compiled again for each mode.
        with generators, torch.compiler.set_stance("force_eager"):
            yield

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers and lists, c among them. Load it after the model's own."""
        return {
            "values": self._hyperparameters().tolist(),
            "calls": self.calls,
            "counts": dict(self.counts),
            "updates": self.rule.normalised.updates,
            "moments": self.rule.normalised.moments.tolist(),
            "position": self._validation.position,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        values = torch.tensor(state["values"], dtype=torch.float64)
        set_curvature(self.model, values[: self.head.c.numel()].view_as(self.head.c))
        if self.learn_clip:
            self._set_clip(values[-1])
        self.calls, self.rule.normalised.updates = state["calls"], state["updates"]
        self.counts = Counter(state["counts"])
        self.rule.normalised.moments = torch.tensor(state["moments"], dtype=torch.float64)
        self._validation.seek(state["position"])
