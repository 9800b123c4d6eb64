"""The training: SAM for the weights, and the hypergradient for the curvature.

Equation numbers are those of Fan et al. The model is in `hnnlib.nn`.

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

The learner has four helpers. `model_curvatures` finds and sets c in any library's layers, `bilevel`
differentiates a model's loss, `loss_rewrites` calibrates that loss or gives its Gauss-Newton
matrix, and `head_care` looks after hnnlib's own heads. `joint` trains c like a weight. The paper's
theorems are in `hnnbook.theory`.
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
