"""How a trained model treats each class, and the shape of its features."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.patches import Circle
from numpy.typing import NDArray

from hnnbook.report.markup import Html, figure, folded, paragraph, table
from hnnbook.report.style import FONT, PALETTE, PANEL_SIZE, arm, literal, panel
from hnnbook.training_report.flat_control import is_in_effect_flat
from hnnbook.training_report.overview import DIVERGED
from hnnlib.experiments.store.records import Run

#: The most classes that get a bar, and that get a colour and a marker on the disk.
_BARS = 15
_MARKERS = "osD^vP<X>*"
_COLOURS = "colorblind"
_LABEL_WIDTH = 20
_SQUARE = (PANEL_SIZE[0], 3.4)
_ACCURACY = "Test accuracy (%)"
#: Points that all lie this near the centre are magnified.
_ZOOM_WITHIN = 0.5
_WHAT_DELTA_IS = paragraph(
    "Gromov's δ measures how far the distances between points are from those of a tree. Four "
    "points can be paired in three ways, and each way gives a sum of two distances. In a tree the "
    "two largest sums are equal, and δ is half the largest gap between them. Relative δ is 2δ over "
    "the points' diameter, so it runs from 0 for a tree up to 1. It is taken here on the features "
    "that enter the head."
)
_DELTA_CONTROLS = {
    "hyperbolicity_gaussian": "Gaussian points of the same covariance",
    "hyperbolicity_shuffled": "The features, with each column shuffled",
}


def per_class(run: Run) -> Html:
    """The weakest classes as bars, and every class in a table."""
    if run.divergence is not None:
        return DIVERGED
    if "per_class_accuracy" not in run.details:
        return paragraph("The test draws new classes for each episode, so no class has a score.")
    scores = np.array(run.details["per_class_accuracy"], dtype=float)
    frame = pd.DataFrame({"Class": run.data["classes"], _ACCURACY: scores})
    ranked = frame.dropna().sort_values(_ACCURACY, kind="stable")
    weakest, colour = ranked[:_BARS], PALETTE[arm(run.settings)]
    labels, key = _class_labels(run, weakest.index)
    size = (PANEL_SIZE[0] * (1 if len(ranked) > _BARS else 1.4), 0.9 + 0.18 * len(weakest))
    bars = panel(_ACCURACY, "Class", size=size)
    drawn = bars.barh(range(len(weakest)), weakest[_ACCURACY], tick_label=labels, color=colour)
    bars.bar_label(drawn, fmt="%.0f", padding=2, fontsize="small")
    bars.set(xlim=(0, 101), ylim=(len(weakest) - 0.4, -0.6), frame_on=False)
    bars.grid(visible=False, axis="y")
    low, high = ranked[_ACCURACY].iloc[[0, -1]]
    panels, alts = [bars], ["Bars of test accuracy by class, with the weakest at the top."]
    span = f"{low:.1f}% in each" if low == high else f"from {low:.1f}% to {high:.1f}%"
    caption = f"Test accuracy by class, {span}."
    if len(ranked) > _BARS:
        every = panel("Classes, weakest first", _ACCURACY, size=size)
        every.stairs(ranked[_ACCURACY], fill=True, color=colour)
        every.set(xlim=(0, len(ranked)), ylim=(0, 100))
        panels.append(every)
        alts.append("The test accuracy of every class, in rising order.")
        caption += f" First the {_BARS} weakest, then all {len(ranked):,}."
    gaps = " A dash is a class with no test sample." if len(ranked) < len(frame) else ""
    listing = table(frame, caption=f"Test accuracy by class.{gaps}", formats={_ACCURACY: ".1f"})
    return figure(*panels, caption=caption + key, alt=alts) + folded("Every class", listing)


def hyperbolicity(run: Run) -> Html:
    """Relative δ of the features that enter the head, beside that of clouds with no hierarchy."""
    delta = measured(run, "hyperbolicity")
    if isinstance(delta, Html):
        return delta
    lead = f"Relative δ is {delta['mean']:.3f}."
    draws = f"{len(delta['draws'])} draws from {delta['subset']['samples']:,} test samples"
    found = {text: run.diagnostics.get(name, {}) for name, text in _DELTA_CONTROLS.items()}
    if not all("mean" in control for control in found.values()):
        names = " and ".join(map(repr, _DELTA_CONTROLS))
        return _WHAT_DELTA_IS + paragraph(
            f"That is the mean of {draws}, with a standard deviation of {delta['std']:.3f}. Alone "
            f"it says nothing, since noise has a low δ too. Add {names} to diagnostics.",
            lead=lead,
        )
    clouds = {"The model's features": delta} | found
    rows = [(name, cloud["mean"], cloud["std"]) for name, cloud in clouds.items()]
    columns = ["Points", "Relative δ", "Standard deviation"]
    shown = table(
        pd.DataFrame(rows, columns=columns),
        caption=f"The mean of {draws}.",
        formats=dict.fromkeys(columns[1:], ".3f"),
    )
    reading = "That is not clearly below both controls, which have no hierarchy."
    if all(delta["mean"] + delta["std"] < each["mean"] - each["std"] for each in found.values()):
        reading = (
            "That is below both controls. It is no evidence of a hierarchy, since clusters and "
            "outliers lower δ too, nor that the ball helps."
        )
    return _WHAT_DELTA_IS + paragraph(reading, lead=lead) + shown


def embedding(run: Run) -> Html:
    """Test samples in the unit disk, and their angles by class, which serve as the legend."""
    result = measured(run, "embedding")
    if isinstance(result, Html):
        return result
    points, labels = np.array(result["points"], dtype=float), np.array(result["labels"])
    (x, y), (radius, zoom) = points.T, disk_window(points)
    counts = Counter(sorted(result["labels"]))
    shown = sorted(label for label, _ in counts.most_common(len(_MARKERS)))
    names, key = _class_labels(run, shown)
    disk, angles = _disk(radius, rim=result["kind"] != "euclidean" and not zoom), _angles(names)
    whole = whole_disk(result, disk)
    rest = ~np.isin(labels, shown)
    disk.scatter(x[rest], y[rest], s=6, color="0.8", linewidths=0)
    for row, (label, colour) in enumerate(zip(shown, sns.color_palette(_COLOURS), strict=False)):
        own = labels == label
        style: dict[str, Any] = {"s": 22, "color": colour, "marker": _MARKERS[row], "lw": 0}
        disk.scatter(x[own], y[own], **style)
        angles.scatter(np.degrees(np.arctan2(y[own], x[own])), [row] * own.sum(), **style)
    caption = f"{len(labels):,} test samples. {result['description']}{zoom}"
    if result["kind"] != "euclidean" and is_in_effect_flat(run):
        caption += " So near the centre, the ball is in effect flat."
    on_ring = np.isclose(np.hypot(x, y), np.hypot(x, y).max(), rtol=1e-3, atol=0).mean() > 0.1
    if on_ring and "clip" in run.metrics and result["kind"] in ("exact", "principal"):
        caption += " Clipping limits the radius, so the points that it clips lie on one ring."
    if len(counts) > len(shown):
        caption += f" Of {len(counts)} classes, the {len(shown)} commonest here are in colour."
    alts = ["Test samples as points in a disk, marked by class.", "Their angles, class by class."]
    return figure(
        *whole.values(),
        disk,
        angles,
        caption=f"{caption} The last panel sorts the same points by class.{key}",
        alt=[*whole, *alts],
    )


def _class_labels(run: Run, classes: Iterable[int]) -> tuple[list[str], str]:
    return figure_labels({index: run.data["classes"][index] for index in classes})


def figure_labels(numbered_names: Mapping[int, str]) -> tuple[list[str], str]:
    """Labels for a figure, and a key for its caption.

    A name that the font cannot draw, or that is shortened to the same as another, gets a number.
    """
    names = {f"No. {index + 1}": name for index, name in numbered_names.items()}
    short = {number: literal(name, _LABEL_WIDTH) for number, name in names.items()}
    uses = Counter(short.values())
    numbered = [number for number, text in short.items() if uses[text] > 1 or not drawable(text)]
    labels = [number if number in numbered else text for number, text in short.items()]
    return labels, "".join(f" {number} is “{names[number]}”." for number in numbered)


def disk_window(points: NDArray[np.float64]) -> tuple[float, str]:
    """The radius to draw, and a sentence for the caption if the rim is beyond it."""
    furthest = float(np.hypot(*points.T).max())
    if not 0 < furthest < _ZOOM_WITHIN:
        return 1.0, ""
    return furthest, (
        f" No point is further out than {furthest:.2g}, so the first panel shows the whole disk, "
        "and the second magnifies its centre."
    )


def whole_disk(embedding: Mapping[str, Any], magnified: Axes) -> dict[str, Axes]:
    """Return a panel with the rim, by its alt text, if `magnified` has to leave the rim out.

    Alone, the outermost points of a magnified picture would seem to lie on the rim.
    """
    points = np.array(embedding["points"], dtype=float)
    radius, zoom = disk_window(points)
    if not zoom:
        return {}
    magnified.set_title(f"Its centre, magnified {1 / radius:,.0f} times")
    axes = _disk(1.0, rim=True)
    axes.set_title("The whole disk")
    axes.scatter(points[:, 0], points[:, 1], s=6, color="0.2", linewidths=0)
    return {"The whole disk, with every point near its centre and far from its rim.": axes}


def _disk(radius: float, rim: bool) -> Axes:
    axes = panel("First coordinate", "Second coordinate", size=_SQUARE)
    limits = (-1.04 * radius, 1.04 * radius)
    axes.set(xlim=limits, ylim=limits, aspect="equal")
    axes.locator_params(nbins=5, steps=[1, 2, 5])
    if rim:
        axes.add_patch(Circle((0, 0), 1, fill=False, color="0.2"))
        axes.set_frame_on(False)
    return axes


def _angles(names: list[str]) -> Axes:
    axes = panel("Angle (degrees)", "Class", size=_SQUARE)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(-190, 190), xticks=range(-180, 181, 90), ylim=(len(names) - 0.5, -0.5))
    return axes


def measured(run: Run, name: str) -> dict[str, Any] | Html:
    """The measurement, or a paragraph on why there is none."""
    if run.divergence is not None:
        return DIVERGED
    if name not in run.diagnostics:
        return paragraph(f"This was not measured. Add {name!r} to diagnostics.")
    result = run.diagnostics[name]
    return (
        paragraph(f"This could not be measured: {result['error']}") if "error" in result else result
    )


def drawable(text: str) -> bool:
    """Whether the figures' font has every character.

    >>> drawable("Ærø"), drawable("鳥")
    (True, False)
    """
    font = font_manager.get_font(font_manager.findfont(FONT))
    return all(font.get_char_index(ord(character)) for character in text)
