"""Learning the curvature while a model trains (Algorithm 1)."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self, get_args

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib._utils import distributed
from hnnlib._utils.calling import Caller, sent, unpacked
from hnnlib._utils.model_state import leaving_no_trace
from hnnlib._utils.model_wrappers import find_ddp, refuse_sharded, unwrapped
from hnnlib.nn.geometry import check_curvature
from hnnlib.optim import bilevel
from hnnlib.optim.bilevel import Criterion, Pass, Scope
from hnnlib.optim.cycle import Cycle
from hnnlib.optim.estimators import Estimator, EstimatorName, Paper, as_estimator
from hnnlib.optim.hypergradients import Hypergradient, estimate
from hnnlib.optim.hyperparameters import Hyperparameters, in_float64
from hnnlib.optim.learner_checks import check_numbers, first_batch, tried_pass
from hnnlib.optim.sharpness import sharpest_perturbation
from hnnlib.optim.solvers import unread
from hnnlib.optim.step_rules import PlainDescent, ReachSteps, StepRule
from hnnlib.optim.tally import Tally

#: The reach is √c times this quantile of the tangent norms.
REACH_QUANTILE = 0.9
#: Whether to warn is read from the device once in this many steps.
STEPS_BETWEEN_LOOKS = 100
#: Eq. 132's default η for each head, as validation data chose it in the chapter on sensitivity.
#: A plain head's features are longer, so its hypergradient is far larger.
CLIPPED_STEP_SIZE, PLAIN_STEP_SIZE = 1e-3, 1e-5
#: Where the paper's learner departs from the defaults of `CurvatureLearner`.
AS_PRINTED: dict[str, Any] = {
    "estimator": "paper",
    "every": 2,
    "scope": "network",
    "guard": None,
    "sharpness_weight": 1.0,
    "calibrate": False,
    "steady": False,
}


class CurvatureLearner:
    """Moves a model's curvature down the hypergradient of validation loss plus sharpness.

    It steps in the *reach* √c·R, where R is the 90th percentile of a batch's tangent norms. The
    reach says how much of the ball the data fills, whatever the features' scale, and unlike log c
    it can leave 0 in a few steps. Weights, gradients, buffers and random state are left alone.
    A step never waits for the device.

    Args:
        model: A module that holds a `HyperbolicHead` or a `ToBall`, or DDP's wrapper of it.
        criterion: The training loss, as `criterion(model(x), y)`. torch's own losses are given
            the logits out of a larger output.
        val_batches: Held-out pairs `(x, y)` or dicts, such as a DataLoader's. They are cycled.
        optimizer: Read for its weight decay, which is part of the training Hessian. The "paper"
            estimator also reads its learning rate.
        lr: About the largest change of the reach in one update.
        every: Update c on every such call of `step`.
        estimator: The `method` of `hypergradient`, a name or an `hnnlib.optim.Estimator`.
        steps: The estimator's iterations, such as conjugate-gradient steps.
        damping: Added to the training Hessian's diagonal. Raise it if solves diverge.
        sharpness_weight: Eq. 130 has 1. A minibatch's gradient is mostly noise, which ŝn counts as
            sharpness, so at 1 the term holds c too low.
        sharpness_radius: The norm ρ of the perturbation at which sharpness is taken (Eq. 128).
        sharpness_order: K in Eq. 129.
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
        unpack: Turns a batch into `(x, y)`. The default, kept as `unpack`, knows the usual forms.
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
        unpack: Callable[[Any], tuple[Any, Any]] | None = None,
    ) -> None:
        self.estimator = as_estimator(estimator, steps, damping)
        if scope not in get_args(Scope):
            raise ValueError(f"scope must be one of {get_args(Scope)}, not {scope!r}.")
        refuse_sharded(model)
        self.model = unwrapped(model)
        self.unpack = unpack or partial(unpacked, self.model)
        self._hyper = Hyperparameters(self.model, learn_clip, steady)
        self.head = self._hyper.head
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
        self._tally = Tally()
        self._ddp = find_ddp(model) or find_ddp(getattr(optimizer, "model", model))
        self._validation = Cycle(val_batches)
        self.rule: StepRule = ReachSteps(len(self._hyper.read()), lr, guard)
        self._start()

    @classmethod
    def as_printed(cls, *args: Any, **options: Any) -> Self:
        """Return a learner that follows the paper: Eq. 144's estimate, and Eq. 132's plain descent.

        The estimate has the two corrections of `estimators.Paper`. The step size of its series is
        the optimiser's current learning rate, in the first parameter group.

        Args:
            args: The class's first four arguments.
            options: The class's keywords, except `guard` and `learn_clip`. `lr` is the step size η
                of Eq. 132, which the paper does not give. Its default is 1e-3 for a clipped head,
                and else 1e-5.
        """
        if options.get("guard") is not None or options.get("learn_clip"):
            raise ValueError(
                "The paper's method has no guard and does not learn the clipping radius. "
                "Leave out guard and learn_clip, or use hnnlib's own learner."
            )
        learner = cls(*args, **AS_PRINTED | options)
        usual = PLAIN_STEP_SIZE if learner.head.clip is None else CLIPPED_STEP_SIZE
        learner.rule = PlainDescent(len(learner._hyper.read()), options.get("lr", usual))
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
        return self._tally.read()

    def step(self, x: Any, y: Any) -> Hypergradient | None:
        """Call after each optimiser step, with its batch. Returns the estimate, if any.

        Under autocast, its passes through the backbone are in reduced precision too.

        Args:
            x: The model's input. A dict or a tuple is spread over its arguments, if they fit.
            y: The targets. `step(*learner.unpack(batch))` takes both from a batch.
        """
        self.calls += 1
        result = None
        if self.calls % self.every == 0:
            with leaving_no_trace(self.head.c.device):
                val = sent(self.unpack(next(self._validation)), self.head.c.device)
                result = self.update(x, y, *val)
        if self.calls % STEPS_BETWEEN_LOOKS == 0:
            _ = self.counts
        return result

    def update(self, x: Any, y: Any, val_x: Any, val_y: Any) -> Hypergradient:
        """The part of `step` that changes only tensors, in place, so a CUDA graph can hold it."""
        # Only these need to see the features first. Otherwise that would be two passes for nothing.
        looks = self.scope == "head" or self.calibrate or bool(self._hyper.steadied)
        train, val = self._trace(x, None, looks), self._trace(val_x, False, looks)
        params = bilevel.scoped_parameters(train.module, self.scope)
        rho = self.options["sharpness_radius"]
        held = self._radius(train) if self._hyper.steadied else None
        estimator = self.estimator
        if isinstance(estimator, Paper):
            estimator = replace(estimator, step_size=self.optimizer.param_groups[0]["lr"])
        as_loss = partial(bilevel.as_loss, params=params, radius=held)
        result = estimate(
            as_loss(train, y, self.criterion, decays=self._weight_decays(params)),
            as_loss(val, val_y, self.val_criterion, calibrate=self.calibrate),
            [p.detach() for p in params],
            self._hyper.read(),
            estimator,
            partial(sharpest_perturbation, radius=rho, minibatch=True),
            self.options["sharpness_weight"],
            self.options["sharpness_order"],
        )
        radius = self._radius(train) if held is None else held
        self._tally.note_features(radius, val.norms)
        self._move(result, radius)
        return result

    def _trace(self, x: Any, training: bool | None, looks: bool = True) -> Pass:
        caller = Caller(self.model, self.val_criterion if training is False else self.criterion)
        if not looks:
            return Pass(caller, x, self.head.c.new_empty(0), training)
        return bilevel.trace(caller, x, self.scope, training)

    def _move(self, result: Hypergradient, radius: Tensor) -> None:
        device, balls = radius.device, len(radius)
        self.rule.normalised.to(device)
        slope = self._shared(self.rule.slope(result))  # a NaN from any rank stops them all
        usable = slope.isfinite().all() & radius.isfinite().all() & radius.all()
        values = in_float64(self._hyper.read())
        move = self.rule.move(
            values[:balls], values[balls:], slope.where(usable, torch.nan), radius
        )
        moved = torch.cat([move.c, move.clip])
        self._hyper.write(moved.where(usable & moved.isfinite().all(), values))
        self._hyper.set_gains(radius)
        status = unread(result, "status", result.value).to(device)
        self._tally.note_update(status, move.guarded, usable)

    def _start(self) -> None:
        """Try the model on a validation batch, and give c and the gain their first values."""
        with leaving_no_trace(self.head.c.device):
            x, y = sent(first_batch(self._validation.batches, self.unpack), self.head.c.device)
            batch = val = tried_pass(
                self.model, x, y, self.criterion, self.val_criterion, self.scope
            )
        # In training mode, BatchNorm refuses a single sample.
        with leaving_no_trace(self.head.c.device), suppress(ValueError):
            batch = self._trace(x, training=None)
        radius = self._radius(batch)
        self._tally.note_features(radius, val.norms)
        if not radius.is_meta:
            self._tally.read()
        if self.guard is not None:
            self._hyper.leave_the_boundary(radius)
        self._hyper.set_gains(radius)

    def _radius(self, batch: Pass) -> Tensor:
        return self._shared(batch.norms.quantile(REACH_QUANTILE, dim=0))

    def _shared(self, value: Tensor) -> Tensor:
        if self._ddp is not None:
            value = distributed.average(value, self._ddp.process_group)
        return in_float64(value)

    def _weight_decays(self, params: list[nn.Parameter]) -> list[float]:
        groups = self.optimizer.param_groups
        decays = {p: group.get("weight_decay", 0.0) for group in groups for p in group["params"]}
        return [decays.get(p, 0.0) for p in params]

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers and lists, c among them. Load it after the model's own."""
        return {
            "values": self._hyper.read().tolist(),
            "gains": [float(head.gain) for head in self._hyper.steadied],
            "calls": self.calls,
            "counts": dict(self.counts),
            "updates": int(self.rule.normalised.updates),
            "moments": self.rule.normalised.moments.tolist(),
            "position": self._validation.position,
            "lap": self._validation.lap,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        values = torch.tensor(state["values"], dtype=torch.float64)
        normalised = self.rule.normalised
        check_curvature(values)
        self._hyper.write(values)
        for head, gain in zip(self._hyper.steadied, state.get("gains", ()), strict=False):
            head.gain.fill_(gain)
        self.calls = state["calls"]
        self._tally.load(state["counts"])
        normalised.updates.fill_(state["updates"])
        normalised.moments.copy_(torch.tensor(state["moments"], dtype=torch.float64))
        self._validation.seek(state["position"], state.get("lap", 0))
