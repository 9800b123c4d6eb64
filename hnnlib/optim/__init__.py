"""Training: SAM moves the weights, and the hypergradient moves the curvature.

The hypergradient is the derivative in c of the validation loss, allowing for how the trained
weights w follow c. The paper's objective F adds a sharpness term to that loss. The table leads from
each equation of Fan et al. to its code. The model is in `hnnlib.nn`.

===============  =====================================  =================================
Eqs. 116 to 125  The sharpness measure ŝn               `sharpness.sharpness_measure`
Eqs. 126 to 128  Its sharpest perturbation              `sharpness.sharpest_perturbation`
Eq. 129          Scope sharpness                        `sharpness.scope_sharpness`
Eqs. 115, 130    The objective of c                     `hypergradients.hypergradient`
Eq. 131          The weights' step                      `sam.SAM`
Eq. 132          The step of c                          `step_rules.plain_descent`
Eq. 133          dF/dc, by its terms                    `hypergradients.Hypergradient`
Eq. 134          The slopes of ŝn                       `estimators.Estimator`
Eq. 135          dw/dc, by unrolling                    `estimators.Unrolled`
Eqs. 136, 137    dw/dc, by the inverse Hessian          `estimators.Implicit`
Eqs. 138, 139    U₁ and U₂                              `hypergradients.hypergradient`
Eqs. 140, 141    The series for that inverse            `solvers.neumann_series`
Eqs. 142 to 144  The paper's hypergradient              `estimators.Paper`
Algorithm 1      All of it, while a model trains        `curvature.CurvatureLearner`
===============  =====================================  =================================

Start with `curvature`. It uses `model_curvatures` to find and set c in any library's layers,
`bilevel` to differentiate a model's loss, `loss_rewrites` to calibrate that loss or get its
Gauss-Newton matrix, and `head_care` to start and limit the c of hnnlib's own heads. `joint` is a
baseline that trains c like a weight. The paper's theorems are in `hnnbook.theory`.
"""

from hnnlib.optim.curvature import CurvatureLearner
from hnnlib.optim.estimators import Estimator
from hnnlib.optim.hypergradients import Hypergradient, hypergradient
from hnnlib.optim.sam import SAM
from hnnlib.optim.sharpness import scope_sharpness
from hnnlib.optim.solvers import Solution

__all__ = [
    "SAM",
    "CurvatureLearner",
    "Estimator",
    "Hypergradient",
    "Solution",
    "hypergradient",
    "scope_sharpness",
]
