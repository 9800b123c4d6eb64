"""Differentiating a model's loss on a batch, in its weights and its curvatures.

The model's own tensors are used, and are not swapped for copies. So the derivatives also cover a
criterion that reads c for itself, and the wrapped parameters of geoopt and HypLL.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from hnnlib._utils.calling import Caller
from hnnlib._utils.derivatives import Expansion, as_real, check_scalar, graph_nodes, unflatten
from hnnlib._utils.kernels import twice_differentiable, without_checkpointing
from hnnlib._utils.model_state import Copies, own_tensor, preserved, return_to_manifold
from hnnlib._utils.precision import autocasts, fresh_casts, true_float32
from hnnlib.nn.layers import CurvedModule, ToBall, curved_modules
from hnnlib.optim.loss_rewrites import Calibrating, GaussNewton
from hnnlib.optim.model_curvatures import Call, ModelCurvatures

Criterion = Callable[[Any, Any], Tensor]
Scope = Literal["head", "network"]

#: The features' radius is this quantile of the norms of their tangent vectors.
RADIUS_QUANTILE = 0.9


class Problem:
    """A context in which only a model's curvatures and the given `weights` require a gradient.

    On exit, it restores the weights' values and every `requires_grad` flag.
    """

    def __init__(self, model: nn.Module, curvatures: ModelCurvatures, weights: list[Any]) -> None:
        self.model, self.curvatures, self.weights = model, curvatures, weights
        self.params = [own_tensor(weight) for weight in weights]
        self._unmoved: Copies | None = None

    def __enter__(self) -> "Problem":
        c, self._stack = self.curvatures.tensors[0], ExitStack()
        self._autocast = _callers_autocast(c, self.curvatures, self.params)
        others = (own_tensor(p) for p in self.model.parameters() if not is_lazy(p))
        for context in (
            _requiring_grad(others, False),
            _requiring_grad([*self.params, *self.curvatures.tensors], True),
            torch.enable_grad(),
            # The backbone's convolutions stay in the precision that the caller trains them in.
            true_float32(c.device, convolutions=False),
        ):
            self._stack.enter_context(context)
        self._stack.callback(self._move, None)
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def loss(self, criterion: Criterion, x: Any, y: Any, training: bool | None) -> Tensor:
        """Return `criterion(model(x), y)`, and record the features' radius in `curvatures.radius`.

        The model runs in training or evaluation mode, as `training` says. With None, each module
        keeps its mode.
        """
        with ExitStack() as stack:
            for holder, radius in self.curvatures.parts(self.curvatures.radius).items():
                if isinstance(layer := holder.layer, ToBall):
                    hook = partial(self._note_radius, radius)
                    stack.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
            mode = _preserved(self.model, criterion, training)
            for context in (mode, fresh_casts(), self._autocast(), twice_differentiable()):
                stack.enter_context(context)
            value = criterion(Caller(self.model, criterion)(x), y)
        check_scalar(value)
        return value

    def expand(
        self,
        criterion: Criterion,
        x: Any,
        y: Any,
        *,
        training: bool | None = None,
        decays: Iterable[float] = (),
        calibrate: bool = False,
        gauss_newton: bool = False,
        offset: Tensor | None = None,
        second_order: bool = True,
    ) -> Expansion:
        """Differentiate the batch's loss, with the weights moved by `offset`."""
        self._move(offset)
        rewrite = GaussNewton() if gauss_newton else Calibrating() if calibrate else nullcontext()
        with rewrite:
            value = self.loss(criterion, x, y, training)
        if isinstance(rewrite, GaussNewton):
            value = rewrite.without_linear_part(value)
        for decay, weight in zip(decays, self.params, strict=False):
            value = value + decay / 2 * as_real(weight).square().sum() if decay else value
        holders, to_slope = self.curvatures.tensors, self.curvatures.slope
        return Expansion(value, self.params, holders, to_slope, offset, second_order)

    @torch.no_grad()
    def _note_radius(
        self, radius: Tensor, layer: Any, args: Any, kwargs: dict[str, Any], _: Any
    ) -> None:
        tangents = layer.by_ball(layer.tangent((*args, *kwargs.values())[0]))
        norms = tangents.norm(dim=-1).reshape(-1, layer.c.numel())
        radius.copy_(norms.quantile(RADIUS_QUANTILE, dim=0).view_as(radius))

    def _move(self, offset: Tensor | None) -> None:
        if self._unmoved is not None:
            self._unmoved.restore()
        if offset is not None and self.params:
            self._unmoved = self._unmoved or Copies(self.params)
            torch._foreach_add_([p.data for p in self.params], unflatten(offset, self.params))
            for weight in self.weights:
                return_to_manifold(weight)


def _callers_autocast(
    c: Tensor, curvatures: ModelCurvatures, params: list[Tensor]
) -> Callable[[], AbstractContextManager[object]]:
    """Return a function that makes the autocast context for the model's passes.

    The caller's bfloat16 is always kept. Derivatives in float16 would need loss scaling, so float16
    is kept only if they all stay within hnnlib's layers, which compute in float32.
    """
    if not autocasts(c):
        return nullcontext
    dtype, layers = torch.get_autocast_dtype(c.device.type), [h.owner for h in curvatures.holders]
    own = {p for layer in layers if isinstance(layer, CurvedModule) for p in layer.parameters()}
    only_ours = all(isinstance(layer, CurvedModule) for layer in layers) and own >= set(params)
    keep = dtype == torch.bfloat16 or only_ours
    return lambda: torch.autocast(c.device.type, dtype, enabled=keep)


@contextmanager
def _requiring_grad(tensors: Iterable[Tensor], flag: bool) -> Iterator[None]:
    changed = [tensor for tensor in tensors if tensor.requires_grad != flag]
    try:
        for tensor in changed:
            tensor.requires_grad_(flag)
        yield
    finally:
        for tensor in changed:
            tensor.requires_grad_(not flag)


def _preserved(model: nn.Module, criterion: Criterion, training: bool | None) -> ExitStack:
    """Return a stack that restores the model's and the criterion's buffers and modes on exit."""
    stack = ExitStack()
    for module in (model, criterion):
        if isinstance(module, nn.Module):
            stack.enter_context(preserved(module, training=training))
    return stack


@torch.no_grad()
def layer_calls(model: nn.Module, criterion: Criterion, x: Any) -> list[Call]:
    """Run the model once, and return the calls of hnnlib's layers."""
    calls: list[Call] = []

    def keep(layer: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        calls.append(Call(layer, (*args, *kwargs.values())[0], output))

    with preserved(model, training=False), ExitStack() as hooks:
        for layer in curved_modules(model):
            hooks.enter_context(layer.register_forward_hook(keep, with_kwargs=True))
        Caller(model, criterion)(x)
    return calls


def order_of_use(
    model: nn.Module, curvatures: ModelCurvatures, criterion: Criterion, x: Any, y: Any
) -> dict[int, int]:
    """Return the order in which the loss first uses each weight and curvature, keyed by `id()`."""
    weights = [own_tensor(p) for p in model.parameters() if not is_lazy(p)]
    with (  # frozen weights count too, since they may be unfrozen later
        _requiring_grad([*filter(torch.is_floating_point, weights), *curvatures.tensors], True),
        torch.enable_grad(),
        _preserved(model, criterion, training=False),
        without_checkpointing(),
        # Only the graph's shape is wanted, so it keeps no activations.
        torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0)),
    ):
        value = criterion(Caller(model, criterion)(x), y)
    check_scalar(value)
    first: dict[int, int] = {}
    for node in sorted(graph_nodes(value), key=lambda node: node._sequence_nr()):
        for earlier, _ in node.next_functions:
            if hasattr(earlier, "variable"):
                first.setdefault(id(earlier.variable), len(first))
    return first


def responding_weights(
    model: nn.Module,
    curvatures: ModelCurvatures,
    others: list[Any],
    order: dict[int, int],
    scope: Scope,
) -> list[Any]:
    """Return the weights whose response to c is counted.

    The scope "head" takes every weight that is used after the first curvature, and those of the
    layer that makes the features. That layer is the `ToBall` if it has weights of its own, and
    otherwise the last layer before the curvature. `others` may add weights from outside the model,
    such as a criterion's.
    """

    def when(tensor: Any) -> float:
        return order.get(id(own_tensor(tensor)), math.nan)

    held = {id(holder.tensor) for holder in curvatures.holders}
    candidates = dict.fromkeys([*model.parameters(), *(w for w in others if when(w) >= 0)])
    weights = [w for w in candidates if id(w) not in held and not is_lazy(w)]
    if scope == "network":
        return weights
    first = min(
        (it for it in curvatures.holders if when(it.tensor) >= 0), key=lambda it: when(it.tensor)
    )
    layers: list[nn.Module] = list(curved_modules(model))
    earlier = [w for w in weights if when(w) < when(first.tensor)]
    if earlier and not (isinstance(first.layer, ToBall) and list(first.layer.parameters())):
        last = max(earlier, key=when)
        layers += [m for m in model.modules() if any(p is last for p in m.parameters(False))]
    own = {id(p) for layer in layers for p in layer.parameters()}
    return [w for w in weights if when(w) > when(first.tensor) or id(w) in own]
