"""What runs measured after each epoch."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hnnbook.report.markup import Html, figure
from hnnbook.report.style import panel
from hnnlib.experiments.store.records import Run

MEASURES = {
    "train_loss": "Training loss",
    "val_nll": "Validation loss",
    "val_accuracy": "Validation accuracy (%)",
    "c": "c (the curvature is −c)",
    "clip": "Clipping radius",
    "sharpness": "Sharpness",
    "relative_sharpness": "Sharpness ÷ the model's peak",
}
#: Positive values that span a larger ratio than this get a logarithmic axis.
_LOG_RATIO = 30
_MARKED_EPOCHS = 12
#: For the model, and then the runs to compare with. Dashes keep lines apart where they coincide.
_LINES = (("#EE7733", "-"), ("#332288", "--"), ("#777777", ":"))


def curve_panel(runs: Mapping[str, Run], measure: str, *, legend: bool = True) -> Axes:
    """One line for each named run. A cross ends the line of a diverged run."""
    axes = panel("Epoch", MEASURES.get(measure, measure))
    drawn: list[float] = []
    for (name, run), (colour, dashes) in zip(runs.items(), _LINES, strict=False):
        values = np.array(run.curves.get(measure, []), dtype=float)
        epochs = np.arange(1, len(values) + 1)
        label = name if run.divergence is None else f"{name} (diverged)"
        marker = "o" if len(values) <= _MARKED_EPOCHS else ""
        axes.plot(epochs, values, dashes + marker, color=colour, label=label, markersize=3)
        if run.divergence is not None:
            axes.plot(epochs[-1:], values[-1:], "x", color=colour, markersize=9)
        stages = run.curves.get("stage", [])
        for index in range(1, len(stages)):
            if stages[index] != stages[index - 1]:
                axes.axvline(index + 0.5, color="0.5", linewidth=0.8)
        drawn.extend(values[np.isfinite(values)])
    if drawn and 0 < _LOG_RATIO * min(drawn) < max(drawn):
        axes.set_yscale("log")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if legend:
        axes.legend()
    return axes


def training_curves(runs: Mapping[str, Run], measures: Sequence[str], caption: str) -> Html:
    """A figure with a `curve_panel` for each measure."""
    if any(len(set(run.curves.get("stage", []))) > 1 for run in runs.values()):
        caption += " A vertical line starts a new stage of training."
    if any(run.divergence is not None for run in runs.values()):
        caption += " A cross marks the last whole epoch of a run that diverged."
    arms = ", ".join(runs)
    return figure(
        *(curve_panel(runs, name, legend=name == measures[0]) for name in measures),
        caption=caption,
        alt=[f"{MEASURES.get(name, name)} against the epoch, for: {arms}." for name in measures],
    )
