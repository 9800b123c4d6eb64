"""A model and a batch, seen as the function f(params, c) that `hypergradient` takes."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, TypeGuard

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.parameter import is_lazy

from hnnlib._utils.derivatives import Loss, as_real
from hnnlib._utils.kernels import twice_differentiable, without_checkpointing
from hnnlib._utils.model_state import preserved
from hnnlib._utils.precision import autocasts
from hnnlib.nn.head import HyperbolicHead
from hnnlib.nn.layers import CurvedModule, ToBall, curved_modules
from hnnlib.optim.calibration import calibrated

Criterion = Callable[[Any, Any], Tensor]
Scope = Literal["head", "network"]


@dataclass
class Pass:
    """One batch, with the part of the model that has to run again when c or a weight changes."""

    module: nn.Module
    inputs: Any
    #: The norm of each sample's tangent vector in each ball, (samples, balls). If the model has
    #: not run yet it is empty, and the first evaluation of the loss fills it.
    norms: Tensor
    #: The mode to run it in, or None for the modes that its submodules are in.
    training: bool | None
    #: The head, if the model returns its logits among other things.
    buried_head: nn.Module | None = None


def find_head(model: nn.Module) -> ToBall:
    """The first layer that takes features into the ball, once all layers are seen to share c."""
    curved = curved_modules(model)
    heads = [module for module in curved if isinstance(module, ToBall)]
    if not heads:
        raise ValueError(
            "The model has no HyperbolicHead, so there is no curvature to learn. "
            "Replace its last nn.Linear with one."
        )
    if not all(module is heads[0] or module.c.equal(heads[0].c) for module in curved):
        raise ValueError(
            f"One curvature is learned for the whole model, but its layers have "
            f"{[module.c.tolist() for module in curved]}. Call hnnlib.set_curvature(model, c)."
        )
    return heads[0]


def can_steady(layer: nn.Module) -> TypeGuard[HyperbolicHead]:
    return isinstance(layer, HyperbolicHead) and layer.can_steady


@torch.no_grad()
def trace(model: nn.Module, inputs: Any, scope: Scope, training: bool | None) -> Pass:
    """Run the model once. If it ends in its only curved layer, that layer's input will do."""
    calls: list[tuple[CurvedModule, tuple[Any, ...], Any, int]] = []

    def keep(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        calls.append((module, (*args, *kwargs.values()), output, getattr(output, "_version", 0)))

    with ExitStack() as hooks, preserved(model, training=training), without_checkpointing():
        for module in curved_modules(model):
            hooks.enter_context(module.register_forward_hook(keep, with_kwargs=True))
        output = model(inputs)
        head = next((module for module, *_ in calls if isinstance(module, ToBall)), None)
        if head is None:
            raise ValueError("The model's forward pass never calls its HyperbolicHead.")
        _, (features, *others), logits, version = next(call for call in calls if call[0] is head)
        norms = _tangent_norms(head, features)
    if not isinstance(output, Tensor):
        buried = len(calls) == 1 and isinstance(head, HyperbolicHead)
        return Pass(model, inputs, norms, training, head if buried else None)
    ends_there = output is logits and output._version == version  # and not changed in place
    if scope == "head" and len(calls) == 1 and ends_there and not others:
        return Pass(head, features, norms, training)
    return Pass(model, inputs, norms, training)


@torch.no_grad()
def _tangent_norms(head: ToBall, features: Tensor) -> Tensor:
    return head.by_ball(head.tangent(features)).norm(dim=-1).reshape(-1, head.c.numel())


def scoped_parameters(module: nn.Module, scope: Scope) -> list[nn.Parameter]:
    """The trainable weights whose response to c is taken into account."""
    owners: list[Any] = [module] if scope == "network" else curved_modules(module)
    weights = {p: None for owner in owners for p in owner.parameters()}
    return [p for p in weights if p.requires_grad and not is_lazy(p)]


def as_loss(
    batch: Pass,
    targets: Any,
    criterion: Criterion,
    params: list[nn.Parameter],
    decays: list[float] | None = None,
    radius: Tensor | None = None,
    calibrate: bool = False,
) -> Loss:
    """The batch's loss as a function of `params` and of (c, then the clipping radius if any).

    Given the tangent vectors' `radius`, the heads' gains follow c so as to keep the logits' slope.
    If it is made under bfloat16 autocast, the model runs under that too. float16 would need its
    derivatives scaled, so it is not taken up.
    """
    module, device = batch.module, batch.norms.device
    reduced = autocasts(batch.norms) and torch.get_autocast_dtype(device.type) == torch.bfloat16
    names = {p: name for name, p in module.named_parameters() if not is_lazy(p)}
    curved = {name: m for name, m in module.named_modules() if isinstance(m, CurvedModule)}
    head = next(layer for layer in curved.values() if isinstance(layer, ToBall))
    # Watching every call for a fast kernel takes time, and a head alone has none.
    bare = isinstance(module, ToBall) and all(type(m) is nn.Linear for m in module.children())

    def fitted(_: nn.Module, __: Any, logits: Any) -> Any:
        return calibrated(logits, targets) if calibrate else logits

    def note_norms(head: Any, args: tuple[Any, ...], kwargs: dict[str, Any], _: Any) -> None:
        if not batch.norms.numel():
            batch.norms = _tangent_norms(head, (*args, *kwargs.values())[0])

    def loss(weights: list[Tensor], hyper: Tensor) -> Tensor:
        # Detached, the weights outside the scope build no graph.
        state: dict[str, Tensor] = {name: p.detach() for p, name in names.items()}
        state |= {names[p]: w for p, w in zip(params, weights, strict=True) if p in names}
        for name, layer in curved.items():
            prefix, balls = name and f"{name}.", layer.c.numel()
            state[f"{prefix}c"] = hyper[:balls].view_as(layer.c)
            if len(hyper) > balls and getattr(layer, "clip", None) is not None:
                state[f"{prefix}clip"] = hyper[balls]
            if radius is not None and can_steady(layer):
                state[f"{prefix}gain"] = layer.steady_gain(hyper[:balls] * radius.to(hyper) ** 2)
        with (
            preserved(module, training=batch.training),
            torch.compiler.set_stance("force_eager") if bare else twice_differentiable(),
            (batch.buried_head or module).register_forward_hook(fitted),
            head.register_forward_hook(note_norms, with_kwargs=True),
            torch.autocast(device.type, torch.bfloat16) if reduced else nullcontext(),
        ):
            value = criterion(functional_call(module, state, (batch.inputs,)), targets)
        for decay, w in zip(decays or (), weights, strict=False):
            value = value + decay / 2 * as_real(w).square().sum() if decay else value
        return value

    return loss
