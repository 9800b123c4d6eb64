"""The figure of two curved heads' gains over a flat one, against the dimension."""

import math

import pandas as pd
from matplotlib.axes import Axes

from hnnbook.report.intervals import mean_interval
from hnnbook.report.markup import Html, figure
from hnnbook.report.style import PALETTE, legend_below, panel
from hnnbook.studies import superclass_study as study

#: By head and dimension, each seed's gain.
Gains = dict[str, dict[int, pd.Series]]
_CURVED = {study.FIXED: PALETTE["Clipped HNN + SAM"], study.LEARNED: PALETTE["Learned c"]}


def gains_figure(gains: Gains, what: str, scale: str) -> Html:
    if not any(gains.values()):
        return Html()
    return figure(
        _gains_panel(gains, f"Points of {what} over flat"),
        caption=f"Gains over the flat control, with 95% intervals paired by seed. {scale}",
        alt=f"The gain in {what} of a fixed and of a learned curvature, by dimension.",
    )


def _gains_panel(gains: Gains, label: str) -> Axes:
    axes = panel("Dimension", label)
    axes.axhline(0, color="black", linewidth=0.8)
    for nudge, (name, colour) in zip((0.96, 1.04), _CURVED.items(), strict=True):
        whole = {dim: gain for dim, gain in gains[name].items() if gain.notna().all()}
        found = [mean_interval(gain) for gain in whole.values()]
        margins = [each.margin if each.n > 1 else math.nan for each in found]
        places, means = [nudge * dim for dim in whole], [each.mean for each in found]
        axes.errorbar(places, means, margins, fmt="o-", color=colour, capsize=2, label=name)
    dimensions = sorted({dim for head in gains.values() for dim in head})
    axes.set_xscale("log", base=2)
    axes.set_xticks(dimensions, map(str, dimensions))
    legend_below(axes)
    return axes
