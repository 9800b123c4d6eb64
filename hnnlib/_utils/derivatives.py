"""First and second derivatives of a loss f(params, c), as flat vectors."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from hnnlib.errors import SettingsError

Loss = Callable[[list[Tensor], Tensor], Tensor]

#: autograd's nodes for a norm, with the attribute that holds its order.
_NORMS = {"NormBackward1": "_saved_p", "LinalgVectorNormBackward0": "_saved_ord"}


def as_real(tensor: Tensor) -> Tensor:
    """Return a complex tensor as pairs of real numbers, and a real tensor as it is."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def flatten(tensors: Sequence[Tensor], like: Tensor) -> Tensor:
    """Join the tensors into one real vector. With none, return an empty one of `like`'s type."""
    return torch.cat([as_real(t).reshape(-1) for t in tensors]) if tensors else like.new_zeros(0)


def unflatten(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = vector.split([as_real(t).numel() for t in like]) if like else ()
    return [
        (torch.complex(part[::2], part[1::2]) if t.is_complex() else part).view(t.shape).to(t.dtype)
        for part, t in zip(parts, like, strict=True)
    ]


def graph_nodes(tensor: Tensor) -> Iterator[Any]:
    """Yield each node of autograd's graph that leads to `tensor`, once."""
    nodes: list[Any] = [tensor.grad_fn]
    seen = {None}
    while nodes:
        if (node := nodes.pop()) not in seen:
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
            yield node


def require_second_derivatives(loss: Tensor) -> None:
    """Add hooks to the graph of `loss`, so that a Hessian product is right or raises an error.

    They cover two faults. If a custom function's backward pass builds no graph, autograd silently
    treats its gradient as a constant. And autograd's second derivative of a norm is NaN at 0, which
    geoopt and HypLL meet in the distance from a point to itself.
    """
    for node in graph_nodes(loss):
        name = type(node).__name__
        if isinstance(node, BackwardCFunction):
            node.register_hook(partial(_require_graph, name))
        elif name in _NORMS and getattr(node, _NORMS[name]) == 2:
            node.register_hook(_norm_gradient)


def _norm_gradient(_: Sequence[Any], given: Sequence[Any]) -> tuple[Tensor] | None:
    """Return the gradient of a Euclidean norm, in a form whose own derivative is 0 at 0."""
    if not torch.is_grad_enabled() or given[0] is None:
        return None
    node: Any = torch._C._current_autograd_node()
    x, norm = node._saved_self, node._saved_result
    # A node stores a negative axis as an unsigned number.
    axes = [(axis - 2**64 * (axis >= 2**63)) % max(x.ndim, 1) for axis in node._saved_dim or ()]
    shape = [size if axes and axis not in axes else 1 for axis, size in enumerate(x.shape)]
    return (x * (given[0] / norm.where(norm > 0, torch.inf)).reshape(shape),)


def _require_graph(name: str, made: Sequence[Any], given: Sequence[Any]) -> None:
    def has_graph(gradient: Any) -> bool:
        return gradient.requires_grad and type(gradient.grad_fn).__name__ != "Error"

    wanted = torch.is_grad_enabled() and any(g is not None and g.requires_grad for g in given)
    if wanted and any(g is not None and not has_graph(g) and g.any() for g in made):
        advice = "Write its backward in torch's operations, without once_differentiable."
        if name.startswith("FrechetMean"):
            advice = "Give HypLL's batch norms and average pooling use_midpoint=True."
        raise SettingsError(
            f"{name.removesuffix('Backward')} has no second derivative, which a Hessian needs. "
            + advice
        )


class Expansion:
    """A loss f's first derivatives at one point, with the graph that second derivatives need.

    Args:
        value: The loss, which was computed from `params` and `holders`.
        params: The weights.
        holders: The tensors through which c enters the loss.
        to_slope: Turns derivatives in the holders into the derivative in c.
        offset: How far the weights were moved for this evaluation, as a flat vector.
        second_order: Whether to keep the graph. The methods that give second derivatives need it.
    """

    def __init__(
        self,
        value: Tensor,
        params: Sequence[Tensor],
        holders: Sequence[Tensor],
        to_slope: Callable[[list[Tensor]], Tensor],
        offset: Tensor | None,
        second_order: bool,
    ) -> None:
        check_scalar(value)
        if second_order:
            require_second_derivatives(value)
        self.value, self.params, self.offset = value, params, offset
        self._holders, self._to_slope = holders, to_slope
        inputs, count = [*params, *holders], len(params)
        found = _grad_or_none(
            [value], inputs, None, create_graph=second_order, retain_graph=second_order
        )
        self.ignores_params = bool(params) and all(g is None for g in found[:count])
        self.ignores_c = all(g is None for g in found[count:])
        gradients = or_zeros(found, inputs)
        self._gradients = gradients[:count]
        #: ∂f/∂c.
        self.slope = to_slope(gradients[count:])
        #: ∂f/∂w.
        self.gradient = flatten([g.detach() for g in self._gradients], self.slope)

    def hessian_product(self, vector: Tensor) -> Tensor:
        """Return ∂²f/∂w² · vector."""
        weights = unflatten(vector, self.params)
        return flatten(_grad(self._gradients, self.params, weights), self.slope)

    def gradient_slopes(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """Return the derivatives of ⟨∂f/∂w, vector⟩ in w and in c."""
        weights, count = unflatten(vector, self.params), len(self.params)
        found = _grad(self._gradients, [*self.params, *self._holders], weights)
        return flatten(found[:count], self.slope), self._to_slope(found[count:])

    def mixed_product(self, vector: Tensor) -> Tensor:
        """Return ∂²f/∂c∂w · vector, in one pass however many entries c has."""
        return self._to_slope(_grad(self._gradients, self._holders, unflatten(vector, self.params)))

    def mixed(self) -> Tensor:
        """Return ∂²f/∂c∂w, with one row for each entry of c."""
        rows = [_grad([slope], self.params, None) for slope in self.slope.flatten()]
        return torch.stack([flatten(row, self.slope) for row in rows])


#: A function that returns one loss's `Expansion`, and takes the keywords `offset` and
#: `second_order` of `expand`. Finish with one expansion before asking for the next, because that
#: may move the model's own weights.
Expander = Callable[..., Expansion]


def expand(
    loss: Loss,
    params: Sequence[Tensor],
    c: Tensor,
    *,
    offset: Tensor | None = None,
    second_order: bool = True,
) -> Expansion:
    """Differentiate `loss` at `params` + `offset`. The caller's tensors are never touched."""
    if offset is not None:
        params = [p + step for p, step in zip(params, unflatten(offset, params), strict=True)]
    params, c = [p.detach().requires_grad_() for p in params], c.detach().requires_grad_()
    return Expansion(loss(params, c), params, [c], itemgetter(0), offset, second_order)


def check_scalar(loss: object) -> None:
    if not isinstance(loss, Tensor):
        raise TypeError(f"A loss must return a tensor, not a {type(loss).__name__}.")
    if loss.numel() != 1:
        raise ValueError(f"A loss must be a scalar, not of shape {tuple(loss.shape)}.")


def _grad(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], weights: Sequence[Tensor] | None
) -> list[Tensor]:
    """Return `autograd.grad`, with zeros wherever an output is constant or an input is unused."""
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
    """Return the gradients as dense tensors, with zeros in place of None."""
    pairs = zip(gradients, inputs, strict=True)
    return [torch.zeros_like(t) if g is None else g.to_dense() for g, t in pairs]
