"""From the notebook's parameters to its runs."""

import sys
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from pydantic import Field, PositiveFloat, field_validator

from hnnbook.progress import visible_progress
from hnnbook.report.markup import Html, bullets, paragraph
from hnnbook.report.style import arm
from hnnbook.training_report.flat_control import flattened, has_ball
from hnnbook.training_report.tree_reading import as_hierarchy, label_columns
from hnnlib.datasets.request import TableOptions
from hnnlib.experiments.planning.plan import SETTING_NAMES, Plan, Sources
from hnnlib.experiments.planning.settings import Execution, Settings
from hnnlib.experiments.runner import checked_plan, execute
from hnnlib.experiments.store.records import Run
from hnnlib.experiments.store.results_folder import finished, recorded

_DIAGNOSTICS = ("hyperbolicity", "hyperbolicity_gaussian", "hyperbolicity_shuffled", "embedding")


def _with_default(name: str, default: Any) -> Any:
    declared = Settings.model_fields | Execution.model_fields
    return Field(default, description=declared[name].description)


class Parameters(Execution, Settings):
    """The settings of `run`, with a notebook's defaults, and those of the report."""

    # A notebook gives every parameter a value, and `run` must be told which were not chosen.
    shift_scale: PositiveFloat | None = _with_default("shift_scale", None)  # type: ignore[assignment]
    diagnostics: tuple[str, ...] = _with_default("diagnostics", _DIAGNOSTICS)
    save_model: bool = _with_default("save_model", True)
    progress: bool = _with_default("progress", True)
    compare: bool = Field(True, description="Also train in the other geometry, and compare.")
    control: bool | None = Field(
        None, description="Also train the flat control. None follows `compare`."
    )
    hierarchy: Any = Field(
        None, description="The classes' tree: a table of parents, or further label columns."
    )

    @field_validator("hierarchy")
    @classmethod
    def _file_or_columns(cls, value: Any) -> Any:
        return as_hierarchy(value)

    def table_options(self) -> dict[str, Any]:
        """The settings that say how the data's table is read."""
        return {field.name: getattr(self, field.name) for field in fields(TableOptions)}

    def settings(self) -> dict[str, Any]:
        """The keywords of `run`. Settings that were left at their defaults are not among them."""
        declared = type(self).model_fields
        values = {name: getattr(self, name) for name in SETTING_NAMES}
        given = {
            name: value
            for name, value in values.items()
            if name in Execution.model_fields or value != declared[name].default
        }
        if self.hierarchy is not None:
            given["diagnostics"] = tuple(dict.fromkeys((*self.diagnostics, "confusions")))
        if levels := label_columns(self.hierarchy, self.label_column):
            given["ignore_columns"] = tuple(dict.fromkeys((*self.ignore_columns, *levels)))
        return given

    def rival_settings(self) -> dict[str, Any]:
        """For a run that is only compared with: no model is kept, and little is measured."""
        diagnostics = () if self.hierarchy is None else ("confusions",)
        return self.settings() | {"diagnostics": diagnostics, "save_model": False}

    def twin_settings(self) -> dict[str, Any]:
        """The same run in flat space or, if it is flat already, with a clipped hyperbolic head."""
        geometry = "clipped" if self.geometry == "euclidean" else "euclidean"
        return self.rival_settings() | {"geometry": geometry}

    def control_settings(self, curved: Plan, run: Run | None) -> dict[str, Any] | None:
        """Those of the flat control of `curved`, if one is wanted and has a ball to test."""
        wanted = self.compare if self.control is None else self.control
        if not wanted or (run and run.divergence) or not has_ball(dict(curved.settings)):
            return None
        return self.rival_settings() | flattened(curved, run)

    def curved_settings(self) -> dict[str, Any]:
        """Those of the run with the ball, which is the twin if the model itself is Euclidean."""
        twin_is_curved = self.geometry == "euclidean" and self.compare
        return self.twin_settings() if twin_is_curved else self.settings()


def obtain(
    settings: Mapping[str, Any], sources: Sources | None = None, name: str = ""
) -> tuple[Run, Html]:
    """`run(**settings)`, and a paragraph on where the run came from and how it ended."""
    with visible_progress():
        plan = checked_plan(settings, sources)
        record = recorded(plan)
        lead = "Read from its record."
        if record is None:
            lead = "Measured from its saved model." if finished(plan) else "Trained just now."
        run = record or execute(plan)
        name = name or arm(run.settings)
        if plan.execution.progress:
            print(f"{name}: {_outcome(run)} (run {run.id}).", file=sys.stderr)
    made = run.provenance
    origin = paragraph(
        f"Run {run.id} ({name}) took {made['seconds']:,.1f} s on {made['date']}, "
        f"on {made['hardware']}.",
        lead=lead,
    ) + bullets(run.write_errors)
    if run.divergence is None:
        return run, origin
    return run, origin + paragraph(
        f"At step {run.divergence.step:,}, {run.divergence.reason}. The run has no results. "
        "Try a lower lr" + (" or a smaller c." if run.settings["c"] else "."),
        lead="It diverged.",
    )


def _outcome(run: Run) -> str:
    if run.divergence is not None:
        return f"diverged at step {run.divergence.step}"
    return f"{run.metrics['accuracy']:.2f}% test accuracy"
