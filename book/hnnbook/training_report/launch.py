"""From the notebook's parameters to its runs."""

import sys
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from hnnbook.progress import visible_progress
from hnnbook.report.markup import Html, paragraph
from hnnbook.report.style import arm
from hnnlib.experiments.planning.settings import Execution, Settings
from hnnlib.experiments.runner import checked_plan, execute
from hnnlib.experiments.store.records import Run
from hnnlib.experiments.store.results_folder import recorded


def _with_default(name: str, default: Any) -> Any:
    return Field(default, description=Execution.model_fields[name].description)


class Parameters(Execution, Settings):
    """The settings of `run`, with a notebook's defaults, and `compare`."""

    diagnostics: tuple[str, ...] = _with_default("diagnostics", ("hyperbolicity", "embedding"))
    save_model: bool = _with_default("save_model", True)
    progress: bool = _with_default("progress", True)
    compare: bool = Field(True, description="Also train in the other geometry, and compare.")

    def settings(self) -> dict[str, Any]:
        """The keywords of `run`."""
        given = self.model_dump(include=set(Settings.model_fields), exclude_defaults=True)
        return given | self.model_dump(include=set(Execution.model_fields))

    def twin_settings(self) -> dict[str, Any]:
        """The same run in flat space or, if it is flat already, with a clipped hyperbolic head."""
        geometry = "clipped" if self.geometry == "euclidean" else "euclidean"
        return self.settings() | {"geometry": geometry, "diagnostics": (), "save_model": False}


def obtain(settings: Mapping[str, Any]) -> tuple[Run, Html]:
    """`run(**settings)`, and a paragraph on where the run came from and how it ended."""
    with visible_progress():
        plan = checked_plan(settings)
        record = recorded(plan)
        run = record or execute(plan)
        if plan.execution.progress:
            print(f"{arm(run.settings)}: {_outcome(run)} (run {run.id}).", file=sys.stderr)
    lead = "Trained just now." if record is None else "Read from its record."
    made = run.provenance
    origin = paragraph(
        f"Run {run.id} ({arm(run.settings)}) took {made['seconds']:,.1f} s on {made['date']}, "
        f"on {made['hardware']}.",
        lead=lead,
    )
    if run.divergence is None:
        return run, origin
    return run, origin + paragraph(
        f"At step {run.divergence.step:,}, {run.divergence.reason}. The run has no results. "
        "Try a lower lr" + ("." if run.settings["geometry"] == "euclidean" else " or a smaller c."),
        lead="It diverged.",
    )


def _outcome(run: Run) -> str:
    if run.divergence is not None:
        return f"diverged at step {run.divergence.step}"
    return f"{run.metrics['accuracy']:.2f}% test accuracy"
