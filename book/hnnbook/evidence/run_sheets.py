"""Records as a reader checks them: a sheet for each task, and on it each arm with its seeds."""

import json
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any

import pandas as pd

from hnnbook.evidence.cells import mean_text
from hnnbook.evidence.measures import SHARPNESS, TOP_EIGENVALUE, Measure, metric
from hnnbook.report.markup import Cell, Html, paragraph, slug, table
from hnnbook.report.style import PALETTE, arm
from hnnbook.studies.arms import data_name, objective_name, setting_text
from hnnbook.studies.tuning import TRIAL_SEED
from hnnlib.experiments.planning.settings import Settings
from hnnlib.experiments.store.records import Run

#: The folder, beside the sheets, that holds the records.
RECORDS = "records"
_DEFAULTS = Settings.model_validate({}).model_dump(mode="json")
#: These are spelt out even at their defaults, which a reader need not know.
_ALWAYS = ("dataset", "geometry", "method", "seed")
_RESULTS = {
    "accuracy": "Test accuracy (%)",
    "many_accuracy": "On large classes (%)",
    "medium_accuracy": "On medium classes (%)",
    "few_accuracy": "On small classes (%)",
    "val_accuracy": "Validation accuracy (%)",
    "val_balanced_accuracy": "The same, balanced (%)",
    "train_accuracy": "Training accuracy (%)",
}
_MEASURES: list[Measure] = [
    *(metric(label, name) for name, label in _RESULTS.items()),
    metric("Test loss", "nll", ".3f"),
    metric("Final c", "c", ".3g"),
    SHARPNESS,
    TOP_EIGENVALUE,
]


def stated_settings(run: Run) -> dict[str, Any]:
    """Those that name the run: all that are not at a fixed default."""
    return {k: v for k, v in run.settings.items() if k in _ALWAYS or v != _DEFAULTS.get(k)}


def command(run: Run) -> str:
    """It trains the run again, and leaves the published record as it is."""
    values = stated_settings(run)
    values["seed"] = values.pop("seed")  # last, where a reader looks for it
    extra = {"diagnostics": list(run.diagnostics)} if run.diagnostics else {}
    words = (f"{name}={_argument(v)}" for name, v in (extra | {"recompute": True} | values).items())
    return shlex.join(["python", "-m", "hnnlib", *words])


def _argument(value: Any) -> str:
    if isinstance(value, dict):
        return json.dumps(value, separators=(",", ":"))
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def task_of(run: Run) -> str:
    settings = run.settings
    labels = [
        data_name(settings["dataset"]),
        settings["backbone"],
        objective_name(settings),
        settings["imbalance"] and settings["imbalance"] > 1 and f"ratio {settings['imbalance']:g}",
        settings["noise"] and f"{settings['noise']} noise",
        settings["objective"] in ("maml", "protonet") and f"{settings['shots']}-shot",
        f"{settings['epochs']} epochs",
    ]
    return ", ".join(label for label in labels if label)


@dataclass(frozen=True)
class Sheet:
    title: str
    #: Each arm's runs, which differ in their seeds alone.
    arms: list[list[Run]]

    @property
    def name(self) -> str:
        return slug(self.title)

    @cached_property
    def _varied(self) -> list[str]:
        """The settings that tell an arm from the others of its geometry and method."""
        seen: dict[tuple[str, str], set[str]] = {}
        for first, *_ in self.arms:
            for name, value in first.settings.items():
                seen.setdefault((name, arm(first.settings)), set()).add(setting_text(value))
        return list(dict.fromkeys(k for (k, _), v in seen.items() if len(v) > 1 and k != "seed"))

    def heading(self, runs: Sequence[Run]) -> str:
        own = stated_settings(runs[0])
        differences = (f"{k} = {setting_text(own[k])}" for k in self._varied if k in own)
        trial = ["as a trial"] * _is_trial(runs[0])
        return ", ".join([arm(runs[0].settings), *differences, *trial])

    def section(self, runs: Sequence[Run]) -> Html:
        """An arm. A link to any of its runs, by the record's name, opens at its heading."""
        marks = "".join(f'<span id="{run.id}"></span>' for run in runs)
        shown = Html(f"{marks}<h2>{escape(self.heading(runs))}</h2>\n") + _seeds(runs)
        for run in runs:
            if (end := run.divergence) is not None:
                lead = f"Seed {run.settings['seed']} diverged."
                shown += paragraph(f"At step {end.step}, {end.reason}.", lead=lead)
        own = (
            f"{k} = {setting_text(v)}" for k, v in stated_settings(runs[0]).items() if k != "seed"
        )
        shown += paragraph(f"{'; '.join(own)}.", lead="Settings:")
        return shown + Html(
            '<div class="highlight-bash notranslate"><div class="highlight">'
            f"<pre>{escape(command(runs[0]))}</pre></div></div>\n"
        )


def sheets(runs: Iterable[Run]) -> list[Sheet]:
    by_task: dict[str, dict[str, list[Run]]] = {}
    for run in sorted(runs, key=_order):
        same_arm = json.dumps(run.settings | {"seed": _is_trial(run)}, sort_keys=True)
        by_task.setdefault(task_of(run), {}).setdefault(same_arm, []).append(run)
    return [Sheet(title, list(by_task[title].values())) for title in sorted(by_task)]


def _is_trial(run: Run) -> bool:
    """It helped to choose its arm's settings, so no mean of that arm may include it."""
    return run.settings["seed"] == TRIAL_SEED


def _order(run: Run) -> tuple[Any, ...]:
    settings, names = run.settings, [*PALETTE, arm(run.settings)]
    numbers = (settings[name] or 0 for name in ("c", "lr", "seed"))
    return names.index(arm(settings)), *numbers, run.id


def _seeds(runs: Sequence[Run]) -> Html:
    lines: dict[str, list[object]] = {}
    for measure in _MEASURES:
        values = pd.Series([None if r.divergence else measure.of(r) for r in runs], dtype=float)
        if values.notna().any():
            each = [None if pd.isna(value) else format(value, measure.spec) for value in values]
            lines[measure.label] = [*each, mean_text(values, measure.spec)]
    made = [run.provenance for run in runs]
    lines["Seconds"] = [*(f"{m['seconds']:,.1f}" for m in made), ""]
    lines["Hardware"] = [*(m["hardware"] for m in made), ""]
    lines["Commit"] = [*(str(m["commit"] or "unknown")[:7] for m in made), ""]
    lines["Record"] = [*(Cell(run.id[:8], href=f"{RECORDS}/{run.id}.json") for run in runs), ""]
    columns = [*(f"Seed {run.settings['seed']}" for run in runs), "Mean"]
    frame = pd.DataFrame.from_dict(lines, "index", columns=columns).rename_axis("Measure")
    sizes = runs[0].data["sizes"]
    caption = (
        f"{sizes['train']:,} training, {sizes['val']:,} validation and {sizes['test']:,} test "
        f"samples, with torch {made[0]['versions']['torch']}."
    )
    return table(frame, caption=caption)
