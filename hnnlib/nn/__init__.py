"""The Poincaré ball, and the layers of a hyperbolic model.

Start with `HyperbolicHead`, which replaces a network's last `nn.Linear`. The table leads from each
equation of Fan et al. to its code. Training is in `hnnlib.optim`.

=======  ================================  ==========================
Eq. 1    Möbius addition                   `geometry.mobius_add`
Eq. 2    Distance                          `geometry.distance`
Eq. 3    The exponential map               `geometry.expmap`
Eq. 4    The exponential map at 0          `geometry.expmap0`
Eq. 5    The logarithmic map               `geometry.logmap`
Eq. 6    The linear layer                  `layers.HyperbolicLinear`
Eq. 7    Multinomial logistic regression   `mlr.mlr_logits`
         Guo et al.'s feature clipping     `geometry.clip_features`
         Clipping, Eq. 4 and Eq. 7 in one  `head.HyperbolicHead`
=======  ================================  ==========================

`numerics` keeps these formulas smooth at c = 0, and in float32 under mixed precision.
"""

from hnnlib.nn.head import HyperbolicHead
from hnnlib.nn.layers import FromBall, HyperbolicLinear, ToBall, set_curvature
from hnnlib.nn.mlr import mlr_logits

__all__ = [
    "FromBall",
    "HyperbolicHead",
    "HyperbolicLinear",
    "ToBall",
    "mlr_logits",
    "set_curvature",
]
