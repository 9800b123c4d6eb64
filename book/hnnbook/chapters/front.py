"""The front page's picture, and the size of each study."""

import math

import pandas as pd
from matplotlib.axes import Axes
from torch import Tensor

from hnnbook.chapters import animation, sweep
from hnnbook.disk import draw_points, draw_regions, draw_rim, square_panel
from hnnbook.evidence.chapter import Chapter
from hnnbook.evidence.results import Results
from hnnbook.report.markup import Html, figure, table
from hnnbook.studies import STUDIES, study_runs
from hnnbook.studies.tasks import TREE
from hnnlib.experiments.executors.grids import run_grid
from hnnlib.experiments.store.records import Run
from hnnlib.nn.geometry import expmap0, logmap0


def picture(sweeps: Results) -> Html:
    flat, curved = (
        animation.film(Chapter.model_validate({"settings": {"method": method}})).frames[-1]
        for method in ("sam", "learned")
    )
    disk = square_panel("√c x", 1.03, "In the ball, c learned")
    draw_regions(disk, curved.logits, draw_rim(disk, 1))
    draw_points(disk, curved.points, curved.labels, len(curved.shift))
    accuracy = sweep.sweep_panel(sweeps.rows(TREE.name), "A sweep, or one run")
    return figure(
        _in_the_plane(flat),
        disk,
        accuracy,
        caption="Points about a planted tree, with three branches to tell from the rest. Straight "
        "lines fit a branch badly, and arcs in the ball fit it well. The last panel sets runs that "
        "learn c (triangles) beside a sweep of fixed values and a Euclidean head (dashed). This "
        "data is made to need curvature. The scoreboard asks whether images do.",
        alt=[
            "Coloured points in a plane, split by straight lines.",
            "The same points in a disk, split by arcs.",
            "Accuracy against fixed values of c, with the learned runs marked.",
        ],
    )


def _in_the_plane(frame: animation.Frame) -> Axes:
    root = math.sqrt(frame.c)

    def logits(features: Tensor) -> Tensor:
        return frame.logits(expmap0(root * features, 1))

    features = logmap0(frame.points, 1) / root
    axes = square_panel("u", 1.05 * float(features.abs().max()), "Almost flat")
    draw_regions(axes, logits)
    draw_points(axes, features, frame.labels, len(frame.shift))
    return axes


def study_sizes(chapter: Chapter) -> Html:
    """How long each study's records took to make, diagnostics included."""
    lines = []
    everything: dict[str, Run] = {}
    for name in STUDIES:
        outcomes = run_grid(study_runs(name), results_dir=chapter.results_dir)
        runs = {run.id: run for run in outcomes if isinstance(run, Run)}
        lines.append(_size(name, runs))
        everything |= runs
    made = [run.provenance for run in everything.values()]
    hardware, versions = (
        " and ".join(sorted(set(values)))
        for values in ([m["hardware"] for m in made], [m["versions"]["torch"] for m in made])
    )
    caption = f"On one thread of {hardware}, with torch {versions}. Studies share some runs."
    frame = pd.DataFrame([*lines, _size("All", everything)])
    return table(frame, caption=caption, formats={"Runs": ",", "Minutes": ".0f"})


def _size(name: str, runs: dict[str, Run]) -> dict[str, object]:
    minutes = sum(run.provenance["seconds"] for run in runs.values()) / 60
    return {"Study": name, "Runs": len(runs), "Minutes": minutes}
