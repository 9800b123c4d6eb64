"""One run of a grid, in a form that can be sent to another process."""

import traceback
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from hnnlib.errors import RunFailedError
from hnnlib.experiments.plan import Sources
from hnnlib.experiments.records import Run
from hnnlib.experiments.runner import checked_plan, execute


@dataclass(frozen=True)
class Failure:
    """A run of a grid that ended with no record. Asking for it again tries it again."""

    status: ClassVar[Literal["failed"]] = "failed"

    id: str
    settings: dict[str, Any] = field(repr=False)
    message: str
    traceback: str = field(repr=False)

    @property
    def metrics(self) -> dict[str, float]:
        raise RunFailedError(f"Run {self.id} failed, so it has no metrics. {self.message}")


@dataclass(frozen=True)
class Job:
    id: str
    #: The resolved settings, as a record holds them.
    settings: dict[str, Any]
    #: The keywords of `run`.
    values: dict[str, Any]

    def attempt(self, sources: Sources, *, resume: bool = False) -> Run | Failure:
        try:
            return execute(checked_plan(self.values, sources), resume=resume)
        except Exception as error:
            return self.failure(error)

    def failure(self, error: Exception, message: str | None = None) -> Failure:
        message = message or f"{type(error).__name__}: {error}"
        return Failure(self.id, self.settings, message, "".join(traceback.format_exception(error)))
