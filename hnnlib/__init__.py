"""Hyperbolic classifiers that learn their own curvature.

`hnnlib.nn` has the layers, `hnnlib.optim` trains them, and `hnnlib.measure` measures a model.
`hnnlib.run` trains a whole model from its settings, and `hnnlib.load` restores a saved one.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hnnlib.measure import (
    delta_hyperbolicity,
    hessian_trace,
    loss_surface,
    perturbation_profile,
    power_eigenvalues,
    sharpness_curve,
    spectral_density,
    top_eigenvalues,
)
from hnnlib.nn import FromBall, HyperbolicHead, HyperbolicLinear, ToBall, mlr_logits, set_curvature
from hnnlib.optim import SAM, CurvatureLearner, Hypergradient, hypergradient, scope_sharpness

if TYPE_CHECKING:
    from hnnlib.experiments.executors.dry_run import dry_run as dry_run
    from hnnlib.experiments.executors.grids import run_grid as run_grid
    from hnnlib.experiments.runner import run as run
    from hnnlib.experiments.store.saved_models import load as load

__version__ = "0.2.0"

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
    "run_grid": "hnnlib.experiments.executors.grids",
    "dry_run": "hnnlib.experiments.executors.dry_run",
    "load": "hnnlib.experiments.store.saved_models",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(_LAZY[name]), name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"hnnlib.{name} needs {error.name}, which comes with hnnlib's 'experiments' extra. "
            'In a clone, run: pip install ".[experiments]"'
        ) from error


def __dir__() -> list[str]:
    return [*__all__, *_LAZY]
