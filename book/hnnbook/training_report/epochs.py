"""What runs measured after each epoch."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hnnbook.report.markup import Html, figure
from hnnbook.report.style import PALETTE, arm, panel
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


def curve_panel(
    runs: Iterable[Run], measure: str, *, legend: bool = True, names: Sequence[str] = ()
) -> Axes:
    """Draw a line for each run. A cross ends the line of a diverged run.

    A line has its method's name and colour, unless `names` gives up to three runs their own.
    """
    axes = panel("Epoch", MEASURES.get(measure, measure))
    drawn: list[float] = []
    for number, run in enumerate(runs):
        name = names[number] if names else arm(run.settings)
        colour, dashes = _LINES[number] if names else (PALETTE[name], "-")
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
    handles, labels = axes.get_legend_handles_labels()
    if legend and handles:
        distinct = dict(zip(labels, handles, strict=True))
        axes.legend(distinct.values(), distinct.keys())
    return axes


def training_curves(
    runs: Iterable[Run],
    measures: Sequence[str] = ("train_loss", "val_accuracy", "c", "sharpness"),
    *,
    caption: str = "Measurements after each epoch.",
    names: Sequence[str] = (),
) -> Html:
    """A figure with a `curve_panel` for each measure."""
    runs = list(runs)
    if any(len(set(run.curves.get("stage", []))) > 1 for run in runs):
        caption += " A vertical line starts a new stage of training."
    if any(run.divergence is not None for run in runs):
        caption += " A cross marks the last whole epoch of a run that diverged."
    arms = ", ".join(names or dict.fromkeys(arm(run.settings) for run in runs))
    return figure(
        *(curve_panel(runs, name, legend=name == measures[0], names=names) for name in measures),
        caption=caption,
        alt=[f"{MEASURES.get(name, name)} against the epoch, for: {arms}." for name in measures],
    )
