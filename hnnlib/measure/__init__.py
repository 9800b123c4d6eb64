"""Measuring a model: its loss's shape, its features' hyperbolicity, and its robustness.

`landscape` has the paper's sharpness (Eq. 69). `attacks` and `ood` are imported by name.
"""

from hnnlib.measure.hessian import (
    hessian_trace,
    power_eigenvalues,
    spectral_density,
    top_eigenvalues,
)
from hnnlib.measure.hyperbolicity import delta_hyperbolicity
from hnnlib.measure.landscape import loss_surface, perturbation_profile, sharpness_curve

__all__ = [
    "delta_hyperbolicity",
    "hessian_trace",
    "loss_surface",
    "perturbation_profile",
    "power_eigenvalues",
    "sharpness_curve",
    "spectral_density",
    "top_eigenvalues",
]
