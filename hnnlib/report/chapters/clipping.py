"""The studies of Guo et al.'s poster."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from hnnlib.experiments.plan import make_plan
from hnnlib.experiments.studies import poster
from hnnlib.experiments.studies.arms import Arm, labelled
from hnnlib.report.chapters.chapter import Chapter, Results
from hnnlib.report.frames import summarise
from hnnlib.report.intervals import mean_interval
from hnnlib.report.markup import Html, figure, paragraph, table
from hnnlib.report.style import PALETTE, arm, panel

_TASK = "CIFAR-10 features"
_SWEPT = {"dim": "Embedding dimension", "initial_clip": "Clipping radius"}
_DETECTION = {"fpr95": "FPR95 ↓", "auroc": "AUROC ↑", "aupr": "AUPR ↑"}


def _arms(chapter: Chapter, runs: list[dict[str, Any]], name: Callable[..., str]) -> list[Arm]:
    return chapter.moved(labelled(runs, lambda run: (_TASK, name(run))))


def _diagnostics(results: Results, name: str) -> dict[str, list[dict[str, Any]]]:
    """Each arm's measurements, one for each seed. An arm that lost any is left out."""
    found = {}
    for variant, rows in results.frame.groupby("variant", sort=False):
        measured = [run.diagnostics[name] for run in results.completed(rows)]
        if len(measured) == len(rows) and not any("error" in result for result in measured):
            found[str(variant)] = measured
    return found


def gradients(chapter: Chapter) -> Html:
    runs = [run for run in poster.gradients() if run.get("rescale_gradient")]
    results = chapter.results(_arms(chapter, runs, arm))
    frame = pd.DataFrame(
        {"arm": name} | {column: values[i] for column, values in result["epochs"].items()}
        for name, measured in _diagnostics(results, "gradients").items()
        for result in measured
        for i in range(len(result["epochs"]["epoch"]))
    )
    if frame.empty:
        return paragraph("Every arm lost a run.") + results.provenance()
    labels = {"boundary_distance": "Distance from the boundary", "feature_gradient": "Gradient"}
    panels = [_lines(frame, "epoch", column, "Epoch", label) for column, label in labels.items()]
    for axes in panels:
        axes.set_yscale("log")
    shown = figure(
        *panels,
        caption="The points' mean distance from the boundary, 1 − √c‖x‖, and the mean size of the "
        "gradient that reaches the features. Bands span the seeds.",
        alt=[f"{label} against the epoch, with and without clipping." for label in labels.values()],
    )
    return shown + results.provenance()


def dimension(chapter: Chapter) -> Html:
    arms = _arms(chapter, poster.dimension(), lambda run: f"{arm(run)} {run['dim']}")
    return _sweep(chapter.results(arms), "dim")


def radius(chapter: Chapter) -> Html:
    arms = _arms(chapter, poster.clipping_radius(), lambda run: str(run["clip"]))
    return _sweep(chapter.results(arms), "initial_clip")


def detection(chapter: Chapter) -> Html:
    if chapter.stand_in is not None:
        return paragraph(
            "This study needs a second set of images. For other data, give a run "
            "diagnostics=['ood:<folder>']."
        )
    results = chapter.results(_arms(chapter, poster.out_of_distribution(), arm))
    lines = [
        {"Head": name, "Score": score}
        | {
            heading: f"{mean_interval([result[score][metric] for result in measured]):.1f}"
            for metric, heading in _DETECTION.items()
        }
        for score in ("softmax", "energy")
        for name, measured in _diagnostics(results, "ood:cifar100").items()
    ]
    caption = "Telling CIFAR-100's test images from CIFAR-10's, in percent."
    return table(pd.DataFrame(lines), caption=caption) + results.provenance()


def attacks(chapter: Chapter) -> Html:
    if (
        chapter.dataset is not None
        and not make_plan(
            {"dataset": chapter.dataset, "data_dir": chapter.data_dir}
        ).source.is_images
    ):
        return paragraph("Attacks need images, and this data set holds vectors.")
    results = chapter.results(_arms(chapter, poster.attacks(), arm), chapter.seeds[:1])
    lines = [
        {"Head": name, "Attack": attack.upper(), "Clean": result["clean"]}
        | {
            f"ε = {255 * e:.1f}/255": a
            for e, a in zip(result["epsilons"], result[attack], strict=True)
        }
        for attack in ("fgsm", "pgd")
        for name, (result,) in _diagnostics(results, "attacks").items()
    ]
    frame = pd.DataFrame(lines)
    caption = "Accuracy (%) on a sample of the test images. One seed, so there is no interval."
    shown = table(frame, caption=caption, formats=dict.fromkeys(frame.columns, ".1f"))
    return shown + results.provenance()


def _sweep(results: Results, setting: str) -> Html:
    label = _SWEPT[setting]
    axes = _lines(results.frame, setting, "accuracy", label, "Test accuracy (%)")
    values = results.frame[setting].unique()
    axes.set_xscale("log")
    axes.set_xticks(values, [f"{value:g}" for value in values])
    axes.minorticks_off()
    means = summarise(results.frame, [setting, "arm"]).text.unstack(sort=False).rename_axis(label)
    return (
        figure(axes, caption="The band spans the seeds.", alt=f"Accuracy against: {label}.")
        + table(means, caption="Test accuracy (%).")
        + results.provenance()
    )


def _lines(frame: pd.DataFrame, x: str, y: str, xlabel: str, ylabel: str) -> Axes:
    axes = panel(xlabel, ylabel)
    sns.lineplot(frame, x=x, y=y, hue="arm", palette=PALETTE, errorbar=("pi", 100), ax=axes)
    axes.legend(title=None, fontsize="small")
    return axes
