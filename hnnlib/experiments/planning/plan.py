"""A plan: a run whose settings are checked and complete, but which is not yet trained."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from hnnlib.backbones.registry import frozen_name, frozen_size
from hnnlib.datasets.request import Request, TableOptions
from hnnlib.datasets.sources import Source
from hnnlib.errors import SettingsError
from hnnlib.experiments import folders
from hnnlib.experiments.planning import versions
from hnnlib.experiments.planning.defaults import image_size, resolve
from hnnlib.experiments.planning.devices import has_bfloat16
from hnnlib.experiments.planning.finding import Sources
from hnnlib.experiments.planning.learner_constants import identifying_options, usual_constants
from hnnlib.experiments.planning.settings import Execution, Settings
from hnnlib.experiments.planning.user_defaults import suited_to_user
from hnnlib.experiments.planning.validation import nearest, validate

SETTING_NAMES = (*Settings.model_fields, *Execution.model_fields)


@dataclass(frozen=True)
class Plan:
    """A run's settings with every default filled in, and the source of its data."""

    settings: Settings
    execution: Execution
    source: Source
    request: Request
    #: The `learner_options` that were asked for, before the other constants were filled in.
    asked_options: dict[str, Any] | None = None

    @cached_property
    def data_fingerprint(self) -> str:
        return self.source.fingerprint(self.request)

    @cached_property
    def id(self) -> str:
        """The run's id: a hash of the settings, the data's content and the versions of the code.

        Giving a setting its default value does not change the id. In release 0.1 it could, so a run
        that is already stored under such an id keeps it.
        """
        values = self.settings.model_dump(mode="json", exclude={"dataset"})
        shortest = values | {"learner_options": identifying_options(values)}
        if values["label_column"] == "label":
            shortest["label_column"] = None
        if values["image_size"] and values["image_size"] == frozen_size(values["backbone"]):
            shortest["image_size"] = None
        if self.asked_options is not None:
            values["learner_options"] = self.asked_options
        if values != shortest and self._is_stored(released := self._hashed(values)):
            return released
        return self._hashed(shortest)

    def _hashed(self, values: dict[str, Any]) -> str:
        """Return the id of a run with these settings.

        Any change to the text that is hashed would lose every stored run.
        """
        changed = {k: v for k, v in values.items() if v != versions.IMPLIED_SETTINGS[k]}
        identity = [versions.ALGORITHM_VERSION, self.data_fingerprint, changed]
        raised = {part: n for part, n in versions.part_versions(self.settings).items() if n > 1}
        text = json.dumps([*identity, raised] if raised else identity, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _is_stored(self, run_id: str) -> bool:
        """Return whether the run is published, or has a record or a checkpoint on disk."""
        for folder in {*self.results_dirs, folders.published_results()}:
            files = folder / f"{run_id}.json", folder / "checkpoints" / f"{run_id}.safetensors"
            pack = folder / f"{self.settings.dataset}.jsonl"
            with suppress(OSError):  # `store` reports a folder that cannot be read
                if any(map(Path.exists, files)) or f'"{run_id}"'.encode() in pack.read_bytes():
                    return True
        return False

    @property
    def results_dirs(self) -> list[Path]:
        return folders.resolve_results_dirs(self.execution.results_dir)


def make_plan(values: Mapping[str, Any], sources: Sources | None = None) -> Plan:
    """Check the keywords of `run`, fill in their defaults, and return the plan.

    A user's own data is read, since the defaults depend on it. A built-in data set is not.
    """
    unknown = [name for name in values if name not in SETTING_NAMES]
    if unknown:
        faults = (f"Unknown setting {name!r}. {nearest(name, SETTING_NAMES)}" for name in unknown)
        raise SettingsError("\n".join(faults))
    sources = sources or Sources()
    if "dataset" in values:
        values = {**values, "dataset": sources.as_setting(values["dataset"])}
    given = validate(Settings, {k: v for k, v in values.items() if k in Settings.model_fields})
    execution = validate(
        Execution, {k: v for k, v in values.items() if k in Execution.model_fields}
    )
    data_dir = folders.resolve_data_dir(execution.data_dir)
    request = _data_request(given, data_dir)
    source = suited_to_user(given, sources.find(given.dataset, request), request)
    settings = resolve(given, source, request.image_size, has_bfloat16(execution.device))
    if frozen_name(str(settings.backbone)) and given.image_size is None:
        # The size is then the network's own. It stays out of the id, since timm may have to
        # download the network's configuration to know it.
        settings = settings.model_copy(update={"image_size": None})
    asked = settings.learner_options
    constants = usual_constants(dict(settings)) | asked
    settings = settings.model_copy(update={"learner_options": constants})
    return Plan(settings, execution, source, request, asked)


def _data_request(settings: Settings, data_dir: Path) -> Request:
    """Return the settings that a data set's loader needs."""
    table = {field.name: getattr(settings, field.name) for field in fields(TableOptions)}
    return Request(data_dir, image_size(settings), settings.split_seed, **table)
