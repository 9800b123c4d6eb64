"""The trials of the self-check. Each returns what it measured as text, or raises an error.

They are short runs on the digits.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args

import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_map_only

from hnnlib._utils.derivatives import flatten
from hnnlib.datasets.batches import Batch, seeded_generator
from hnnlib.datasets.sources import load_digits
from hnnlib.experiments.diagnostics import DIAGNOSTICS
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.planning.settings import Capture, Method
from hnnlib.experiments.runner import run
from hnnlib.experiments.store.checkpoints import Checkpoints
from hnnlib.experiments.store.results_folder import checkpoint_path
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.loop import train
from hnnlib.experiments.training.methods import make_stepping
from hnnlib.experiments.training.mixed_precision import isolated
from hnnlib.experiments.training.replay import can_capture
from hnnlib.experiments.training.state import History
from hnnlib.experiments.training.trainer import StageTrainer
from hnnlib.experiments.training.views import load_data
from hnnlib.objectives.base import Position, Stage
from hnnlib.objectives.registry import OBJECTIVES

Trial = Callable[[], str]
SMALL: dict[str, Any] = {"backbone": "convnet_tiny", "augment": True, "precision": "float32"}
SMALL |= {"epochs": 3, "max_epoch_steps": 4, "lr": 0.02, "learner_options": {"every": 2}}
SMALL |= {"ways": 2, "queries": 4, "test_episodes": 4}
#: The relative errors that are allowed in float32 and in lower precisions. They are loose because
#: rounding can flip a ReLU, and training magnifies that. A real fault gives far larger errors.
TOLERANCE, REDUCED_TOLERANCE = 0.02, 0.2
_CAPTURED: list[tuple[Capture, str, str]] = [
    *(("graph", "method", name) for name in get_args(Method)),
    *(("graph", "objective", name) for name in ("drw", "glmc", "maml")),
    *(("graph", "precision", name) for name in ("tf32", "bfloat16", "float16")),
    ("graph", "optimizer", "adam"),
    *(("compiled", "precision", name) for name in ("float32", "bfloat16")),
]
#: The tiny ConvNet brings the digits down to a 1×1 map, where some CPUs' bfloat16 kernel is faulty.
_BACKBONES = {"bfloat16": {"backbone": "convnet"}}
_STEPS = 4
_CPU = torch.device("cpu")


class NotApplicable(Exception):
    """The trial is skipped, since the device lacks the feature that it tests."""


def every_trial(device: torch.device, folder: Path) -> dict[str, Trial]:
    """Return each trial by its title. The trials write their runs to `folder`."""
    base = SMALL | {"device": device, "results_dir": folder, "recompute": True}
    cases = [("method", name) for name in get_args(Method)]
    cases += [("objective", name) for name in OBJECTIVES]
    trials: dict[str, Trial] = {
        f"{key}={name}": partial(_against_float64, base | {key: name}, device)
        for key, name in cases
    }
    for name in ("tf32", "bfloat16", "float16"):
        plain, changes = base | _BACKBONES.get(name, {}), {"precision": name}
        trials[f"precision={name}"] = partial(_against_plain, plain, changes, REDUCED_TOLERANCE)
    for name in DIAGNOSTICS:
        trials[f"diagnostic {name.rstrip(':')}"] = partial(_measured, base, name, folder)
    trials["image files"] = partial(_from_files, base, device, folder / "files")
    trials["resuming"] = partial(_resumed, base, device)
    for capture, key, name in _CAPTURED:
        trial = partial(_captured, base | {key: name} | _BACKBONES.get(name, {}), capture, device)
        trials[f"capture={capture}, {key}={name}"] = trial
    return trials


def _agreement(found: dict[str, Any], expected: dict[str, Any], tolerance: float) -> str:
    """Return the relative errors as text, or raise ArithmeticError if one is too large."""
    errors = {}
    for name in expected:
        one, other = (torch.as_tensor(side[name]).cpu().double() for side in (found, expected))
        errors[name] = float((one - other).norm() / other.norm())
    text = "errors of " + ", ".join(f"{error:.1e} in {name}" for name, error in errors.items())
    if not all(error <= tolerance for error in errors.values()):
        raise ArithmeticError(f"{text}, where {tolerance} is allowed")
    return text


def _first_steps(settings: dict[str, Any], device: torch.device, double: bool) -> dict[str, Tensor]:
    """Take a few training steps, and return their losses, the first gradient and the last c."""

    def widened(batch: Batch) -> Batch:
        def widen(tensor: Tensor) -> Tensor:
            return tensor.double() if double and tensor.is_floating_point() else tensor

        return Batch(*tree_map_only(Tensor, widen, (batch.x, batch.y, batch.extra)))

    plan, losses, gradients = make_plan(settings), [], []
    with isolated(device):
        objective = make_objective(plan.settings, load_data(plan, device)[0], device)
        objective.to(torch.float64 if double else torch.float32)
        stage = next(stage for stage in objective.stages() if stage.uses_method)
        trainer = StageTrainer(objective, stage, make_stepping(plan.settings))
        for _, batch in zip(range(_STEPS), stage.batches(0, seeded_generator()), strict=False):
            losses.append(trainer.step(widened(batch), Position(0, stage.schedule.lr)))
            found = [weight.grad for weight in stage.trainable() if weight.grad is not None]
            gradients.append(flatten(found, losses[0]))
    c = objective.model.head.get_buffer("c")
    return {"losses": torch.stack(losses), "the gradient": gradients[0], "c": c}


def _against_float64(settings: dict[str, Any], device: torch.device) -> str:
    """Compare the first steps on the device with the same steps on the CPU in float64."""
    _ = run(**settings).metrics  # a whole run must work too, with every stage and the evaluation
    found, exact = _first_steps(settings, device, False), _first_steps(settings, _CPU, True)
    return _agreement(found, exact, TOLERANCE)


def _against_plain(settings: dict[str, Any], changes: dict[str, Any], tolerance: float) -> str:
    """Compare the curves of a run that has `changes` with those of the run without them."""
    # The plain run has its own folder, since a changed run may share its id. It trains only once.
    apart = {"results_dir": settings["results_dir"] / "plain", "recompute": False}
    found, plain = run(**settings | changes), run(**settings | apart)
    _ = found.metrics  # if the run diverged, this raises an error that says why
    # c steps by a sign, which coarse rounding can flip while the model still knows little.
    names = ["train_loss", "val_nll", *(["c"] if tolerance == TOLERANCE else [])]
    expected = {name: plain.curves[name] for name in names}
    return _agreement(found.curves, expected, tolerance)


def _captured(settings: dict[str, Any], capture: Capture, device: torch.device) -> str:
    """Compare a run that replays a CUDA graph with one that does not."""
    if not can_capture(device):
        raise NotApplicable("it needs CUDA")
    tolerance = TOLERANCE if settings["precision"] == "float32" else REDUCED_TOLERANCE
    return _against_plain(settings | {"epochs": 5}, {"capture": capture}, tolerance)


def _from_files(settings: dict[str, Any], device: torch.device, folder: Path) -> str:
    """Compare training from image files on the device with the same on the CPU.

    There are enough files to start the worker processes that decode images ahead of the loop.
    """
    digits = load_digits().train
    for index, (pixels, label) in enumerate(
        zip(digits.read(torch.arange(len(digits))), digits.labels.tolist(), strict=True)
    ):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * pixels[0]).byte().numpy()).save(folder / f"{label}/{index}.png")
    files = settings | {"dataset": folder, "image_size": 8, "device": _CPU}
    steps = {"epochs": 1, "max_epoch_steps": 6, "batch_size": 128}
    return _against_plain(files | steps, {"device": device}, TOLERANCE)


def _measured(settings: dict[str, Any], name: str, folder: Path) -> str:
    """Check that a diagnostic can be measured without an error."""
    if name.endswith(":"):
        Image.radial_gradient("L").save(folder / "unknown.png")
        name += str(folder)
    once: dict[str, Any] = {"train_size": 100, "save_model": True, "recompute": False}
    if name == "spectrum_power":  # it takes thousands of the products that "spectrum" has tested
        once["backbone"] = "linear"
    result = run(**settings | once, diagnostics=[name]).diagnostics[name]
    if "error" in result:
        raise ArithmeticError(result["error"])
    return f"measured on {result['subset']['samples']} samples"


def _resumed(settings: dict[str, Any], device: torch.device) -> str:
    """Compare a run that was interrupted and resumed with one that was not."""

    def interrupt(_: Stage, epoch: int) -> None:
        if epoch == 1:
            raise InterruptedError

    settings = settings | {"seed": 1}
    plan = make_plan(settings)
    with isolated(device), suppress(InterruptedError):
        objective = make_objective(plan.settings, load_data(plan, device)[0], device)
        keeper = Checkpoints(checkpoint_path(plan), 0, {}, "torch")
        stepping = make_stepping(plan.settings)
        train(objective, stepping, History(), observers=[interrupt], checkpoints=keeper)
    resumed = run(**settings | {"recompute": False})
    if "earlier_attempts" not in resumed.provenance:
        raise FileNotFoundError("the run found no checkpoint")
    # Only on a CPU must the two runs agree exactly.
    return _against_plain(settings, {"recompute": False}, 0 if device == _CPU else TOLERANCE)
