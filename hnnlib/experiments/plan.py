"""A run that has been checked and named, but not yet trained."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hnnlib.backbones.registry import find_backbone
from hnnlib.datasets.data import LazyImages
from hnnlib.datasets.sources import SOURCES, Request, Source
from hnnlib.errors import MissingDataError, SettingsError
from hnnlib.experiments import folders
from hnnlib.experiments.defaults import resolve
from hnnlib.experiments.devices import resolve_device
from hnnlib.experiments.settings import Execution, Settings
from hnnlib.experiments.validation import nearest, validate

#: Raised whenever a change to the code alters results, so that old records are not served.
ALGORITHM_VERSION = 1

SETTING_NAMES = (*Settings.model_fields, *Execution.model_fields)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    execution: Execution
    source: Source
    request: Request

    @cached_property
    def data_fingerprint(self) -> str:
        return self.source.fingerprint(self.request)

    @cached_property
    def id(self) -> str:
        """A hash of the algorithm, the data's content and the settings."""
        named = self.settings.model_dump(mode="json", exclude_defaults=True, exclude={"dataset"})
        identity = json.dumps([ALGORITHM_VERSION, self.data_fingerprint, named], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    @property
    def results_dirs(self) -> list[Path]:
        return folders.resolve_results_dirs(self.execution.results_dir)


def make_plan(values: Mapping[str, Any]) -> Plan:
    """Check and resolve the keywords of `run`. A named data set is not loaded."""
    unknown = [name for name in values if name not in SETTING_NAMES]
    if unknown:
        faults = (f"Unknown setting {name!r}. {nearest(name, SETTING_NAMES)}" for name in unknown)
        raise SettingsError("\n".join(faults))
    given = validate(Settings, {k: v for k, v in values.items() if k in Settings.model_fields})
    execution = validate(
        Execution, {k: v for k, v in values.items() if k in Execution.model_fields}
    )
    resolve_device(execution.device)
    named = SOURCES.get(given.dataset)
    suited = named.defaults if named else {}
    backbone = find_backbone(given.backbone or suited.get("backbone", "convnet"))
    request = Request(
        folders.resolve_data_dir(execution.data_dir),
        given.image_size or suited.get("image_size", backbone.image_size),
        given.split_seed,
        given.label_column,
    )
    source = named or _path_source(given.dataset, request)
    return Plan(resolve(given, source), execution, source, request)


def _path_source(dataset: str, request: Request) -> Source:
    from hnnlib.datasets.user import load_path, path_fingerprint

    path = Path(dataset).expanduser()
    if not dataset.strip() or (not path.exists() and path.stem == dataset):
        raise MissingDataError(
            f"dataset={dataset!r} is neither a known name nor an existing path. "
            + nearest(dataset, SOURCES)
        )
    data = load_path(
        path,
        image_size=request.image_size,
        label_column=request.label_column,
        split_seed=request.split_seed,
    )
    return Source(
        lambda _: data,
        lambda _: path_fingerprint(path, label_column=request.label_column),
        len(data.train),
        is_images=data.is_images,
        streams=isinstance(data.train.inputs, LazyImages),
    )
