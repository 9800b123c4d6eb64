"""First and second derivatives of a loss f(params, c), as flat vectors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from hnnlib.errors import SettingsError

Loss = Callable[[list[Tensor], Tensor], Tensor]


def as_real(tensor: Tensor) -> Tensor:
    """A complex number counts as two real ones."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def flatten(tensors: Sequence[Tensor], like: Tensor) -> Tensor:
    """One real vector, which is empty and of the type of `like` when there are no tensors."""
    return torch.cat([as_real(t).reshape(-1) for t in tensors]) if tensors else like.new_zeros(0)


def unflatten(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = vector.split([as_real(t).numel() for t in like]) if like else ()
    return [
        (torch.complex(part[::2], part[1::2]) if t.is_complex() else part).view(t.shape).to(t.dtype)
        for part, t in zip(parts, like, strict=True)
    ]


def require_second_derivatives(loss: Tensor) -> None:
    """Have the backward pass refuse a custom function whose gradient has no graph.

    autograd would take such a gradient for a constant, and give a wrong Hessian without a word.
    """
    nodes: list[Any] = [loss.grad_fn]
    seen = {None}
    while nodes:
        if (node := nodes.pop()) not in seen:
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
            if isinstance(node, BackwardCFunction):
                node.register_hook(partial(_require_graph, type(node).__name__))


def _require_graph(name: str, made: Sequence[Any], given: Sequence[Any]) -> None:
    def has_graph(gradient: Any) -> bool:
        return gradient.requires_grad and type(gradient.grad_fn).__name__ != "Error"

    wanted = torch.is_grad_enabled() and any(g is not None and g.requires_grad for g in given)
    if wanted and any(g is not None and not has_graph(g) and g.any() for g in made):
        raise SettingsError(
            f"{name.removesuffix('Backward')} has no second derivative, which a Hessian needs. "
            "Write its backward in torch's operations, without once_differentiable."
        )


class Expansion:
    """A loss at one point, with the graph kept for Hessian products.

    It works on detached copies, so the caller's tensors and their `.grad` are never touched.
    """

    def __init__(
        self,
        loss: Loss,
        params: Sequence[Tensor],
        c: Tensor,
        *,
        offset: Tensor | None = None,
        second_order: bool = True,
    ) -> None:
        if offset is not None:
            params = [p + step for p, step in zip(params, unflatten(offset, params), strict=True)]
        self.params = [p.detach().requires_grad_() for p in params]
        self.c = c.detach().requires_grad_()
        self.value = loss(self.params, self.c)
        if not isinstance(self.value, Tensor):
            raise TypeError(f"A loss must return a tensor, not a {type(self.value).__name__}.")
        if self.value.numel() != 1:
            raise ValueError(f"A loss must be a scalar, not of shape {tuple(self.value.shape)}.")
        if second_order:
            require_second_derivatives(self.value)
        inputs = [*self.params, self.c]
        found = _grad_or_none(
            [self.value], inputs, None, create_graph=second_order, retain_graph=second_order
        )
        self.ignores_params = bool(self.params) and all(g is None for g in found[:-1])
        self.ignores_c = found[-1] is None
        *self._gradients, self.slope = or_zeros(found, inputs)
        #: ∂f/∂w. `slope` is ∂f/∂c.
        self.gradient = flatten([g.detach() for g in self._gradients], c)

    def hessian_product(self, vector: Tensor) -> Tensor:
        """∂²f/∂w² · vector."""
        weights = unflatten(vector, self.params)
        return flatten(_grad(self._gradients, self.params, weights), self.c)

    def gradient_slopes(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """The derivatives of ⟨∂f/∂w, vector⟩ in w and in c."""
        weights = unflatten(vector, self.params)
        *in_w, in_c = _grad(self._gradients, [*self.params, self.c], weights)
        return flatten(in_w, self.c), in_c

    def mixed(self) -> Tensor:
        """∂²f/∂c∂w, with one row for each entry of c."""
        rows = [_grad([slope], self.params, None) for slope in self.slope.flatten()]
        return torch.stack([flatten(row, self.c) for row in rows])


def _grad(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], weights: Sequence[Tensor] | None
) -> list[Tensor]:
    """autograd.grad, with zeros wherever an output is constant or an input unused."""
    return or_zeros(_grad_or_none(outputs, inputs, weights, retain_graph=True), inputs)


def _grad_or_none(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor] | None,
    **options: bool,
) -> Sequence[Tensor | None]:
    live = [i for i, output in enumerate(outputs) if output.requires_grad]
    if not live or not inputs:
        return [None] * len(inputs)
    return torch.autograd.grad(
        [outputs[i] for i in live],
        inputs,
        None if weights is None else [weights[i] for i in live],
        allow_unused=True,
        **options,
    )


def or_zeros(gradients: Sequence[Tensor | None], inputs: Sequence[Tensor]) -> list[Tensor]:
    """The gradients as dense tensors."""
    pairs = zip(gradients, inputs, strict=True)
    return [torch.zeros_like(t) if g is None else g.to_dense() for g, t in pairs]
