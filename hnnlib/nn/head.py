"""The hyperbolic classifier that replaces a network's last linear layer."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from hnnlib._utils.precision import at_least_float32
from hnnlib.nn import geometry
from hnnlib.nn.layers import ToBall
from hnnlib.nn.mlr import tangent_mlr_logits
from hnnlib.nn.numerics import is_eager, is_transformed, narrowed, sinh_ratio

#: At c = 1 and features of norm 1, the logits are this many times as steep as at c = 0.
CLIPPED_SLOPE = math.sinh(2) / 2
#: The default `shift_scale` of a head that does not measure its own.
SHIFT_SCALE = 0.1


class HyperbolicHead(ToBall):
    """A hyperbolic classifier, which replaces a network's last linear layer.

    It clips the features, and takes them into the Poincaré ball by the exponential map exp₀. Its
    logits are those of hyperbolic multinomial logistic regression (MLR, Eq. 7), which gives each
    class a hyperplane with a `normal` a and a `shift`.

    The parameters are tangent vectors at the origin, so any optimiser can train them and c can
    change freely. The head computes in float32 or wider, also under autocast and TF32. It returns
    half precision only outside autocast, when both it and its input are in that type.

    Args:
        in_features: The length of a feature vector, which is the input's last axis.
        num_classes: The number of logits.
        dim: Project the features to this many dimensions first, by a linear layer. With None the
            ball has `in_features` dimensions.
        c: The ball's curvature is −c. At 0 the head is linear. Its logits are then exactly
            4⟨x−p, a⟩ times `gain`, where the hyperplane passes through p.
        clip: Longer features are shortened to this norm (Guo et al., 2022). None gives a *plain*
            head, which does not clip.
        balls: Split the coordinates over a product of this many balls, each with its own c,
            and add their logits.
        shift_scale: Each hyperplane passes through p = exp₀(shift_scale·shift). A larger scale
            moves the hyperplanes faster, but can throw them to the ball's boundary. With None, a
            clipped head uses 0.1, and a plain head measures the root mean square norm R of the
            features in its first training batch. It then uses 2R/√dim and divides `gain` by R, so
            that it trains alike on features of any size. If the features require a gradient, R is
            at least 1. If its first pass with gradients is in evaluation mode, it keeps 0.1.
        rescale_gradient: Multiply the features' gradient by (1−c‖x‖²)²/4, as Khrulkov et al.
            (2020) do. It is then no longer the loss's gradient, so use it only as a baseline.
        logit_scale: The starting value of the buffer `gain`, which multiplies the logits.

    >>> head = HyperbolicHead(512, 100, c=0.1)
    >>> head(torch.randn(8, 512)).shape
    torch.Size([8, 100])
    >>> head.c
    tensor(0.1000)
    """

    gain: Tensor
    measured_shift_scale: Tensor
    #: Whether the curvature learner may change `gain` to keep the logits' scale as c changes.
    can_steady: ClassVar[bool] = True
    #: The first class's normal as it was initialised, which `is_untrained` compares with. It is
    #: None once other weights have been loaded.
    first_normal: Tensor | None = None
    _version = 2

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        dim: int | None = None,
        c: float | Sequence[float] | Tensor = 1.0,
        clip: float | None = 1.0,
        balls: int = 1,
        shift_scale: float | None = None,
        rescale_gradient: bool = False,
        logit_scale: float = 1.0,
    ) -> None:
        super().__init__(in_features, dim=dim, c=c, clip=clip)
        if num_classes < 1:
            raise ValueError(f"num_classes must be positive, not {num_classes}.")
        for name, scale in {"shift_scale": shift_scale, "logit_scale": logit_scale}.items():
            if scale is not None and not scale > 0:
                raise ValueError(f"{name} must be positive, not {scale}.")
        if balls < 1 or self.dim % balls:
            raise ValueError(f"balls={balls} must divide the head's {self.dim} dimensions.")
        if self.c.numel() not in (1, balls):
            raise ValueError(f"c has {self.c.numel()} values, but balls={balls}.")
        self.c = self.c.reshape(()) if balls == 1 else self.c.expand(balls).clone()
        self.num_classes = num_classes
        self.shift_scale, self.logit_scale = shift_scale or SHIFT_SCALE, logit_scale
        self.measures_scales = clip is None and shift_scale is None
        if self.measures_scales:
            # A scale of 0 means that it has not been measured yet.
            self._add_scalar("measured_shift_scale", 0.0)
        self._add_scalar("gain", logit_scale)
        self.rescale_gradient = rescale_gradient
        self.shift = nn.Parameter(torch.empty(num_classes, self.dim))
        self.normal = nn.Parameter(torch.empty(num_classes, self.dim))
        self._draw_hyperplanes()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._draw_hyperplanes()

    @torch.no_grad()
    def _draw_hyperplanes(self) -> None:
        bound = self.dim**-0.5
        self.shift.uniform_(-bound, bound)
        self.normal.uniform_(-bound, bound)
        self.first_normal = None if self.normal.is_meta else self.normal[0].to("cpu", copy=True)

    def forward(self, features: Tensor) -> Tensor:
        u = self.tangent(features).reshape(-1, self.dim)
        if self.rescale_gradient:
            u = self._with_riemannian_gradient(u)
        gain = self._measure_scales(u) if self.measures_scales else self.gain
        logits = (self._logits(u) * gain).view(*features.shape[:-1], self.num_classes)
        return narrowed(logits, features, self.normal.dtype)

    def _measure_scales(self, u: Tensor) -> Tensor:
        """Set the scales at the first pass that could train the head, and return the gain."""
        scale = self.measured_shift_scale
        may_train = torch.is_grad_enabled() and not is_transformed()
        if may_train and self.training:
            radius = geometry.squared_norm(u.detach()).mean().sqrt()
            # Small features grow in training, and a large gain would then blow the logits up.
            radius = radius.clamp(min=1) if u.requires_grad else radius
            is_first = (scale == 0) & (radius > 0) & radius.isfinite()
            self.gain.copy_((self.gain / radius).where(is_first, self.gain))
            scale.copy_((2 * radius / self.dim**0.5).where(is_first, scale))
        elif may_train and is_eager():  # an evaluation may be on dummy input, so use the defaults
            scale.masked_fill_(scale == 0, SHIFT_SCALE)
        # The next pass writes to `gain`, while autograd may still need this pass's value.
        return self.gain.clone()

    def steepness(self, reach_square: Tensor) -> Tensor:
        """Return how many times as steep the logits are as at c = 0, at their hyperplanes.

        For features u at the reach θ = √c‖u‖, that is sinh 2θ / 2θ. The argument is θ².
        """
        return sinh_ratio(4 * reach_square.clamp(max=geometry.MAX_REACH**2)).mean()

    def is_untrained(self) -> bool:
        """Return whether the first class's normal is still exactly as it was initialised."""
        drawn, normal = self.first_normal, self.normal.detach()[0]
        return drawn is not None and not normal.is_meta and normal.equal(drawn.to(normal))

    def _logits(self, u: Tensor) -> Tensor:
        u, shift, normal, c = at_least_float32(u, self.shift, self.normal, self.c)
        scale: float | Tensor = self.shift_scale
        if self.measures_scales:
            scale = self.measured_shift_scale.masked_fill(self.measured_shift_scale == 0, scale)
        shift = shift * scale
        geometry.check_curvature(c)
        if c.ndim == 0:
            return tangent_mlr_logits(u, shift, normal, c)
        u, shift, normal = (self.by_ball(t).transpose(0, 1) for t in (u, shift, normal))
        return tangent_mlr_logits(u, shift, normal, c.view(-1, 1, 1)).sum(0)

    def _with_riemannian_gradient(self, u: Tensor) -> Tensor:
        u, c = self.by_ball(u), self.c.detach().view(-1, 1)
        fixed = u.detach()
        factor = geometry.conformal_factor(geometry.expmap0(fixed, c), c) ** -2
        return (fixed + factor * (u - fixed)).flatten(-2)

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        whole = all(prefix + name in state for name in ("c", "shift", "normal"))
        if whole and metadata.get("version", 1) < 2:  # the first release's head had no gain
            state.setdefault(f"{prefix}gain", torch.tensor(1.0))
        if whole and self.measures_scales:  # it was saved by a head that measured nothing
            state.setdefault(f"{prefix}measured_shift_scale", torch.tensor(SHIFT_SCALE))
        super()._load_from_state_dict(state, prefix, metadata, *rest)
        if not self.is_untrained():
            self.first_normal = None

    def extra_repr(self) -> str:
        clip = self.clip if self.clip is None or self.clip.is_meta else f"{self.clip:.4g}"
        return f"{self.in_features}, {self.num_classes}, {super().extra_repr()}, clip={clip}"


@contextmanager
def true_gradients(model: nn.Module) -> Iterator[None]:
    """Switch `rescale_gradient` off in every head, so that gradients are those of the loss."""
    heads = [m for m in model.modules() if isinstance(m, HyperbolicHead) and m.rescale_gradient]
    try:
        for head in heads:
            head.rescale_gradient = False
        yield
    finally:
        for head in heads:
            head.rescale_gradient = True
