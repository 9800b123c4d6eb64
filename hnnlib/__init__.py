"""Hyperbolic classifiers that learn their own curvature."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hnnlib.curvature import CurvatureLearner
from hnnlib.head import HyperbolicHead
from hnnlib.hessian import hessian_trace, power_eigenvalues, spectral_density, top_eigenvalues
from hnnlib.hyperbolicity import delta_hyperbolicity
from hnnlib.hypergradients import Hypergradient, hypergradient
from hnnlib.landscape import loss_surface, perturbation_profile, sharpness_curve
from hnnlib.layers import FromBall, HyperbolicLinear, ToBall, set_curvature
from hnnlib.mlr import mlr_logits
from hnnlib.sam import SAM
from hnnlib.sharpness import scope_sharpness

if TYPE_CHECKING:
    from hnnlib.experiments.dry_run import dry_run as dry_run
    from hnnlib.experiments.grids import run_grid as run_grid
    from hnnlib.experiments.runner import run as run
    from hnnlib.experiments.saved_models import load as load

__version__ = "0.1.0"

__all__ = [
    "SAM",
    "CurvatureLearner",
    "FromBall",
    "HyperbolicHead",
    "HyperbolicLinear",
    "Hypergradient",
    "ToBall",
    "delta_hyperbolicity",
    "hessian_trace",
    "hypergradient",
    "loss_surface",
    "mlr_logits",
    "perturbation_profile",
    "power_eigenvalues",
    "scope_sharpness",
    "set_curvature",
    "sharpness_curve",
    "spectral_density",
    "top_eigenvalues",
]

# These need the `experiments` extra, so they are imported on first use and left out of __all__.
_LAZY = {
    "run": "hnnlib.experiments.runner",
    "run_grid": "hnnlib.experiments.grids",
    "dry_run": "hnnlib.experiments.dry_run",
    "load": "hnnlib.experiments.saved_models",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'hnnlib' has no attribute {name!r}")
    try:
        return getattr(import_module(_LAZY[name]), name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"hnnlib.{name} needs {error.name}, which comes with hnnlib's 'experiments' extra. "
            'In a clone, run: pip install ".[experiments]"'
        ) from error


def __dir__() -> list[str]:
    return [*__all__, *_LAZY]
