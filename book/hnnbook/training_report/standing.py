"""Where a model stands: beside the plain baselines, its flat control and its twin."""

from collections.abc import Mapping

import pandas as pd

from hnnbook.report.markup import Html, paragraph, table
from hnnbook.training_report.flat_control import (
    has_ball,
    is_in_effect_flat,
    matched_scale,
    reach,
)
from hnnbook.training_report.plain_baselines import PlainBaselines, PlainScore
from hnnbook.training_report.twins import accuracy_gap, gap_in_words, run_gap
from hnnlib.experiments.store.records import Run

_COLUMNS = {
    "accuracy": "Test accuracy (%)",
    "balanced_accuracy": "Mean over classes (%)",
    "c": "Final c",
}
_BALL = {
    1: "The ball helped in this pair of runs.",
    0: "There is no sign that the ball helped.",
    -1: "The ball did harm in this pair of runs.",
}
_LINEAR = {
    1: "The model beat the plain baseline.",
    0: "The model and the plain baseline cannot be told apart.",
    -1: "The plain baseline beat the model.",
}


def scores(rivals: Mapping[str, Run | PlainScore]) -> Html:
    """One row for each model."""
    lost = [name for name, each in rivals.items() if isinstance(each, Run) and each.divergence]
    rows = {
        f"{name} (diverged)" if name in lost else name: {} if name in lost else each.metrics
        for name, each in rivals.items()
    }
    frame = pd.DataFrame(list(rows.values()), list(rows), list(_COLUMNS), dtype=float)
    return table(
        frame.dropna(axis=1, how="all").rename(columns=_COLUMNS).rename_axis("Model"),
        caption="All are trained on the same samples, and tested on the same others.",
        formats=dict.fromkeys(list(_COLUMNS.values())[:2], ".2f"),
    )


def against_baselines(run: Run, baselines: PlainBaselines) -> Html:
    accuracy, samples = run.metrics["accuracy"], run.data["sizes"]["test"]
    majority, linear, shown = baselines.majority, baselines.linear, Html()
    if majority and accuracy_gap(accuracy, majority.metrics["accuracy"], samples).sign < 1:
        shown = paragraph(
            "It may have learnt little, or the test set may be too small to show it.",
            lead="The model is not clearly better than always naming the commonest class.",
        )
    if linear is None:
        episodic = "accuracy_ci95" in run.metrics
        choices = run.settings["ways"] if episodic else len(run.data["classes"])
        guess = f" A random guess is right {100 / choices:.3g}% of the time." * (majority is None)
        return shown + paragraph(baselines.note + guess, lead="There is no plain baseline.")
    gap = accuracy_gap(accuracy, linear.metrics["accuracy"], samples)
    words = gap_in_words("The model minus the baseline", gap, "samples")
    return shown + paragraph(f"{baselines.note} {words}", lead=_LINEAR[gap.sign])


def against_control(curved: Run, control: Run | None) -> Html:
    """Whether the ball helped `curved`."""
    if not has_ball(curved.settings):
        return paragraph("c is 0 throughout training.", lead="There is no ball to judge.")
    if control is None or control.divergence or curved.divergence:
        cause = "A run that diverged has no result."
        if control is None and not curved.divergence:
            cause = "That takes the flat control, which is switched off: set control to True."
        return paragraph(cause, lead="It is not known whether the ball helped.")
    gap, unit = run_gap(curved, control)
    advice = ""
    if gap.sign:
        advice = " Try other seeds and learning rates before you rely on it."
    return paragraph(
        f"The flat control is the same head, trained in the same way at c = 0. "
        f"{matched_scale(curved)[1]} {gap_in_words('The ball minus the control', gap, unit)} "
        f"That allows for the size of the test set, but not for the luck of one seed.{advice}",
        lead=_BALL[gap.sign],
    )


def flatness(run: Run) -> Html:
    """A paragraph if a hyperbolic head ended with no use for its curvature, or else nothing."""
    if run.divergence or not has_ball(run.settings) or not is_in_effect_flat(run):
        return Html()
    return paragraph(
        f"It ended at c = {run.metrics['c']:.2g}. Nine in ten of its points lie in the "
        f"inner {reach(run):.1%} of the ball's radius, where distances are within 1% of flat ones.",
        lead="The hyperbolic head is in effect flat.",
    )
