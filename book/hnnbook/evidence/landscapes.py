"""Curves that every arm of a comparison has: sharpness, spectra and losses."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hnnbook.evidence import comparison
from hnnbook.evidence.measures import (
    SHARPNESS,
    TOP_EIGENVALUE,
    NotMeasured,
    diagnostic,
    eigenvalues,
)
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.roles import cast
from hnnbook.report.markup import Html, figure
from hnnbook.report.style import PALETTE, PANEL_SIZE, panel, use_style, wrapped
from hnnlib.experiments.store.records import Run

#: A run's curve, as its x and y values.
Reader = Callable[[Run], tuple[Sequence[float], Sequence[float]]]


@dataclass(frozen=True)
class Curve:
    xlabel: str
    ylabel: str
    read: Reader
    yscale: str = "linear"

    def points(self, results: Results, rows: pd.DataFrame) -> pd.DataFrame:
        """`x` and `y` of every run that has them, beside its `arm`, `variant` and `seed`."""
        found = []
        done = rows[rows.status == "completed"]
        names = zip(done.arm, done.variant, done.seed, strict=True)
        for name, run in zip(names, results.completed(done), strict=True):
            with suppress(NotMeasured):
                found += [(*name, x, y) for x, y in zip(*self.read(run), strict=True)]
        frame = pd.DataFrame(found, columns=["arm", "variant", "seed", "x", "y"])
        return frame.astype({"x": float, "y": float})

    def panel(self, points: pd.DataFrame, title: str, palette: dict[str, str] = PALETTE) -> Axes:
        """The mean over seeds in each arm's colour, and a band that spans them."""
        axes = panel(self.xlabel, self.ylabel)
        if self.yscale == "log":
            points = points[points.y > 0]
        if points.y.notna().any():
            lines = {"hue": "arm", "palette": palette, "errorbar": ("pi", 100), "legend": False}
            bands = {"alpha": 0.12, "linewidth": 0}
            sns.lineplot(points, x="x", y="y", err_kws=bands, ax=axes, **lines)
            axes.set_yscale(self.yscale)
        if (points.x % 1 == 0).all():
            axes.locator_params("x", integer=True)
        axes.set_title(wrapped(title))
        return axes


def counted(values: Sequence[float]) -> tuple[range, Sequence[float]]:
    return range(1, len(values) + 1), values


def by_epoch(name: str, label: str, yscale: str = "linear") -> Curve:
    return Curve("Epoch", label, lambda run: counted(run.curves[name]), yscale)


def measured(name: str, x: str, y: str) -> Reader:
    """Reads two lists of a diagnostic."""
    return lambda run: (diagnostic(run, name)[x], diagnostic(run, name)[y])


SHARPNESS_CURVE = Curve("ρ", "L(w + ε) − L(w)", measured("sharpness", "radii", "sharpness"))
SPECTRUM = Curve("Rank", "Hessian eigenvalue", lambda run: counted(eigenvalues(run)), "log")


@needs_runs
def curves(results: Results, *drawn: Curve, caption: str) -> Html:
    """A panel for each task and curve, with a line for each role."""
    playing, titles = _playing(results), comparison.headings(results)
    panels = {
        f"{curve.ylabel} against {curve.xlabel}, for each arm on {task}.": curve.panel(
            curve.points(results, rows), titles[task]
        )
        for task, rows in playing.items()
        for curve in drawn
    }
    return with_legend(panels, pd.concat(playing.values()).arm, f"{caption} {results.scale}")


def _playing(results: Results) -> dict[str, pd.DataFrame]:
    return {task: pd.concat([rows for _, rows in cast(results, task)]) for task in results.tasks}


def with_legend(
    panels: dict[str, Axes],
    arms: Iterable[str],
    caption: str,
    bands: bool = True,
    palette: dict[str, str] = PALETTE,
) -> Html:
    """`panels` by their alt texts, over one legend."""
    names = [name for name in palette if name in set(arms)]
    return figure(
        *panels.values(),
        legend(names, palette),
        caption=caption + " Lines are means, and bands span the seeds." * bands,
        alt=[*panels, f"The colours of: {'; '.join(names)}."],
    )


def sharpness_curves(results: Results) -> Html:
    caption = "The change in training loss at a distance ρ up the gradient, or down it."
    return curves(results, SHARPNESS_CURVE, caption=caption)


@needs_runs
def sharpness(results: Results) -> Html:
    return sharpness_curves(results) + comparison.arms_table(results, SHARPNESS)


@needs_runs
def spectra(results: Results) -> Html:
    sizes = set()
    for run in results.completed(results.frame):
        with suppress(NotMeasured):
            sizes.add(diagnostic(run, "spectrum_128", "spectrum")["subset"]["samples"])
    samples = " or ".join(map(str, sorted(sizes))) or "some"
    caption = f"The Hessian's largest eigenvalues, on {samples} training samples."
    shown = _histograms(results, caption) + curves(results, SPECTRUM, caption="The same, in order.")
    return shown + comparison.arms_table(results, TOP_EIGENVALUE)


def _histograms(results: Results, caption: str) -> Html:
    panels, titles = {}, comparison.headings(results)
    playing = _playing(results)
    for task, rows in playing.items():
        axes = histogram(SPECTRUM.points(results, rows))
        axes.set_title(wrapped(titles[task]))
        panels[f"A histogram of each arm's eigenvalues on {task}."] = axes
    caption += " As in the paper, they are counted in a histogram, here over all the seeds."
    return with_legend(panels, pd.concat(playing.values()).arm, caption, bands=False)


def histogram(points: pd.DataFrame) -> Axes:
    """Each arm's share of its positive `y`, in bins that all the arms have in common."""
    axes = panel(SPECTRUM.ylabel, "Share of the eigenvalues (%)")
    positive = points[points.y > 0]
    if positive.y.nunique() > 1:
        counting = {"bins": 20, "log_scale": True, "stat": "percent", "common_norm": False}
        look = {"palette": PALETTE, "element": "step", "alpha": 0.08, "legend": False}
        sns.histplot(positive, x="y", hue="arm", ax=axes, **counting, **look)
    return axes


def legend(names: Iterable[str], palette: dict[str, str] = PALETTE) -> Figure:
    """A strip that names the arms' colours, for panels that have too many to name their own."""
    use_style()
    handles = [Line2D([], [], color=palette[name], label=name, linewidth=2.5) for name in names]
    strip = Figure(figsize=(PANEL_SIZE[0], 0.15 + 0.2 * -(-len(handles) // 2)))
    strip.legend(handles=handles, loc="center", ncols=2, frameon=False, fontsize="small")
    return strip
