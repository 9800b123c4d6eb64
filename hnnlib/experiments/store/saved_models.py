"""Save a trained model as one safetensors file, and `load` it again for prediction."""

import os
import tempfile
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from torch import nn

from hnnlib._utils.files import write_failure, write_whole
from hnnlib.backbones.registry import BACKBONES, frozen_name
from hnnlib.backbones.timm_networks import FrozenExtractor
from hnnlib.errors import MissingDataError, RecordError, SettingsError
from hnnlib.experiments.planning.devices import resolve_device
from hnnlib.experiments.planning.plan import Plan
from hnnlib.experiments.store.formats import Fields, Format, read_tensors, serialised
from hnnlib.experiments.store.model_inputs import InputForm
from hnnlib.experiments.store.predictor import Predictor
from hnnlib.experiments.store.storage import check_room, make_untracked
from hnnlib.experiments.training.views import framed
from hnnlib.nn.layers import curved_modules
from hnnlib.objectives.base import Objective
from hnnlib.objectives.registry import OBJECTIVES, find_objective
from hnnlib.objectives.task import Architecture


def _with_former_gaps(fields: Fields) -> Fields:
    """Migrate format 3 to 4. Up to format 3, these words meant a missing value in any column."""
    if isinstance(table := (fields.get("inputs") or {}).get("table"), dict):
        gaps = ["none", "unknown", "missing"]
        table["options"] = {"encoding": table.pop("encoding", None), "gap_marks": gaps}
    return fields


#: Formats 2 and 3 only added fields, whose defaults are what earlier models did.
MODEL = Format(
    "saved model",
    4,
    "Delete it, and run again with save_model=True.",
    {1: dict, 2: dict, 3: _with_former_gaps},
)


class _Header(BaseModel):
    """The JSON in a saved model's metadata."""

    id: str
    settings: dict[str, Any]
    objective: str
    objective_options: dict[str, Any]
    architecture: Architecture
    classes: tuple[str, ...]
    inputs: InputForm
    #: Each ball's trained c, for people and other programs. `load` reads c from the tensors.
    curvature: list[float]


class ModelSaver:
    """Saves a run's model.

    Build it before training, so that a frozen backbone's missing weights are found early.
    """

    def __init__(self, plan: Plan, path: Path) -> None:
        self.plan, self.path = plan, path
        self.inputs = InputForm.of(framed(plan.source.load(plan.request), plan))
        self.extractor = _extractor(str(plan.settings.backbone), pretrained=True)

    def check(self, objective: Objective) -> None:
        """Raise ResultsDirError if there is no room for the model."""
        size = len(self._content(objective))
        check_room(f"a model of {size:,} bytes", self.path.parent, size)

    def save(self, objective: Objective) -> dict[str, Any]:
        """Write the model, and return the fields of `Run` that say where it is.

        If the write fails, the model goes to a temporary folder instead, and the fields hold its
        bytes too.
        """
        content = self._content(objective)
        try:
            make_untracked(self.path.parent)
            write_whole(self.path, content)
            return {"model_path": self.path if self.plan.execution.save_model else None}
        except OSError as error:
            cause = write_failure("the model", self.path, error)
        with suppress(OSError):
            self.path.unlink()  # an older model must not be mistaken for this one
        try:
            spare = Path(tempfile.mkdtemp(prefix="hnnlib-"), self.path.name)
            write_whole(spare, content)
        except OSError:
            message = f"{cause} It is only in the run's model_bytes, which hnnlib.load takes."
            return {"model_bytes": content, "write_errors": (message,)}
        message = f"{cause} It is in {spare} instead: copy it somewhere lasting."
        return {"model_path": spare, "model_bytes": content, "write_errors": (message,)}

    def _content(self, objective: Objective) -> bytes:
        curved = curved_modules(objective.model)
        header = _Header(
            id=self.plan.id,
            settings=self.plan.settings.model_dump(mode="json"),
            objective=self.plan.settings.objective,
            objective_options=objective.options.model_dump(mode="json"),
            architecture=objective.task.architecture,
            classes=objective.task.data.classes,
            inputs=self.inputs,
            curvature=curved[0].c.flatten().tolist() if curved else [0.0],
        )
        whole = _whole(self.extractor, objective.model)
        return serialised(MODEL, header.model_dump(mode="json"), whole.state_dict())


def classifier_state(path: Path) -> dict[str, torch.Tensor]:
    """Return the `state_dict` of the saved classifier, without any frozen backbone."""
    fields, tensors = read_tensors(path, MODEL)
    if fields.get("id") != path.stem:
        raise MODEL.damaged(path, f"it belongs to run {fields.get('id')}")
    prefix = "classifier."
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def load(path: Path | str | bytes, *, device: str | torch.device = "cpu") -> Predictor:
    """Restore a model that a run saved with `save_model=True`, and return it as a `Predictor`.

    It needs no data set, and runs no code from the file. Only a "frozen:hf-hub:" backbone needs an
    internet connection, or a cached copy of its configuration.

    Args:
        path: The run's `model_path`, a copy of that file, or the run's `model_bytes`.
        device: The device on which the model predicts, or "auto" for a GPU if there is one.
    """
    content, path = (path, "in memory") if isinstance(path, bytes) else (None, path)
    if not isinstance(path, str | os.PathLike):
        raise RecordError(
            "load takes the model_path of a completed run with save_model=True, or its model_bytes "
            f"if it has write_errors, not {'None' if path is None else type(path).__name__}."
        )
    path, target = Path(path).expanduser(), resolve_device(str(device))
    if content is None and (not path.is_file() or path.suffix == ".json"):
        raise RecordError(
            f"{path} is not a saved model. A run with save_model=True gives one as its "
            "model_path, which is <results_dir>/models/<id>.safetensors."
        )
    fields, tensors = read_tensors(path, MODEL, content)
    try:
        header = _Header.model_validate(fields)
    except ValidationError as error:
        raise MODEL.damaged(path, error) from None
    backbone = header.architecture.backbone
    if header.objective not in OBJECTIVES or not (backbone in BACKBONES or frozen_name(backbone)):
        raise RecordError(
            f"The saved model {path} needs objective={header.objective!r} and "
            f"backbone={backbone!r}, one of which this release lacks. Upgrade hnnlib."
        )
    kind = find_objective(header.objective)
    try:
        with torch.random.fork_rng([]):
            options = kind.options_type(**header.objective_options)
            classifier = kind.make_model(header.architecture, options)
            model = _whole(_extractor(backbone, pretrained=False), classifier)
        model.load_state_dict(tensors)
    except (SettingsError, MissingDataError) as error:  # timm lacks the frozen network
        raise RecordError(f"The saved model {path} cannot be built here: {error}") from None
    except (ValueError, RuntimeError) as error:
        raise MODEL.damaged(path, f"it does not fit its settings: {error}") from None
    model.to(device=target, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Predictor(model.eval(), header.classes, header.settings, header.inputs, kind.episodic)


def _extractor(backbone: str, pretrained: bool) -> nn.Module:
    name = frozen_name(backbone)
    return nn.Identity() if name is None else FrozenExtractor(name, pretrained=pretrained)


def _whole(extractor: nn.Module, classifier: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(extractor=extractor, classifier=classifier))
