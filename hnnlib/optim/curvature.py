"""Learning the curvature while a model trains (Algorithm 1)."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, get_args

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib._utils import distributed
from hnnlib._utils.model_wrappers import find_ddp, unwrapped
from hnnlib.nn.geometry import check_curvature
from hnnlib.nn.layers import ToBall, curved_modules
from hnnlib.optim import bilevel
from hnnlib.optim.bilevel import Criterion, Pass, Scope
from hnnlib.optim.calibration import calibrated
from hnnlib.optim.cycle import Cycle
from hnnlib.optim.estimators import Estimator, EstimatorName, as_estimator
from hnnlib.optim.hypergradients import Hypergradient, estimate
from hnnlib.optim.sharpness import sharpest_perturbation
from hnnlib.optim.solvers import STATUSES, unread
from hnnlib.optim.step_rules import PlainDescent, PrintedSteps, ReachSteps, StepRule

#: The reach is √c times this quantile of the tangent norms.
REACH_QUANTILE = 0.9
#: A few steps near the boundary do lasting damage, so a start beyond the first reach is moved to
#: the second. The clipped head's usual c = r = 1 stays, if its slope can be held.
SAFE_START, RESTART_REACH = 1.05, 0.3
FAILURES_BEFORE_WARNING = 10
#: Whether to warn is read from the device once in this many steps.
STEPS_BETWEEN_LOOKS = 100
_EVENTS = (*STATUSES, "guarded")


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
    A step never waits for the device.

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
            reach of 0.3. Under `steady`, a head with no such gain starts at 0.3 or less. None
            switches all that off.
        learn_clip: Learn the clipping radius too, in steps of its logarithm.
        val_criterion: The validation loss, if it differs from `criterion`.
        calibrate: Fit a temperature and class biases to each validation batch before its loss is
            taken, so that c is not spent on them. It applies to logits (B, C) and class labels.
        steady: Keep the logits' slope as c changes, through the head's `gain`, which building the
            learner sets. Otherwise c also acts as a learning rate.
    """

    def __init__(
        self,
        model: nn.Module,
        criterion: Criterion,
        val_batches: Iterable[Any],
        optimizer: Optimizer,
        *,
        lr: float = 0.1,
        every: int = 20,
        estimator: EstimatorName | Estimator = "implicit",
        steps: int = 2,
        damping: float = 1.0,
        sharpness_weight: float = 0.03,
        sharpness_radius: float = 0.05,
        sharpness_order: int = 2,
        scope: Scope = "head",
        guard: float | None = 2.5,
        learn_clip: bool = False,
        val_criterion: Criterion | None = None,
        calibrate: bool = True,
        steady: bool = True,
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
        self.calibrate, self.steady = calibrate, steady
        self.options: dict[str, Any] = {
            "sharpness_weight": sharpness_weight,
            "sharpness_radius": sharpness_radius,
            "sharpness_order": sharpness_order,
        }
        check_numbers(self.options | {"lr": lr, "every": every, "guard": guard, "steps": steps})
        self.calls = 0
        self._tally = torch.zeros(len(_EVENTS), dtype=torch.long)
        #: The updates that have failed in a row, and how often that has called for a warning.
        self._failures = torch.zeros(2, dtype=torch.long)
        self._ddp = find_ddp(model) or find_ddp(getattr(optimizer, "model", model))
        self._validation = Cycle(val_batches)
        self.rule: StepRule = ReachSteps(len(self._hyperparameters()), lr, guard)
        layers = self.model.modules() if steady and bilevel.can_steady(self.head) else ()
        self._steadied = list(filter(bilevel.can_steady, layers))
        if guard is not None or self._steadied:
            self._start()

    @classmethod
    def as_printed(cls, *args: Any, descent: bool = False, **options: Any) -> Self:
        """Algorithm 1 as the paper prints it. For comparison, not for use.

        With `descent` c takes Eq. 132's plain steps, and otherwise Adam's in log c.
        Its series has no step size and often diverges. That is counted, but c steps all the same.
        """
        printed: dict[str, Any] = {
            "estimator": "paper",
            "every": 2,
            "scope": "network",
            "guard": None,
            "sharpness_weight": 1.0,
            "lr": 0.02,
            "calibrate": False,
            "steady": False,
        }
        learner = cls(*args, **printed | options)
        rule = PlainDescent if descent else PrintedSteps
        learner.rule = rule(len(learner._hyperparameters()), learner.lr)
        return learner

    @property
    def lr(self) -> float:
        return self.rule.lr

    @lr.setter
    def lr(self, value: float) -> None:
        self.rule.lr = value

    @property
    def guard(self) -> float | None:
        return getattr(self.rule, "guard", None)

    @guard.setter
    def guard(self, value: float | None) -> None:
        vars(self.rule)["guard"] = value

    @property
    def counts(self) -> Counter[str]:
        """How many updates ended in each solver status, and how many were "guarded".

        Where the Hessian is "indefinite", c follows the direct gradient. After a "diverged" or
        "non_finite" solve it stays as it was. Ten of those in a row give a warning, within 100
        steps or when this is read.
        """
        *tally, _, stuck = torch.cat([self._tally, self._failures]).tolist()
        counts = +Counter(dict(zip(_EVENTS, tally, strict=True)))
        if stuck:
            self._failures[1:].zero_()
            warnings.warn(
                f"{FAILURES_BEFORE_WARNING} curvature updates in a row failed, so c is stuck. The "
                f"solves so far: {dict(counts)}. Check that the losses are finite, or raise "
                "damping.",
                RuntimeWarning,
                stacklevel=2,
            )
        return counts

    def step(self, x: Any, y: Any) -> Hypergradient | None:
        """Call after each optimiser step, with its batch. Returns the estimate, if any.

        Under autocast, its passes through the backbone are in reduced precision too.
        """
        self.calls += 1
        result = None
        if self.calls % self.every == 0:
            with self._leaving_no_trace():
                result = self.update(x, y, *self._next_validation_batch())
        if self.calls % STEPS_BETWEEN_LOOKS == 0:
            _ = self.counts
        return result

    def update(self, x: Any, y: Any, val_x: Any, val_y: Any) -> Hypergradient:
        """The part of `step` that changes only tensors, in place, so a CUDA graph can hold it."""
        train = bilevel.trace(self.model, x, self.scope, training=None)
        val = bilevel.trace(self.model, val_x, self.scope, training=False)
        params = bilevel.scoped_parameters(train.module, self.scope)
        radius, rho = self._radius(train), self.options["sharpness_radius"]
        as_loss = partial(bilevel.as_loss, params=params, radius=radius if self._steadied else None)
        result = estimate(
            as_loss(train, y, self.criterion, decays=self._weight_decays(params)),
            as_loss(val, val_y, self._validation_loss),
            [p.detach() for p in params],
            self._hyperparameters(),
            self.estimator,
            partial(sharpest_perturbation, radius=rho, minibatch=True),
            self.options["sharpness_weight"],
            self.options["sharpness_order"],
        )
        self._move(result, radius)
        return result

    def _validation_loss(self, output: Any, targets: Any) -> Tensor:
        output = calibrated(output, targets) if self.calibrate else output
        return self.val_criterion(output, targets)

    def _move(self, result: Hypergradient, radius: Tensor) -> None:
        device, balls = radius.device, len(radius)
        self._tally, self._failures = self._tally.to(device), self._failures.to(device)
        self.rule.normalised.to(device)
        slope = self._shared(self.rule.slope(result))  # a NaN from any rank stops them all
        usable = slope.isfinite().all() & radius.isfinite().all() & radius.all()
        values = _in_float64(self._hyperparameters())
        move = self.rule.move(
            values[:balls], values[balls:], slope.where(usable, torch.nan), radius
        )
        moved = torch.cat([move.c, move.clip])
        self._set_hyperparameters(moved.where(usable & moved.isfinite().all(), values))
        self._set_gains(radius)

        status = unread(result, "status", result.value).to(device)
        self._tally[:-1].add_(status == torch.arange(len(STATUSES), device=device))
        self._tally[-1].add_(move.guarded & usable)
        self._failures[0].add_(1).mul_(~usable)
        self._failures[1].add_(self._failures[0] == FAILURES_BEFORE_WARNING)

    def _start(self) -> None:
        with self._leaving_no_trace():
            x, _ = self._next_validation_batch()
            radius = self._radius(bilevel.trace(self.model, x, self.scope, training=None))
        self._validation.seek(0)
        values = _in_float64(self._hyperparameters())
        c = values[: len(radius)]
        if self.guard is not None:
            limit = RESTART_REACH if self.steady and not self._steadied else SAFE_START
            c.copy_(torch.where(c.sqrt() * radius > limit, (RESTART_REACH / radius) ** 2, c))
        self._set_hyperparameters(values)
        self._set_gains(radius)

    def _set_gains(self, radius: Tensor) -> None:
        for head in self._steadied:
            gain = head.steady_gain(head.c * radius.to(head.c) ** 2)
            head.gain.copy_(gain.where(gain.isfinite(), head.gain))

    def _radius(self, batch: Pass) -> Tensor:
        return self._shared(batch.norms.quantile(REACH_QUANTILE, dim=0))

    def _shared(self, value: Tensor) -> Tensor:
        if self._ddp is not None:
            value = distributed.average(value, self._ddp.process_group)
        return _in_float64(value)

    def _hyperparameters(self) -> Tensor:
        clip = [self.head.clip.view(1)] if self.learn_clip and self.head.clip is not None else []
        return torch.cat([self.head.c.flatten(), *clip])

    def _set_hyperparameters(self, values: Tensor) -> None:
        for module in curved_modules(self.model):
            module.c.copy_(values[: self.head.c.numel()].view_as(self.head.c))
            if self.learn_clip and isinstance(module, ToBall) and module.clip is not None:
                module.clip.copy_(values[-1])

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
        return _sent(batch[0], self.head.c.device), _sent(batch[1], self.head.c.device)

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
            "gains": [float(head.gain) for head in self._steadied],
            "calls": self.calls,
            "counts": dict(self.counts),
            "updates": int(self.rule.normalised.updates),
            "moments": self.rule.normalised.moments.tolist(),
            "position": self._validation.position,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        values, normalised = (
            torch.tensor(state["values"], dtype=torch.float64),
            self.rule.normalised,
        )
        check_curvature(values)
        self._set_hyperparameters(values)
        for head, gain in zip(self._steadied, state.get("gains", ()), strict=False):
            head.gain.fill_(gain)
        self.calls = state["calls"]
        self._tally.copy_(torch.tensor([state["counts"].get(event, 0) for event in _EVENTS]))
        normalised.updates.fill_(state["updates"])
        normalised.moments.copy_(torch.tensor(state["moments"], dtype=torch.float64))
        self._validation.seek(state["position"])


def _in_float64(tensor: Tensor) -> Tensor:
    """On its own device, unless that lacks the type."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def _sent(part: Any, device: torch.device) -> Any:
    if isinstance(part, Tensor):
        return part.to(device, non_blocking=device.type == "cuda")
    return part.to(device) if hasattr(part, "to") else part
