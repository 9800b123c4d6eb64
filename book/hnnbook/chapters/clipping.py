"""The studies of Guo et al.'s poster."""

from statistics import fmean, pstdev

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from hnnbook.disk import draw_points, draw_rim, square_panel
from hnnbook.evidence import caveats, landscapes
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.contrasts import accuracy_cell
from hnnbook.evidence.measures import ACCURACY, Measure, NotMeasured, diagnostic
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.roles import cast, role_name
from hnnbook.layout import wide
from hnnbook.report.markup import Html, figure, table
from hnnbook.report.style import PALETTE, legend_below, panel
from hnnbook.studies import poster_study
from hnnbook.studies.experiment import Experiment
from hnnlib.experiments.store.records import Run

_SWEPT = {"dim": "Embedding dimension", "initial_clip": "Clipping radius"}
_DETECTION = {"fpr95": "FPR95 ↓", "auroc": "AUROC ↑", "aupr": "AUPR ↑"}


def _class_spread(run: Run) -> float:
    return pstdev(value for value in run.details["per_class_accuracy"] if value is not None)


def detection(score: str, metric: str) -> Measure:
    def read(run: Run) -> float:
        return diagnostic(run, *(name for name in run.diagnostics if "ood:" in name))[score][metric]

    return Measure(_DETECTION[metric], read, spec=".1f")


def _under(attack: str) -> Measure:
    return Measure(f"Under {attack.upper()}", lambda run: fmean(diagnostic(run, "attacks")[attack]))


def _last(column: str, label: str) -> Measure:
    return Measure(label, lambda run: diagnostic(run, "gradients")["epochs"][column][-1], None)


CLASS_SPREAD = Measure("Deviation of the classes' accuracies", _class_spread, None)
UNDER_ATTACK = {attack: _under(attack) for attack in ("fgsm", "pgd")}
DISTANCE = _last("boundary_distance", "Distance from the boundary")
GRADIENT = _last("feature_gradient", "Gradient at the features")


PARTS: dict[str, Experiment] = {
    "gradients": poster_study.GRADIENTS,
    "plane": poster_study.FEATURE_SPACE,
    "heads": poster_study.BENCHMARKS,
    "prototypes": poster_study.PROTOTYPES,
    "heads' controls": poster_study.BENCHMARK_CONTROLS,
    "prototypes' controls": poster_study.PROTOTYPE_CONTROLS,
    "attacks": poster_study.ATTACKS,
    "detection": poster_study.DETECTION,
    "dimension": poster_study.DIMENSION,
    "radius": poster_study.CLIPPING_RADIUS,
}


def load(chapter: Chapter) -> Parts:
    return chapter.parts(**PARTS)


def with_controls(parts: Parts, name: str) -> Results:
    return parts[name].joined(parts[f"{name}' controls"])


@needs_runs
def controlled(results: Results) -> Html:
    """A row for each arm, and a column for each task."""
    arms = {task: [r for _, r in results.rows(task).groupby("label")] for task in results.tasks}
    caption = f"{ACCURACY.label}. {results.scale} {caveats.unlike_fits(arms)}".strip()
    shown = table(_accuracies(results, "label", "task").rename_axis("Arm"), caption=caption)
    return shown + results.provenance()


def _accuracies(results: Results, down: str, across: str) -> pd.DataFrame:
    groups = results.frame.groupby([down, across], sort=False)
    return wide(pd.Series({key: accuracy_cell(results, rows) for key, rows in groups}))


@needs_runs
def gradients(results: Results) -> Html:
    panels = {}
    for rescaled, title in ((True, "Rescaled gradients"), (False, "True gradients")):
        rows = results.where(rescale_gradient=rescaled).frame
        for column, measure in (("boundary_distance", DISTANCE), ("feature_gradient", GRADIENT)):
            curve = landscapes.Curve("Epoch", measure.label, _by_epoch(column), "log")
            alt = f"{title}: {measure.label.lower()} against the epoch, with and without clipping."
            panels[alt] = curve.panel(curve.points(results, rows), title)
    caption = (
        "The points' mean distance from the boundary, 1 − √c‖x‖, and the mean size of the gradient "
        f"that reaches the features. {results.scale}"
    )
    accuracy = _accuracies(results, "arm", "rescale_gradient")
    accuracy = accuracy.rename(columns={True: "Rescaled gradients", False: "True gradients"})
    return (
        landscapes.with_legend(panels, results.frame.arm, caption)
        + table(accuracy.rename_axis("Arm"), caption=f"{ACCURACY.label}. {results.scale}")
        + results.provenance()
    )


def _by_epoch(column: str) -> landscapes.Reader:
    return lambda run: landscapes.counted(diagnostic(run, "gradients")["epochs"][column])


@needs_runs
def feature_space(results: Results) -> Html:
    """The first seed's test samples, under each head in two dimensions."""
    panels = {}
    for name, rows in results.frame.groupby("arm", sort=False):
        for run in results.completed(rows)[:1]:
            try:
                panels[f"Test samples by class, under the {name} head."] = _disk(run, str(name))
            except NotMeasured:
                continue
    caption = (
        "Test samples in a two-dimensional embedding, coloured by class, for one seed. The "
        f"Euclidean points are scaled to fit. {results.scale}"
    )
    return figure(*panels.values(), caption=caption, alt=list(panels))


def _disk(run: Run, title: str) -> Axes:
    embedding, axes = diagnostic(run, "embedding"), square_panel("x", 1.04, title)
    if embedding["kind"] != "euclidean":
        draw_rim(axes, 1)
    draw_points(axes, embedding["points"], embedding["labels"], len(run.data["classes"]))
    return axes


@needs_runs
def attacks(results: Results) -> Html:
    def curve(attack: str) -> landscapes.Curve:
        def read(run: Run) -> tuple[list[float], list[float]]:
            found = diagnostic(run, "attacks")
            return [0, *(255 * e for e in found["epsilons"])], [found["clean"], *found[attack]]

        return landscapes.Curve("ε, in 255", f"Accuracy under {attack.upper()} (%)", read)

    caption = "Accuracy on a sample of the test images."
    shown = landscapes.curves(results, *map(curve, UNDER_ATTACK), caption=caption)
    return shown + results.provenance()


@needs_runs
def out_of_distribution(results: Results) -> Html:
    lines = [
        {"Trained on": task, "Score": score, "Head": role_name(role)}
        | {
            measure.label: measure.cell(results, rows)
            for measure in (detection(score, metric) for metric in _DETECTION)
        }
        for task in results.tasks
        for score in ("softmax", "energy")
        for role, rows in cast(results, task)
    ]
    caption = f"Telling the other CIFAR set's test images apart, in percent. {results.scale}"
    return table(pd.DataFrame(lines), caption=caption) + results.provenance()


@needs_runs
def swept(results: Results, setting: str) -> Html:
    label, values = _SWEPT[setting], results.frame[setting].unique()
    axes = panel(label, ACCURACY.label)
    line = {"hue": "arm", "palette": PALETTE, "errorbar": ("pi", 100), "marker": "o"}
    sns.lineplot(results.frame, x=setting, y="accuracy", ax=axes, **line)
    legend_below(axes, 3)
    axes.set_xscale("log")
    axes.set_xticks(values, [f"{value:g}" for value in values])
    axes.minorticks_off()
    means = _accuracies(results, setting, "arm").rename_axis(label)
    return (
        figure(
            axes,
            caption=f"The band spans the seeds. {results.scale}",
            alt=f"Accuracy against: {label}.",
        )
        + table(means.rename(index="{:g}".format), caption=f"Test accuracy (%). {results.scale}")
        + results.provenance()
    )
