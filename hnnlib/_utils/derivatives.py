"""First and second derivatives of a loss f(params, c), as flat vectors."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Loss = Callable[[list[Tensor], Tensor], Tensor]


def flatten(tensors: Sequence[Tensor], like: Tensor) -> Tensor:
    """One vector, which is empty and of the type of `like` when there are no tensors."""
    return torch.cat([t.reshape(-1) for t in tensors]) if tensors else like.new_zeros(0)


def unflatten(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = vector.split([t.numel() for t in like]) if like else ()
    return [part.view(t.shape).to(t.dtype) for part, t in zip(parts, like, strict=True)]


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
        inputs = [*self.params, self.c]
        found = _grad_or_none([self.value], inputs, None, second_order)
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
    return or_zeros(_grad_or_none(outputs, inputs, weights, create_graph=False), inputs)


def _grad_or_none(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor] | None,
    create_graph: bool,
) -> Sequence[Tensor | None]:
    live = [i for i, output in enumerate(outputs) if output.requires_grad]
    if not live or not inputs:
        return [None] * len(inputs)
    return torch.autograd.grad(
        [outputs[i] for i in live],
        inputs,
        None if weights is None else [weights[i] for i in live],
        retain_graph=True,
        create_graph=create_graph,
        allow_unused=True,
    )


def or_zeros(gradients: Sequence[Tensor | None], inputs: Sequence[Tensor]) -> list[Tensor]:
    return [torch.zeros_like(t) if g is None else g for g, t in zip(gradients, inputs, strict=True)]
