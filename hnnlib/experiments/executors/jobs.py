"""One run of a grid, in a form that can be sent to another process."""

import traceback
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from hnnlib.datasets.request import Request
from hnnlib.errors import RunFailedError
from hnnlib.experiments.planning.devices import resolve_device
from hnnlib.experiments.planning.plan import Plan, Sources
from hnnlib.experiments.planning.settings import Execution, Settings
from hnnlib.experiments.runner import execute
from hnnlib.experiments.store.records import Run
from hnnlib.experiments.store.results_folder import checkpoint_path
from hnnlib.experiments.training import replay


@dataclass(frozen=True)
class Failure:
    """A run of a grid that ended with no record. Asking for it again tries it again."""

    status: ClassVar[Literal["failed"]] = "failed"

    id: str
    settings: dict[str, Any] = field(repr=False)
    message: str
    traceback: str = field(repr=False)
    #: Whether it left its process unable to use the GPU.
    spoilt_its_process: bool = field(default=False, repr=False)

    @property
    def metrics(self) -> dict[str, float]:
        raise RunFailedError(f"Run {self.id} failed, so it has no metrics. {self.message}")


@dataclass(frozen=True)
class Job:
    """A plan without its source, which the process that trains it finds for itself."""

    id: str
    settings: Settings
    execution: Execution
    request: Request
    streams: bool = False
    checkpoint: Path | None = None
    asked_options: dict[str, Any] | None = None

    @classmethod
    def of(cls, plan: Plan) -> Self:
        streams, checkpoint = plan.source.streams, checkpoint_path(plan)
        parts = plan.settings, plan.execution, plan.request
        return cls(plan.id, *parts, streams, checkpoint, plan.asked_options)

    @property
    def captures(self) -> bool:
        """Whether it may capture its step, if it is trained on this machine."""
        wanted = self.execution.capture != "off"
        return wanted and replay.can_capture(resolve_device(self.execution.device))

    def uncaptured(self) -> Self:
        return replace(self, execution=self.execution.model_copy(update={"capture": "off"}))

    def plan(self, sources: Sources) -> Plan:
        source = sources.find(self.settings.dataset, self.request)
        return Plan(self.settings, self.execution, source, self.request, self.asked_options)

    def attempt(self, sources: Sources, *, resume: bool = False) -> Run | Failure:
        try:
            return execute(self.plan(sources), resume=resume)
        except Exception as error:
            return replace(self.failure(error), spoilt_its_process=not replay.process_is_sound())

    def failure(self, error: Exception, message: str | None = None) -> Failure:
        message = message or f"{type(error).__name__}: {error}"
        lines = traceback.format_exception(error)
        return Failure(self.id, self.settings.model_dump(mode="json"), message, "".join(lines))
