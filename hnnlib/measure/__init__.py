"""Tools that measure any PyTorch model.

- `landscape`: the loss around the weights, and the paper's sharpness (Eq. 69).
- `hessian`: the eigenvalues and the trace of the loss's Hessian.
- `hyperbolicity`: how close a set of features is to a tree.
- `attacks` and `ood`: adversarial attacks, and out-of-distribution detection. Import these two
  modules by name.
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
