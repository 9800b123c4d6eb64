"""A run's data, curves, final numbers and saved model."""

from pathlib import Path

import pandas as pd

from hnnbook.report.markup import Html, bullets, code, folded, paragraph, table
from hnnbook.training_report.epochs import MEASURES, training_curves
from hnnlib.experiments.planning.settings import Settings
from hnnlib.experiments.store.records import Run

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


def data(run: Run) -> Html:
    """The splits' sizes, and every rule that changed how the data was read."""
    sizes, name = run.data["sizes"], Path(run.settings["dataset"]).name or "The data"
    return paragraph(
        f"{len(run.data['classes']):,} classes, with {sizes['train']:,} samples for training, "
        f"{sizes['val']:,} for validation and {sizes['test']:,} for the test.",
        lead=f"{name}:",
    ) + bullets(run.data["notes"])


def curves(run: Run) -> Html:
    """Loss, accuracy, curvature and sharpness after each epoch."""
    if not run.curves:
        return paragraph("The run diverged before the end of its first epoch.")
    measures = ["train_loss", "val_accuracy", "c", "sharpness"]
    if not run.data["sizes"]["val"]:
        measures.remove("val_accuracy")
    if len(set(run.curves.get("clip", []))) > 1:
        measures.append("clip")
    caption = "Loss, accuracy, curvature and sharpness after each epoch."
    if run.settings["geometry"] == "euclidean":
        caption += " The space is flat, so c is 0."
    elif run.settings["balls"] > 1:
        caption += f" c is the mean over {run.settings['balls']} balls."
    return training_curves([run], measures, caption=caption)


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
    if run.model_path is None:
        return paragraph("No model was kept: save_model is off, as it always is in the book.")
    return paragraph("The model is saved. To load it:") + code(
        f"import hnnlib\n\nmodel = hnnlib.load({str(run.model_path)!r})"
    )
