"""The model: the Poincaré ball, and the layers that work on it.

Equation numbers are those of Fan et al. Training is in `hnnlib.optim`.

=======  ================================  ==========================
Eq. 1    Möbius addition                   `geometry.mobius_add`
Eq. 2    Distance                          `geometry.distance`
Eq. 3    The exponential map               `geometry.expmap`
Eq. 4    The same, at the origin           `geometry.expmap0`
Eq. 5    The logarithmic map               `geometry.logmap`
Eq. 6    The linear layer                  `layers.HyperbolicLinear`
Eq. 7    Multinomial logistic regression   `mlr.mlr_logits`
Guo      Clipping                          `geometry.clip_features`
Both     Clipping, Eq. 4 and Eq. 7 in one  `head.HyperbolicHead`
=======  ================================  ==========================

`ratios` keeps these smooth at c = 0, `numerics` in float32, and `charts` lets Eq. 7 skip Eq. 4.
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
