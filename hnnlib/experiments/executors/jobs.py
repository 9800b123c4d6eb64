"""A grid's run as a `Job` that can be sent to another process, and the `Failure` of one."""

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
    """What `run_grid` returns for a run that ended in an error, and so has no record.

    `message` and `traceback` say what went wrong. Calling `run_grid` again retries the run.
    """

    status: ClassVar[Literal["failed"]] = "failed"

    id: str
    settings: dict[str, Any] = field(repr=False)
    message: str
    traceback: str = field(repr=False)
    #: Whether the error left its process unable to use the GPU.
    spoilt_its_process: bool = field(default=False, repr=False)

    @property
    def metrics(self) -> dict[str, float]:
        """Raise `RunFailedError`, since a failed run has no metrics."""
        raise RunFailedError(f"Run {self.id} failed, so it has no metrics. {self.message}")


@dataclass(frozen=True)
class Job:
    """A plan without its data's source. The process that trains the job finds the data itself."""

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
        """Whether the job may capture a CUDA graph if it is trained on this machine."""
        wanted = self.execution.capture != "off"
        return wanted and replay.can_capture(resolve_device(self.execution.device))

    def uncaptured(self) -> Self:
        return replace(self, execution=self.execution.model_copy(update={"capture": "off"}))

    def plan(self, sources: Sources) -> Plan:
        source = sources.find(self.settings.dataset, self.request)
        return Plan(self.settings, self.execution, source, self.request, self.asked_options)

    def attempt(self, sources: Sources, *, resume: bool = False) -> Run | Failure:
        """Train the run, and return its record. Any error is returned as a `Failure`."""
        try:
            return execute(self.plan(sources), resume=resume)
        except Exception as error:
            return replace(self.failure(error), spoilt_its_process=not replay.process_is_sound())

    def failure(self, error: Exception, message: str | None = None) -> Failure:
        message = message or f"{type(error).__name__}: {error}"
        lines = traceback.format_exception(error)
        return Failure(self.id, self.settings.model_dump(mode="json"), message, "".join(lines))
