"""The recorded study of causes, in one picture."""

import seaborn as sns

from hnnbook.causes import step_gains
from hnnbook.chapter import Chapter
from hnnbook.report.markup import Html, figure
from hnnbook.report.style import panel
from hnnlib.experiments.folders import published_results


def by_cause() -> Html:
    runs = Chapter(results_dir=published_results(), train=False).runs("causes")
    axes = panel("Points of test accuracy added", "", size=(5.5, 2.6))
    gains = step_gains(runs[runs.scale == "frozen features"], by="task")
    sns.swarmplot(gains, x="gain", y="step", size=3, ax=axes, warn_thresh=1)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(xlabel="Points of test accuracy added", ylabel="")
    return figure(
        axes,
        caption=f"What each step adds to a clipped head on frozen features. Each of the "
        f"{gains.task.nunique()} dots in a row is a task, as a mean over seeds.",
        alt="A row of dots for each step of the method, about a line at zero.",
    )
