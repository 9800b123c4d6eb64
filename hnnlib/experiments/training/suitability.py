"""Check before training that the device and the `capture` setting suit the run."""

import warnings
from collections.abc import Sequence

import torch

from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.defaults import rounds_away
from hnnlib.experiments.planning.plan import Plan
from hnnlib.experiments.planning.settings import Settings
from hnnlib.experiments.training import ranks, replay
from hnnlib.objectives.registry import find_objective

#: The values of `capture` that ask for a graph whether or not one is possible.
_ALWAYS = ("graph", "compiled")
_HESSIAN_DIAGNOSTICS = ("spectrum", "spectrum_128", "spectrum_power", "trace", "density")


def check_device_suits(
    device: torch.device, settings: Settings, diagnostics: Sequence[str]
) -> None:
    """Raise SettingsError if the run needs anything that Apple's MPS lacks, and list it all."""
    needs = {
        f"method={settings.method!r} needs float64": settings.method not in ("sgd", "sam"),
        "objective='emlc' needs forward-mode derivatives": settings.objective == "emlc",
        "several ranks need Gloo": ranks.launched(),
    } | {f"{name!r} needs second derivatives": name in diagnostics for name in _HESSIAN_DIAGNOSTICS}
    if device.type == "mps" and (unmet := [need for need, applies in needs.items() if applies]):
        raise SettingsError(f"device='mps' cannot do this run: {'; '.join(unmet)}. Use 'cpu'.")


def check_capture(plan: Plan) -> None:
    """Raise SettingsError if `capture` demands a CUDA graph of a step that cannot be captured."""
    settings, capture = plan.settings, plan.execution.capture
    name = replay.obstacle(find_objective(settings.objective), settings.learner_options)
    if name is not None and capture in _ALWAYS:
        name = name.format(settings.objective)
        raise SettingsError(f"capture={capture!r} cannot replay a step with {name}. Use 'auto'.")


def warn_of_ineffective_settings(plan: Plan, device: torch.device) -> None:
    """Warn if `capture` will have no effect, or if bfloat16 will round away much of `rho`."""
    settings = plan.settings
    if plan.execution.capture in _ALWAYS and not replay.can_capture(device):
        warnings.warn(f"No graph is captured on {device}: that needs CUDA.", stacklevel=4)
    if settings.precision == "bfloat16" and rounds_away(settings.rho, settings.adaptive_sam):
        message = f"bfloat16 rounds much of rho={settings.rho:g} away. Use precision='tf32'."
        warnings.warn(message, stacklevel=4)
