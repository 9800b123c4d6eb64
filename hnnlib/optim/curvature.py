"""Learning a model's curvatures while it trains (Algorithm 1)."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib._utils import distributed
from hnnlib._utils.calling import FORMS, sent, unpacked
from hnnlib._utils.derivatives import Expansion
from hnnlib._utils.model_state import device_of, leaving_no_trace, own_tensor
from hnnlib._utils.model_wrappers import find_ddp, refuse_sharded, unwrapped
from hnnlib.nn.layers import find_ball
from hnnlib.optim import bilevel, hypergradients
from hnnlib.optim.bilevel import Criterion, Problem, Scope
from hnnlib.optim.cycle import Cycle
from hnnlib.optim.estimators import Estimator, EstimatorName, Paper, as_estimator
from hnnlib.optim.head_care import Guard, HeadCare, is_untrained, start_before_first_step
from hnnlib.optim.hypergradients import Hypergradient, Sharpness
from hnnlib.optim.learner_checks import (
    Tally,
    check_numbers,
    check_use,
    first_batch,
    refuse_trained_curvatures,
)
from hnnlib.optim.model_curvatures import ModelCurvatures, Named
from hnnlib.optim.sharpness import sharpest_perturbation
from hnnlib.optim.solvers import DIVERGED, INDEFINITE, unread
from hnnlib.optim.step_rules import SignSteps, plain_descent

LearnerEstimator = Literal["gauss_newton", "rising", EstimatorName]

#: The learner checks for warnings once in this many steps, because that waits for the device.
STEPS_BETWEEN_LOOKS = 100
#: The default step size η of the paper's method (Eq. 132), for a clipped and a plain head. Both
#: were chosen on validation data, in the chapter on sensitivity. A plain head's features are
#: longer, so its hypergradient is far larger.
CLIPPED_STEP_SIZE, PLAIN_STEP_SIZE = 1e-3, 1e-5
#: The keywords in which the paper's method differs from the defaults of `CurvatureLearner`.
AS_PRINTED: dict[str, Any] = {
    **{"estimator": "paper", "steps": 2, "damping": 1.0, "sharpness_weight": 1.0},
    **{"every": 2, "scope": "network"},
    **{"guard": None, "calibrate": False, "steady": False},
}


class CurvatureLearner:
    """Learns each curvature of a model, by descending the hypergradient of the validation loss.

    The hypergradient is that loss's derivative in c, allowing for how the weights would follow c.
    The learner finds the curvatures of hnnlib's layers, of geoopt's `PoincareBall`, `Stereographic`
    and `Lorentz`, and of HypLL. Points that are stored on those manifolds move with c.

    Building it changes nothing in the model. A step leaves the other weights, the gradients and the
    random state alone. It waits for the device only once in 100 steps, to check for warnings.

    It takes its steps in the *reach* √c·R. For hnnlib's layers, R is the 90th percentile of the
    features' norms, so the reach says how much of the ball they fill. For other curvatures, R is 1.

    Args:
        model: Any module with a curvature, or DDP's wrapper of it.
        criterion: The training loss, as `criterion(model(x), y)`. If the model returns more than
            logits, torch's own losses are given only the logits.
        val_batches: Held-out pairs `(x, y)` or dicts, such as a DataLoader's. Each update takes the
            next one, and starts again after the last.
        optimizer: The weights' optimiser. The learner reads its weight decay and learning rate. It
            must not train the curvatures too.
        curvatures: The curvatures to learn, if not all of the model's. Each entry is a layer, a
            manifold, a tensor that holds c, or the dotted name of one of these. The members of an
            inner list share one c.
        lr: The largest change of log(reach + 0.3) in one update. The steps shrink as the weights'
            learning rate falls from its peak.
        every: Update c once in this many calls of `step`.
        estimator: How to find the weights' response to c. "gauss_newton" takes conjugate-gradient
            steps on the Gauss-Newton matrix, and one solve serves all curvatures. You can also give
            any `method` of `hypergradient`. Those use the Hessian, with a solve for each curvature.
            "rising" is a control for experiments: it raises c whatever the data says.
        steps: The estimator's iterations, such as conjugate-gradient steps.
        damping: Added to the diagonal of the matrix in the solve. Raise it if solves diverge.
        sharpness_weight: The weight of the paper's sharpness term, which is 1 in Eq. 130.
        sharpness_radius: The norm ρ of the perturbation at which sharpness is taken (Eq. 128).
        sharpness_order: The order K of the sharpness measure (Eq. 129).
        scope: The weights whose response to c is counted. "head" takes those from the first
            hyperbolic layer on, and the layer that makes its features. "network" takes all of them,
            and costs several passes for each update.
        guard: The largest reach of a `HyperbolicHead` or `ToBall`, or None for no limit. "auto" is
            1.5 if the layer clips its features. Otherwise it is 2.5 under SGD, and 3.5 under
            adaptive optimisers such as Adam. If a trained model starts at a larger reach, that is
            its limit.
        val_criterion: The validation loss, if it differs from `criterion`.
        calibrate: Fit a temperature and class biases to each validation batch, so that c does not
            move just to rescale the logits or favour a class. It applies wherever the validation
            loss calls `cross_entropy` or `nll_loss` with class labels.
        steady: Adjust a clipped head's `gain` as c changes, so that its logits stay equally steep.
            Otherwise a larger c also acts as a larger learning rate.
        unpack: Turns a batch into `(x, y)`. The default handles the usual tuples and dicts. Either
            is available as `learner.unpack`.
    """

    def __init__(
        self,
        model: nn.Module,
        criterion: Criterion,
        val_batches: Iterable[Any],
        optimizer: Optimizer,
        *,
        curvatures: Sequence[Named | Sequence[Named]] | None = None,
        lr: float = 0.25,
        every: int = 10,
        estimator: LearnerEstimator | Estimator = "gauss_newton",
        steps: int = 4,
        damping: float = 0.03,
        sharpness_weight: float = 0.0,
        sharpness_radius: float = 0.05,
        sharpness_order: int = 2,
        scope: Scope = "head",
        guard: Guard = "auto",
        val_criterion: Criterion | None = None,
        calibrate: bool = True,
        steady: bool = True,
        unpack: Callable[[Any], tuple[Any, Any]] | None = None,
    ) -> None:
        check_numbers(
            {"lr": lr, "every": every, "guard": guard, "steps": steps}
            | {"sharpness_weight": sharpness_weight, "sharpness_radius": sharpness_radius}
            | {"sharpness_order": sharpness_order}
        )
        if not isinstance(estimator, Estimator) and estimator not in get_args(LearnerEstimator):
            raise ValueError(
                f"The estimator must be one of {get_args(LearnerEstimator)}, or an instance of "
                f"hnnlib.optim.Estimator, not {estimator!r}."
            )
        if scope not in get_args(Scope):
            raise ValueError(f"scope must be one of {get_args(Scope)}, not {scope!r}.")
        refuse_sharded(model)
        self.model, self.optimizer = unwrapped(model), optimizer
        self.criterion, self.val_criterion = criterion, val_criterion or criterion
        self.unpack = unpack or partial(unpacked, self.model)
        self.lr, self.every, self.calibrate = lr, every, calibrate
        self._name = estimator if isinstance(estimator, str) else ""
        method: Any = {"gauss_newton": "implicit", "rising": "direct"}.get(self._name, estimator)
        self.estimator = as_estimator(method, steps, damping)
        perturb = partial(sharpest_perturbation, radius=sharpness_radius, minibatch=True)
        self._sharpness = Sharpness(sharpness_weight, sharpness_order, perturb)
        self._ddp = find_ddp(model) or find_ddp(getattr(optimizer, "model", model))
        self._validation = Cycle(val_batches)
        self.calls = 0

        device = device_of(self.model)
        held = [weight for group in optimizer.param_groups for weight in group["params"]]
        criteria = {"criterion": self.criterion, "val_criterion": self.val_criterion}
        with leaving_no_trace(device):
            x, y = sent(first_batch(val_batches, self.unpack), device)
            try:
                calls = bilevel.layer_calls(self.model, self.val_criterion, x)
            except Exception as error:
                error.add_note(f"CurvatureLearner gave the model a {type(x).__name__}. {FORMS}")
                raise
            found = self._curvatures = ModelCurvatures(
                self.model, calls, curvatures, criteria, held
            )
            refuse_trained_curvatures(found, optimizer)
            order = bilevel.order_of_use(self.model, found, self.val_criterion, x, y)
            check_use(found, order)
            self._weights = bilevel.responding_weights(self.model, found, held, order, scope)
            self._tally = Tally(found.radius.device)
            self._try_a_batch(x, y)
        adaptive = "eps" in self._last_group()  # only adaptive optimisers, such as Adam, have it
        self._heads, self._started = HeadCare(found, guard, steady, adaptive), False
        # DDP gives every rank the first rank's weights, so only that rank can tell that its head is
        # untrained.
        self._untrained = [
            group[0] for group in found.groups if self._on_any_rank(is_untrained(group))
        ]
        if self._untrained and not adaptive:
            start_before_first_step(optimizer, self.start, found)
        #: The rule for c's steps. It is None in the paper's method, which uses plain descent.
        self._steps: SignSteps | None = SignSteps(found.radius)

    @classmethod
    def as_printed(cls, *args: Any, **options: Any) -> Self:
        """Return a learner that follows the paper's method (Algorithm 1).

        It estimates the hypergradient by Eq. 144, with the two corrections of `estimators.Paper`,
        and moves c by plain gradient descent (Eq. 132). The step size of the series in that
        estimate is the current learning rate of the optimiser's first parameter group.

        Args:
            args: The class's first four arguments.
            options: The class's keywords, except `guard`. `lr` is the step size η of Eq. 132, which
                the paper does not give. Its default is 1e-3 for a clipped head, and else 1e-5.
        """
        if options.get("guard") is not None:
            raise ValueError(
                "The paper's method has no guard. Leave it out, or use hnnlib's own learner."
            )
        learner = cls(*args, **AS_PRINTED | options)
        is_clipped = getattr(find_ball(learner.model), "clip", None) is not None
        learner.lr = options.get("lr", CLIPPED_STEP_SIZE if is_clipped else PLAIN_STEP_SIZE)
        learner._steps, learner._untrained = None, []
        return learner

    @property
    def curvatures(self) -> dict[str, Tensor]:
        """Each learned c, by the name of its first layer or manifold. The curvature is −c."""
        parts = self._curvatures.parts(self._curvatures.read())
        return {first.name: parts[first] for first, *_ in self._curvatures.groups}

    @property
    def counts(self) -> Counter[str]:
        """How many updates ended in each solver status, and how many `guard` capped ("guarded").

        c stays as it was after a "non_finite" solve, and after a "diverged" one except in the
        paper's method. Ten such failures in a row give a warning, within 100 steps or when this is
        read.
        """
        return self._tally.read()

    def step(self, x: Any, y: Any) -> Hypergradient | None:
        """Update c if an update is due, and return the hypergradient. Otherwise return None.

        Call it after each optimiser step, with that step's batch. Under autocast, the learner's
        passes through the backbone are in reduced precision too.

        Args:
            x: The model's input. A dict or a tuple is unpacked into the arguments of `forward`, if
                it matches them.
            y: The targets. `step(*learner.unpack(batch))` takes both from a batch.
        """
        result, device = None, self._follow_the_model()
        self.start()
        self.calls += 1
        if self.calls % self.every == 0:
            refuse_trained_curvatures(self._curvatures, self.optimizer)
            with leaving_no_trace(device):
                result = self.update(x, y, *sent(self.unpack(next(self._validation)), device))
        if self.calls % STEPS_BETWEEN_LOOKS == 0:
            _ = self.counts
        return result

    def start(self) -> None:
        """Give each untrained `HyperbolicHead` a c that it can train from.

        A reach above 1 is lowered to 1, and a cosine head's is lowered to 0.3. With `steady`, a
        clipped head's logits get the steepness that they have at c = 1. A trained head is left
        alone. The first step of training calls this, so call it yourself only to see the result
        sooner.
        """
        found = self._curvatures
        if not self._started and (self._heads.guard or found.steadied or self._untrained):
            with leaving_no_trace(found.radius.device), self._problem() as problem, torch.no_grad():
                x, y = sent(self.unpack(next(Cycle(self._validation.batches))), found.radius.device)
                try:  # measure the features' radius in the model's current mode
                    problem.loss(self.val_criterion, x, y, training=None)
                except ValueError:  # in training mode, BatchNorm refuses a single sample
                    problem.loss(self.val_criterion, x, y, training=False)
            found.radius.copy_(self._shared(found.radius))
            self._heads.start(self._untrained)
        self._started = True

    def update(self, x: Any, y: Any, val_x: Any, val_y: Any) -> Hypergradient:
        """Update c from a training batch and a validation batch, once `start` has been called.

        This part of `step` keeps its state in tensors and changes them in place, so it can be
        captured as a CUDA graph.
        """
        estimator = self.estimator
        if isinstance(estimator, Paper):
            estimator = replace(estimator, step_size=self.optimizer.param_groups[0]["lr"])
        estimate = hypergradients.estimate
        if self._name == "gauss_newton":
            estimate = hypergradients.estimate_by_gauss_newton
        with self._problem() as problem:
            decays = self._weight_decays(problem.params)
            train = partial(problem.expand, self.criterion, x, y, decays=decays)
            val = partial(self._validate, problem, val_x, val_y)
            result = estimate(train, val, estimator, self._sharpness)
        self._move(result)
        return result

    def _problem(self) -> Problem:
        weights = [weight for weight in self._weights if own_tensor(weight).requires_grad]
        return Problem(self.model, self._curvatures, weights)

    def _validate(self, problem: Problem, x: Any, y: Any, **options: Any) -> Expansion:
        options |= {"training": False, "calibrate": self.calibrate}
        val = problem.expand(self.val_criterion, x, y, **options)
        self._tally.note_validation(val.value, self._curvatures.radius)
        return val

    def _move(self, result: Hypergradient) -> None:
        found, status = self._curvatures, unread(result, "status", result.value)
        # The paper's Algorithm 1 steps even when its series has diverged.
        sound = status <= (DIVERGED if self._steps is None else INDEFINITE)
        slope = -torch.ones_like(result.value) if self._name == "rising" else result.value
        slope = _widened(self._shared(slope.where(sound, torch.nan)))  # a NaN stops every rank
        found.radius.copy_(self._shared(found.radius))
        before, radius = _widened(found.read()), _widened(found.radius)
        if self._steps is None:
            c = plain_descent(before, slope, self.lr).maximum(found.lowest())
        else:
            group = self._last_group()
            # A scheduler stores its base learning rate. The peak is taken to be at least half of
            # that, so that c moves slowly early in a warm-up.
            self._steps.peak_weights_lr.clamp_(min=group.get("initial_lr", 0.0) / 2)
            c = self._steps.move(before, slope, radius, self.lr, group["lr"])
        highest = self._heads.highest_c()
        usable = slope.isfinite().all() & c.isfinite().all() & (radius > 0).all()
        found.write(c.minimum(highest).where(usable, before), self.optimizer)
        self._tally.note_update(status, (c > highest).any(), usable)

    def _try_a_batch(self, x: Any, y: Any) -> None:
        """Check that the loss has a second derivative, and measure the radius of the features."""
        with self._problem() as problem:
            try:
                val = self._validate(problem, x, y)
                val.hessian_product(val.gradient)
            except Exception as error:
                error.add_note(
                    "CurvatureLearner takes two derivatives of criterion(model(x), y), through the "
                    'hyperbolic layers and, under scope="network", through every layer before them.'
                )
                raise
        if not self._curvatures.radius.is_meta:
            self._tally.read()

    def _last_group(self) -> dict[str, Any]:
        """Return the optimiser's parameter group for the last of the weights in `scope`."""
        groups = self.optimizer.param_groups
        of_weight = {id(weight): group for group in groups for weight in group["params"]}
        held = [of_weight[id(weight)] for weight in self._weights if id(weight) in of_weight]
        return held[-1] if held else groups[-1]

    def _follow_the_model(self) -> torch.device:
        """Move the learner's own tensors to the device of the curvatures, and return it."""
        found = self._curvatures
        if (device := found.holders[0].tensor.device) != found.radius.device:
            owners = filter(None, (found, self._heads, self._steps, self._tally))
            tables: list[dict[Any, Any]] = [found.steadied, *map(vars, owners)]
            for table in tables:
                table.update({k: v.to(device) for k, v in table.items() if isinstance(v, Tensor)})
        return device

    def _on_any_rank(self, flag: bool) -> bool:
        if self._ddp is None:
            return flag
        return bool(self._shared(self._curvatures.radius.new_full((), flag)))

    def _shared(self, value: Tensor) -> Tensor:
        return value if self._ddp is None else distributed.average(value, self._ddp.process_group)

    def _weight_decays(self, params: list[Tensor]) -> list[float]:
        decays = {
            id(own_tensor(weight)): group.get("weight_decay", 0.0)
            for group in self.optimizer.param_groups
            for weight in group["params"]
        }
        return [decays.get(id(weight), 0.0) for weight in params]

    def state_dict(self) -> dict[str, Any]:
        """Return the learner's state as plain numbers and lists. Load it after the model's."""
        return {
            "tensors": [tensor.tolist() for tensor in self._state()] if self._started else [],
            "calls": self.calls,
            "counts": dict(self.counts),
            "position": self._validation.position,
            "lap": self._validation.lap,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # A state from release 0.1 has no "tensors". Its c and gain are in the model's own state.
        saved, tensors = state.get("tensors"), self._state()
        if saved:
            values = [torch.tensor(value, dtype=torch.float64) for value in saved]
            if [value.shape for value in values] != [tensor.shape for tensor in tensors]:
                raise ValueError("The state is from a learner with other curvatures or options.")
            for tensor, value in zip(tensors, values, strict=True):
                tensor.data.copy_(value)
        self._started = bool(saved)
        self.calls = state["calls"]
        if self.calls:
            self._untrained = []
        self._tally.load(state["counts"])
        self._validation.seek(state["position"], state.get("lap", 0))

    def _state(self) -> list[Tensor]:
        found = self._curvatures
        tensors = [holder.tensor for holder in found.holders]
        tensors += [tensor for head, kept in found.steadied.items() for tensor in (head.gain, kept)]
        if self._steps is not None:
            tensors += [self._steps.mean_sign, self._steps.peak_weights_lr, self._heads.limit]
        return tensors


def _widened(tensor: Tensor) -> Tensor:
    """Return the tensor in float64, except on MPS, which lacks that type."""
    return tensor if tensor.is_mps else tensor.double()
