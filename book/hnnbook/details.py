"""What stands under each item: which models really ran, and their settings and seeds."""

import json
from collections.abc import Iterable
from typing import Any

import pandas as pd

from hnnbook.report.markup import Html, bullets, code, folded, paragraph, table


def describe(runs: pd.DataFrame) -> str:
    """Return a sentence for each scale on the completed runs' networks, data and schedule."""
    sentences = []
    for scale, part in runs[runs.record.notna()].groupby("scale", sort=False):
        samples = _span(record.data["sizes"]["train"] for record in part.record)
        steps = part.max_epoch_steps.dropna()
        cut = f" of at most {_span(steps)} steps" if len(steps) else ""
        seeds = part.groupby(["case", "method"]).seed.nunique()
        sentences.append(
            f"For {scale}, we trained {_listed(part.network.map(_model))} on {_listed(part.data)}, "
            f"with {samples} samples, {_span(part.epochs)} "
            f"epoch{'s' * int(part.epochs.max() > 1)}{cut} "
            f"and {_span(seeds)} seed{'s' * int(seeds.max() > 1)}."
        )
    return " ".join(sentences)


def missing(runs: pd.DataFrame, command: str) -> Html:
    """Return a notice of the runs that have no result, with each reason once."""
    if runs.empty:
        return paragraph("No task of this item matches the parameters.")
    counts = runs.status[runs.status != "completed"].value_counts()
    if counts.empty:
        return Html()
    said = _listed(_so_many(count, str(status)) for status, count in counts.items())
    part = runs[runs.scale.isin(runs.scale[runs.status != "completed"])]
    noun = "runs" if len(part) > 1 else "run"
    notice = paragraph(f"Of the {len(part)} {noun} for {_listed(part.scale)}, {said}.")
    reasons = bullets(runs.problem.dropna().unique())
    return notice + reasons + (code(command) if len(runs) == counts.sum() else Html())


def fold(runs: pd.DataFrame, command: str) -> Html:
    """Return the description of the runs, which opens on their settings, seeds and command."""
    if "provenance" in runs:
        return _steps_fold(runs[runs.status == "completed"], command)
    done = runs[runs.record.notna()]
    settings = pd.DataFrame(_task_row(part) for _, part in done.groupby("task", sort=False))
    seeds = pd.DataFrame(
        _method_row(part) for _, part in done.groupby(["case", "method"], sort=False)
    )
    machines = (
        f"{made['hardware']} with {made.get('kernels', 'unrecorded')} kernels"
        if record.settings["backbone"] == "resnet32"
        else made["hardware"]
        for record in done.record
        if (made := record.provenance)
    )
    inside = paragraph(f"The hardware was {_listed(machines)}. This command trains the runs again:")
    inside += code(command) + table(settings, caption="Each task's settings.")
    inside += table(seeds, caption="Each method's runs. Accuracies are in percent.")
    return folded(f"Settings and seeds. {describe(runs)}", inside)


def _steps_fold(steps: pd.DataFrame, command: str) -> Html:
    tasks = pd.DataFrame(_task_row(part) for _, part in steps.groupby("task", sort=False))
    machines = (f"{made['hardware']} ({made['device']})" for made in steps.provenance)
    summary = f"Settings. These steps were measured on {_listed(machines)}."
    return folded(summary, code(command) + table(tasks, caption="Each task's settings."))


def _so_many(count: int, status: str) -> str:
    verb = "" if status in ("diverged", "failed") else "are " if count > 1 else "is "
    return f"{count} {verb}{status}"


def _model(network: str) -> str:
    phrases = {"MLP": "an MLP", "head alone": "a head alone"}
    return phrases.get(network, f"a {'head on a ' * network.startswith('frozen')}{network}")


def _task_row(runs: pd.DataFrame) -> dict[str, str]:
    task, (first, *others) = runs.entry.iloc[0].task, (entry.settings for entry in runs.entry)
    shared = {
        k: v for k, v in first.items() if v != [] and all(each.get(k) == v for each in others)
    }
    stated = {name: value for name, value in shared.items() if task.stated.get(name) == value}
    chosen = {name: value for name, value in shared.items() if name not in stated}
    chosen |= {f"for {kind}": each for kind, each in (task.by_head | task.by_method).items()}
    return {"Task": task.name, "The paper states": _text(stated), "We chose": _text(chosen)}


def _method_row(runs: pd.DataFrame) -> dict[str, Any]:
    first = runs.iloc[0]
    return {
        "Task and method": f"{first.case}: {first.method}",
        "Learning rate": f"{first.lr:.3g}{', tuned' * first.entry.is_tuned}",
        "Test accuracy by seed": ", ".join(map("{:.2f}".format, runs.accuracy)),
        "Training accuracy": f"{runs.train_accuracy.mean():.1f}",
        "Final c by seed": ", ".join(map("{:.2g}".format, runs.c)),
    }


def _text(settings: dict[str, Any]) -> str:
    return ", ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in settings.items())


def _span(values: Iterable[float]) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(f"{value:,.0f}" for value in (ordered[0], ordered[-1])))


def _listed(words: Iterable[str]) -> str:
    *most, last = dict.fromkeys(words)
    return f"{', '.join(most)} and {last}" if most else last
