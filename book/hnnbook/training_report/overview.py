"""A run's data, curves, final numbers and saved model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from hnnbook.parameters import book_records
from hnnbook.report.markup import Html, bullets, code, folded, paragraph, table
from hnnbook.training_report.epochs import MEASURES, training_curves
from hnnlib.datasets.user.cells import name_key
from hnnlib.experiments.planning.settings import Settings
from hnnlib.experiments.store.records import Run

MODEL = "This model"
DIVERGED = paragraph("The run diverged, so there is nothing to show here.")

_METRICS = {
    "accuracy": "Test accuracy (%)",
    "accuracy_ci95": "Its margin over episodes (± points, 95%)",
    "balanced_accuracy": "Test accuracy, mean over classes (%)",
    "many_accuracy": "Test accuracy, many-shot classes (%)",
    "medium_accuracy": "Test accuracy, medium-shot classes (%)",
    "few_accuracy": "Test accuracy, few-shot classes (%)",
    "nll": "Test loss",
    "train_accuracy": "Accuracy on a training sample (%)",
} | MEASURES
#: A longer list of columns is folded.
_OPEN_COLUMNS = 20


def data(run: Run, levels: Sequence[str] = ()) -> Html:
    """The splits' sizes, every rule that changed how the data was read, and a table's columns.

    `levels` are the columns that give the classes' tree.
    """
    sizes = run.data["sizes"]
    counts = paragraph(
        f"{len(run.data['classes']):,} classes, with {sizes['train']:,} samples for training, "
        f"{sizes['val']:,} for validation and {sizes['test']:,} for the test.",
        lead=f"{data_name(run)}:",
    )
    keys = set(map(name_key, levels))
    fates = {
        name: "a level of the classes' tree" if name_key(name) in keys else fate
        for name, fate in run.data.get("columns", {}).items()
    }
    return counts + bullets(run.data["notes"]) + _columns(fates)


def data_name(run: Run) -> str:
    return Path(run.settings["dataset"]).name or "The data"


def _columns(fates: dict[str, str]) -> Html:
    if not fates:
        return Html()
    frame = pd.DataFrame(fates.items(), columns=["Column", "What became of it"])
    listing = table(frame, caption="The table's columns.")
    if len(fates) <= _OPEN_COLUMNS:
        return listing
    left_out = sum(fate.startswith("left out") for fate in fates.values())
    return folded(f"The {len(fates):,} columns, with {left_out:,} left out", listing)


def curves(run: Run, others: Mapping[str, Run] | None = None) -> Html:
    """Loss, accuracy, curvature and sharpness after each epoch, beside up to two named runs."""
    if not run.curves:
        return paragraph("The run diverged before the end of its first epoch.")
    measures = ["train_loss", "val_accuracy", "c", "relative_sharpness"]
    if not run.data["sizes"]["val"]:
        measures.remove("val_accuracy")
    if len(set(run.curves.get("clip", []))) > 1:
        measures.append("clip")
    caption = "Loss, accuracy, curvature and sharpness after each epoch."
    if run.settings["geometry"] == "euclidean":
        caption += " The model's space is flat, so its c is 0."
    elif run.settings["balls"] > 1:
        caption += f" c is the mean over {run.settings['balls']} balls."
    # The curve is from a smaller sample than the final value, so their sizes do not compare.
    runs = {MODEL: run, **(others or {})}
    peak = max((abs(value) for value in run.curves["sharpness"] if value), default=1.0)
    for name, each in runs.items():
        relative = [value and value / peak for value in each.curves.get("sharpness", [])]
        runs[name] = each.model_copy(
            update={"curves": each.curves | {"relative_sharpness": relative}}
        )
    return training_curves(runs.values(), measures, caption=caption, names=list(runs))


def summary(run: Run) -> Html:
    """The final metrics, any departures from the published algorithm, and the settings."""
    defaults = Settings.model_validate({"precision": "float32"}).model_dump(mode="json")
    named = ("geometry", "method", "objective", "seed")
    chosen = [(k, str(v)) for k, v in run.settings.items() if k in named or v != defaults.get(k)]
    counts = [(name, f"{count:,}") for name, count in run.details["counts"].items() if count]
    details = table(
        pd.DataFrame(chosen, columns=["Setting", "Value"]),
        caption="The settings as resolved. Those not listed are at their fixed defaults.",
    ) + table(
        pd.DataFrame([("steps", f"{run.details['steps']:,}"), *counts], columns=["Event", "Count"]),
        caption="Training steps, and any that were skipped, and how the updates of c ended.",
    )
    results = DIVERGED if run.divergence else _metrics(run) + bullets(run.details["labels"])
    return results + folded("Settings and counts", details)


def _metrics(run: Run) -> Html:
    rows = [
        (label, format(run.metrics[name], ".2f" if "accuracy" in name else ".4g"))
        for name, label in _METRICS.items()
        if name in run.metrics
    ]
    frame = pd.DataFrame(rows, columns=["Measure", "Value"])
    return table(frame, caption="The model at the end of training.")


def saved_model(run: Run) -> Html:
    """Where the model is, and the code that loads it."""
    if run.divergence is not None:
        return paragraph("The run diverged, so no model was saved.")
    if run.model_bytes is not None:
        spare = f" A spare copy is at {run.model_path}." if run.model_path else ""
        return paragraph(
            f"It is held in memory, and hnnlib.load(run.model_bytes) loads it.{spare}",
            lead="The model could not be saved with its record.",
        ) + bullets(run.write_errors)
    if run.model_path is None and book_records():
        return paragraph(
            "This page was built from published records, which hold no weights. When you run the "
            "notebook, it saves the model, and this loads it:"
        ) + code("import hnnlib\n\nmodel = hnnlib.load(run.model_path)")
    if run.model_path is None:
        return paragraph("No model was kept, since save_model is False.")
    return paragraph("The model is saved. To load it:") + code(
        f"import hnnlib\n\nmodel = hnnlib.load({str(run.model_path)!r})"
    )
