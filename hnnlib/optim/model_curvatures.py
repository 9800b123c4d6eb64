"""Finding, reading and writing a model's curvatures, whichever library holds them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib._utils.model_state import own_tensor, return_to_manifold
from hnnlib.nn import geometry
from hnnlib.nn.head import HyperbolicHead
from hnnlib.nn.layers import CurvedModule, FromBall, ToBall
from hnnlib.nn.numerics import inverse_softplus, scaled_asinh, sinh_ratio

#: A layer, a manifold, a tensor that holds c, or the dotted name of one of these in the model.
Named = nn.Module | Tensor | str

#: Below this c, the hyperboloid loses its precision.
LEAST_POSITIVE_C = 1e-4
#: For each way to store c, the function that gives c from the stored value, and its inverse.
_FORMS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "c": (torch.clone, torch.clone),
    "softplus": (F.softplus, inverse_softplus),
    "log": (torch.exp, torch.log),
    "negative": (torch.neg, torch.neg),
    "inverse": (torch.reciprocal, torch.reciprocal),
}


class Call(NamedTuple):
    """One call of one of hnnlib's layers, with its input and its output."""

    layer: CurvedModule
    given: Any
    output: Any


@dataclass(eq=False)
class Holder:
    """A tensor that holds c, and which of the `_FORMS` it is stored in."""

    name: str
    #: The module that has the tensor, or None for a tensor that the user named.
    owner: nn.Module | None
    attribute: str | Tensor
    form: str

    @property
    def tensor(self) -> Tensor:
        """The tensor itself. It is looked up each time, because `model.to` replaces a buffer."""
        held = self.attribute
        return getattr(self.owner, held) if isinstance(held, str) else held

    @property
    def layer(self) -> CurvedModule | None:
        """The layer of hnnlib whose c this is, if any."""
        return (
            self.owner if isinstance(self.owner, CurvedModule) and self.attribute == "c" else None
        )

    def read(self) -> Tensor:
        stored = self.tensor.detach().flatten()
        return _FORMS[self.form][0](stored.to(torch.promote_types(stored.dtype, torch.float32)))


class ModelCurvatures:
    """A model's curvatures as one vector c, with the points that are stored on their manifolds.

    Args:
        model: The model to search.
        calls: The calls of hnnlib's layers in one forward pass. They show which layers pass points
            to each other, and so must share a c.
        named: The curvatures to take, or None for all. Those in an inner list share one c.
        criteria: The losses by name. They are searched too, since they may hold manifolds and
            points.
        weights: The optimiser's parameters, in case it has points that the model does not.
    """

    def __init__(
        self,
        model: nn.Module,
        calls: list[Call],
        named: Sequence[Named | Sequence[Named]] | None = None,
        criteria: Mapping[str, object] | None = None,
        weights: Iterable[Tensor] = (),
    ) -> None:
        modules = {name: it for name, it in (criteria or {}).items() if isinstance(it, nn.Module)}
        stored = _stored_points({"": model} | modules, weights)
        found = _find({"": model} | modules, stored)
        own = [holder for holder in found if holder.layer is not None]
        groups = _balls(own, calls) + [[holder] for holder in found if holder not in own]
        #: The holders, grouped so that each group shares one c. For a product of balls, that c has
        #: an entry for each ball.
        self.groups = groups if named is None else _chosen(model, groups, named)
        if not self.groups:
            raise ValueError(
                "The model has no HyperbolicHead, nor any other curvature of hnnlib, geoopt or "
                "HypLL. Replace its last nn.Linear with a HyperbolicHead, or name the tensors that "
                "hold c in curvatures=[...]."
            )
        self.holders = list(chain(*self.groups))
        self._points = _following(stored, self.holders)
        geometry.check_curvature(self.read())
        #: For each entry of c, the radius of the features in its ball, which `bilevel` measures. It
        #: can do that only in hnnlib's layers, so for other curvatures the radius stays at 1.
        self.radius = torch.ones_like(self.read())
        #: The heads whose gain is adjusted as c changes. Each maps to its gain times its steepness,
        #: which is held constant.
        self.steadied: dict[HyperbolicHead, Tensor] = {}

    @property
    def tensors(self) -> list[Tensor]:
        """Every tensor that changes with c: the holders, the stored points and the gains."""
        points = (own_tensor(point) for point, _ in self._points)
        gains = (head.gain for head in self.steadied)
        return [*(holder.tensor for holder in self.holders), *points, *gains]

    def read(self) -> Tensor:
        return torch.cat([group[0].read() for group in self.groups])

    def lowest(self) -> Tensor:
        """Return the least c that each entry may fall to. Only some forms can store c = 0."""
        lowest = self.read().clamp(max=LEAST_POSITIVE_C)
        for holder, part in self.parts(lowest).items():
            if holder.form in ("c", "negative"):
                part.zero_()
        return lowest

    def parts(self, vector: Tensor) -> dict[Holder, Tensor]:
        """Return a view of each holder's part of a vector that is shaped like c."""
        parts = vector.split([group[0].tensor.numel() for group in self.groups])
        pairs = zip(self.groups, parts, strict=True)
        return {holder: part.view_as(holder.tensor) for group, part in pairs for holder in group}

    def steepness(self, head: HyperbolicHead, c: Tensor) -> Tensor:
        """Return how many times as steep the head's logits are at the curvatures c as at 0."""
        parts = self.parts(c * self.radius.to(c) ** 2)
        return head.steepness(next(part for it, part in parts.items() if it.layer is head))

    @torch.no_grad()
    def write(self, c: Tensor, optimizer: Optimizer | None = None) -> None:
        """Set c, and move the stored points and the gains with it.

        For points on the hyperboloid, their momentum in `optimizer` is projected onto their new
        tangent space.
        """
        # If c is unchanged, keep the stored values, which a round trip through c would round.
        moved = (c != self.read().to(c)).any()
        for tensor, value in zip(self.tensors, self._placed(c), strict=True):
            tensor.data.copy_(value.where(moved.to(value.device), tensor))
        for point, holder in self._points:
            return_to_manifold(point)
            state = optimizer.state.get(point, {}) if optimizer and holder.form == "inverse" else {}
            for key in state.keys() & {"exp_avg", "momentum_buffer"}:
                state[key].copy_(point.manifold.proju(point, state[key]))

    def slope(self, gradients: list[Tensor]) -> Tensor:
        """Return the derivative in c from the derivatives in `tensors`, by the chain rule."""
        c = self.read().requires_grad_()
        keep_graph = any(gradient.requires_grad for gradient in gradients)
        return torch.autograd.grad(self._placed(c), c, gradients, create_graph=keep_graph)[0]

    def _placed(self, c: Tensor) -> list[Tensor]:
        """Return the values that `tensors` have at the curvatures c."""
        new = self.parts(c)
        return [
            *(_FORMS[holder.form][1](part).to(holder.tensor) for holder, part in new.items()),
            *(_carried(point, holder, new[holder]) for point, holder in self._points),
            *((kept / self.steepness(it, c)).to(it.gain) for it, kept in self.steadied.items()),
        ]


def _carried(point: Any, holder: Holder, c: Tensor) -> Tensor:
    """Return the points at a new c, each with its old direction and distance from the origin."""
    axis = vars(point).get("man_dim", -1)
    x = own_tensor(point).detach().as_subclass(Tensor).movedim(axis, -1)
    old, c = holder.read().view_as(c).to(x), c.to(x)
    if holder.form != "inverse":
        return geometry.expmap0(geometry.logmap0(x, old), c).movedim(-1, axis)
    space = x[..., 1:]  # on the hyperboloid, the first coordinate follows from the others
    distance = scaled_asinh(space.norm(dim=-1, keepdim=True), old)
    space = space * sinh_ratio(c * distance**2) / sinh_ratio(old * distance**2)
    return torch.cat([(1 / c + geometry.squared_norm(space)).sqrt(), space], -1)


def _holder(name: str, module: nn.Module) -> Holder | None:
    """Return where `module` itself keeps a hyperbolic curvature, if it has one."""
    kinds = {f"{kind.__module__.split('.')[0]}.{kind.__name__}" for kind in type(module).__mro__}
    name, own = name or type(module).__name__, module._parameters
    if isinstance(module, CurvedModule):
        return Holder(name, module, "c", "c")
    if "geoopt.PoincareBall" in kinds:
        return Holder(name, module, "isp_c", "softplus")
    if "geoopt.Lorentz" in kinds:
        return Holder(name, module, "k", "inverse")
    if "geoopt.Stereographic" in kinds and (k := own.get("k")) is not None and (k <= 0).all():
        return Holder(name, module, "k", "negative")
    if "hypll.Curvature" not in kinds:
        return None
    trial, strategy = torch.tensor([0.5, 2.0]), vars(module)["constraining_strategy"]
    for form, (to_c, _) in _FORMS.items():
        if strategy(trial).allclose(to_c(trial)):
            return Holder(name, module, "value", form)
    raise ValueError(
        f"The constraining_strategy of {name} cannot be inverted, so its c cannot be set. "
        "Use softplus, exp or the identity."
    )


def _stored_points(roots: Mapping[str, nn.Module], weights: Iterable[Tensor]) -> dict[Any, str]:
    """Return each parameter or buffer that lies on a manifold, with its name."""
    named = [
        pair
        for prefix, root in roots.items()
        for pair in chain(root.named_parameters(prefix), root.named_buffers(prefix))
    ]
    points: dict[Any, str] = {}
    for name, tensor in [*named, *(("A parameter of the optimiser", w) for w in weights)]:
        if "manifold" in vars(tensor):
            points.setdefault(tensor, name)
    return points


def _find(roots: Mapping[str, nn.Module], points: Mapping[Any, str]) -> list[Holder]:
    """Return the holders in the roots' submodules, and in the manifolds of the stored points."""
    manifolds = ((f"{name}.manifold", point.manifold) for point, name in points.items())
    modules: dict[nn.Module, str] = {}
    for prefix, root in chain(roots.items(), manifolds):
        for name, module in root.named_modules(prefix=prefix):
            modules.setdefault(module, name)
    return [holder for module, name in modules.items() if (holder := _holder(name, module))]


def _following(stored: Mapping[Any, str], holders: list[Holder]) -> list[tuple[Any, Holder]]:
    """Return each tensor of points on a learned manifold, with that manifold's holder."""
    points = []
    for point, name in stored.items():
        parts = list(point.manifold.modules())
        if own := [holder for holder in holders if holder.owner in parts]:
            if any(type(part).__name__.endswith("ProductManifold") for part in parts):
                raise ValueError(
                    f"{name} lies on a product of manifolds, where it cannot follow c. "
                    "Store each of its parts as a parameter of its own."
                )
            points.append((point, own[0]))
    return points


def _balls(holders: list[Holder], calls: list[Call]) -> list[list[Holder]]:
    """Group hnnlib's layers, so that those which may pass points to each other share one c."""
    by_layer: dict[Any, Holder] = {holder.layer: holder for holder in holders}
    #: For each layer, the first layer of its group.
    first: dict[Any, Any] = {}
    for index, (layer, given, _) in enumerate(calls):
        makers = [call for call in calls[:index] if _gives_points(call.layer)]
        if isinstance(layer, HyperbolicHead):
            sources = []
        elif isinstance(layer, ToBall):
            # The model may compare this layer's points with earlier ones that no layer has used
            # yet, as a two-tower model does.
            taken = {id(call.given) for call in calls[:index]}
            sources = [call.layer for call in makers if id(call.output) not in taken]
        else:
            sources = [call.layer for call in makers if call.output is given]
            sources = sources or [call.layer for call in makers]
        same = _with_same_c(sources, layer)
        if sources and not same and not isinstance(layer, ToBall):
            raise ValueError(
                f"The layer {by_layer[layer].name} has c = {layer.c.tolist()}, but its points come "
                f"from {by_layer[sources[-1]].name}, whose c is {sources[-1].c.tolist()}. "
                "Call hnnlib.set_curvature to give them the same c."
            )
        first.setdefault(layer, first[same[-1]] if same else layer)
    # Place the layers that were not called too, such as a head that only training uses.
    for layer in by_layer:
        first.setdefault(layer, next(iter(_with_same_c(first.values(), layer)), layer))
    return [
        [by_layer[layer] for layer in first if first[layer] is leader]
        for leader in dict.fromkeys(first.values())
    ]


def _gives_points(layer: CurvedModule) -> bool:
    return not isinstance(layer, FromBall | HyperbolicHead)


def _with_same_c(others: Iterable[CurvedModule], layer: CurvedModule) -> list[CurvedModule]:
    return [other for other in others if layer.c.is_meta or other.c.equal(layer.c)]


def _chosen(
    model: nn.Module, groups: list[list[Holder]], named: Sequence[Named | Sequence[Named]]
) -> list[list[Holder]]:
    if not isinstance(named, list | tuple):
        raise TypeError(f"curvatures must be a list, not a {type(named).__name__}.")
    chosen: list[list[Holder]] = []
    for index, entry in enumerate(named):
        label = f"curvatures[{index}]"
        if not isinstance(entry, list | tuple):
            chosen += _named_groups(model, groups, entry, label)
            continue
        tied = [h for each in entry for h in chain(*_named_groups(model, groups, each, label))]
        values = [holder.read() for holder in tied]
        if not all(c.shape == values[0].shape and c.allclose(values[0].to(c)) for c in values):
            starts = [c.tolist() for c in values]
            raise ValueError(f"{label} shares one c, but its members start at {starts}.")
        chosen += [list(dict.fromkeys(tied))] if tied else []
    chosen = [group for index, group in enumerate(chosen) if group not in chosen[:index]]
    tensors = [id(holder.tensor) for holder in chain(*chosen)]
    if len(set(tensors)) < len(tensors):
        raise ValueError("curvatures names one curvature in two of its entries.")
    return chosen


def _named_groups(
    model: nn.Module, groups: list[list[Holder]], entry: Any, label: str
) -> list[list[Holder]]:
    if isinstance(entry, str):
        label, (path, _, last) = entry, entry.rpartition(".")
        entry = getattr(model.get_submodule(path), last)
    if isinstance(entry, Tensor):
        if entry.grad_fn is not None or not entry.is_floating_point():
            raise ValueError(
                f"{label} must be a floating-point tensor that holds c, and not one that is "
                "computed from another. For a manifold of geoopt or HypLL, name the manifold."
            )
        known = [group for group in groups if any(holder.tensor is entry for holder in group)]
        for name, module in () if known else model.named_modules():
            for key in (key for key, buffer in module._buffers.items() if buffer is entry):
                return [[Holder(f"{name}.{key}".lstrip("."), module, key, "c")]]
        return known or [[Holder(label, None, entry, "c")]]
    if not isinstance(entry, nn.Module):
        raise TypeError(f"{label} must be a module or a tensor, not a {type(entry).__name__}.")
    inside = {
        holder.owner: holder for holder in _find({"": entry}, _stored_points({"": entry}, ()))
    }
    if not inside:
        raise ValueError(f"{label} is a {type(entry).__name__}, which has no hyperbolic curvature.")
    known = [group for group in groups if any(holder.owner in inside for holder in group)]
    owners = {holder.owner for holder in chain(*known)}
    return known + [[holder] for owner, holder in inside.items() if owner not in owners]
