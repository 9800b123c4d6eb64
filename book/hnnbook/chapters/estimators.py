"""Each estimator of dF/dc against finite differences, on small HNNs made from a chapter's data."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hnnbook.disk import colours
from hnnbook.evidence.chapter import Chapter
from hnnbook.evidence.unrecorded import Workbench
from hnnbook.report.markup import Html, bullets, figure, folded, paragraph, table
from hnnbook.report.style import PALETTE, legend_below, panel
from hnnbook.theory.approximation import ORDER
from hnnbook.theory.ground_truth import Minimum, NoSmoothMinimum, SmallHNN
from hnnlib.datasets.data import Split
from hnnlib.datasets.splits import stratified_indices
from hnnlib.errors import DataError
from hnnlib.optim.curvature import CurvatureLearner
from hnnlib.optim.hypergradients import Hypergradient
from hnnlib.optim.sharpness import sharpness_measure

CLASSES, SAMPLES, FEATURES, FEATURE_NORM = 4, 200, 3, 2.0
HEADS = {"plain": None, "clipped": 1.0}
CURVATURES = (0.1, 1.0)
#: Finite differences cannot resolve a smaller relative error.
RESOLUTION = 1e-4

_LEARNER = inspect.signature(CurvatureLearner).parameters
_STEPS, _DAMPING = _LEARNER["steps"].default, _LEARNER["damping"].default
DEFAULT = f"implicit, {_STEPS} steps, damping {_DAMPING:g} (the learner's)"
PRINTED = "paper, J = 2"
#: Between a few steps and convergence, conjugate gradients amplify rounding, so none is listed.
ESTIMATORS: dict[str, dict[str, Any]] = {
    "exact": {"method": "exact"},
    "implicit, to convergence": {"steps": 200},
    "implicit, 5 steps": {"steps": 5},
    f"implicit, 5 steps, damping {_DAMPING:g}": {"steps": 5, "damping": _DAMPING},
    "implicit, 2 steps": {"steps": 2},
    DEFAULT: {"steps": _STEPS, "damping": _DAMPING},
    "implicit, 2 steps, damping 2": {"steps": 2, "damping": 2.0},
    "unrolled, 20 steps": {"method": "unrolled", "steps": 20},
    "direct": {"method": "direct"},
    PRINTED: {"method": "paper", "steps": 2},
}


@dataclass(frozen=True)
class Problems:
    dataset: str
    minima: dict[str, Minimum]
    #: Those that have no ground truth, and why.
    lost: list[str]

    @property
    def first(self) -> Minimum:
        return next(iter(self.minima.values()))


def small_problems(chapter: Chapter) -> Problems:
    """A minimum for each seed, head and c. The seed draws the samples and the first weights."""
    bench = Workbench(chapter, "digits")
    train = bench.data({"backbone": "none"}).train
    minima, lost = {}, []
    for seed in chapter.seeds[: chapter.scale.exact_seeds]:
        halves = small_sample(train, seed)
        for head, clip in HEADS.items():
            for c in CURVATURES:
                name = f"{head}, c = {c:g}, seed {seed}"
                try:
                    minimum = SmallHNN(*halves, clip).fit(c, seed)
                    _ = minimum.slopes  # refitting can fail too
                    minima[name] = minimum
                except NoSmoothMinimum as error:
                    lost.append(f"Left out: {name}. {error}")
    if not minima:
        raise DataError(f"No small HNN has a smooth minimum on {bench.name}. Try other seeds.")
    return Problems(bench.name, minima, lost)


def small_sample(split: Split, seed: int) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """Two halves of a sample of the first few classes, as its top principal components."""
    order = torch.from_numpy(np.random.RandomState(seed).permutation(len(split)))
    chosen = order[torch.isin(split.labels[order], split.labels.unique()[:CLASSES])][:SAMPLES]
    x, y = (
        split.read(chosen).flatten(1).double(),
        split.labels[chosen].unique(return_inverse=True)[1],
    )
    x = x - x.mean(0)
    axes = torch.linalg.svd(x, full_matrices=False).Vh[:FEATURES]
    x = x @ (axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()).T
    fitted, held_out = stratified_indices(y, 0.5, seed)
    if not (x.any() and y.any() and len(held_out)):
        raise DataError(
            "This chapter needs samples that differ, of two classes, and some to spare."
        )
    x = x * FEATURE_NORM / x.square().sum(1).mean().sqrt()
    return (x[fitted], y[fitted]), (x[held_out], y[held_out])


def describe(problems: Problems) -> Html:
    name, example = next(iter(problems.minima.items()))
    steep = sum(bool(minimum.eigenvalues[-1] > 2) for minimum in problems.minima.values())
    return paragraph(
        f"We fitted {len(problems.minima)} minima on {problems.dataset}. The first ({name}) is the "
        f"worked example. It has {len(example.weights)} weights, {example.model.classes} classes, "
        f"{len(example.model.train[1])} training samples and {len(example.model.val[1])} for "
        f"validation. The Hessian's top eigenvalue is above 2 at {steep} of the minima."
    ) + bullets(problems.lost)


def sharpness_figure(order: int = ORDER) -> Html:
    length = torch.linspace(0, 1.5, 151, dtype=torch.float64)
    axes = panel("‖g‖", "ŝn")
    printed = 1 - (1 - length**2) ** (order + 1)  # Eq. 129
    axes.plot(length, printed, "--", color=PALETTE["As printed"], label="Eq. 129, as printed")
    ours = sharpness_measure(length**2, order)
    axes.plot(length, ours, color=PALETTE["Learned c"], label="hnnlib")
    axes.set(ylim=(0, 1.5))
    legend_below(axes)
    return figure(
        axes,
        caption=f"The sharpness measure for K = {order}.",
        alt="Two curves that rise together towards 1. The printed one then leaves that range.",
    )


def objective_figure(minimum: Minimum) -> Html:
    shares = torch.linspace(0.5, 1.5, 7, dtype=torch.float64)
    curvatures, weights = (shares * minimum.c).tolist(), minimum.weights
    refitted = [minimum.objective(minimum.model.descend(weights, c), c) for c in curvatures]
    frozen = [minimum.objective(weights, c) for c in curvatures]
    centre, exact = minimum.objective(weights, minimum.c), minimum.estimate(method="exact")
    panels, parts = [], {"Validation loss": exact.validation, "Scope sharpness": exact.sharpness}
    for index, (name, slope) in enumerate(parts.items()):
        axes, tangent = panel("c", name), centre[index] + slope * (shares - 1) * minimum.c
        axes.plot(curvatures, torch.stack(refitted)[:, index], "o", color="black", label="Refitted")
        axes.plot(curvatures, tangent, color=colours(1)[0], label="Exact slope")
        axes.plot(
            curvatures, torch.stack(frozen)[:, index], ":", color="grey", label="Not refitted"
        )
        legend_below(axes, columns=3)
        panels.append(axes)
    return figure(
        *panels,
        caption="The two parts of F near the worked example's c. The dotted line changes c and "
        "leaves the weights as they were.",
        alt=[f"{name} against c, with and without refitting the weights." for name in parts],
    )


def terms_table(minimum: Minimum, result: Hypergradient) -> Html:
    rows = [
        ("Validation loss", result.validation_direct, result.validation_response),
        ("Scope sharpness", result.sharpness_direct, result.sharpness_response),
    ]
    frame = pd.DataFrame(
        {
            "Part of F": name,
            "Direct": float(direct),
            "Response": float(response),
            "Sum": float(direct + response),
            "Finite difference": float(truth),
        }
        for (name, direct, response), truth in zip(rows, minimum.slopes, strict=True)
    )
    formats = dict.fromkeys(frame.columns[1:], "+.3g")
    return table(frame, caption="Derivatives in c at the worked example.", formats=formats)


def steps_figure(minimum: Minimum) -> Html:
    steps, palette = [1, 2, 3, 5, 8, 12, 20, 30], colours(3)
    lines: dict[str, tuple[dict[str, Any], Any, str]] = {
        "implicit": ({}, palette[0], "o"),
        "implicit, damped": ({"damping": _DAMPING}, PALETTE["Learned c"], "s"),
        "unrolled": ({"method": "unrolled"}, palette[2], "^"),
        "paper": ({"method": "paper"}, PALETTE["As printed"], "v"),
    }

    def errors(**options: Any) -> Tensor:
        result = minimum.estimate(**options)
        return (torch.stack([result.validation, result.sharpness]) / minimum.slopes - 1).abs()

    curves = {
        name: torch.stack([errors(steps=count, **options) for count in steps])
        for name, (options, _, _) in lines.items()
    }
    panels, parts = [], ("Validation loss", "Scope sharpness")
    for index, (part, direct) in enumerate(zip(parts, errors(method="direct"), strict=True)):
        axes = panel("Steps", "Relative error of the slope")
        for name, (_, colour, marker) in lines.items():
            axes.plot(steps, curves[name][:, index], color=colour, marker=marker, label=name)
        axes.axhline(float(direct), color="grey", linestyle=":", label="direct")
        axes.set(yscale="log", ylim=(RESOLUTION, 1e6), title=part)
        legend_below(axes, columns=3)
        panels.append(axes)
    return figure(
        *panels,
        caption="Error against effort, at the worked example. A line may leave the picture.",
        alt=[f"{part}: each estimator's error against its number of steps." for part in parts],
    )


def estimates(problems: Problems) -> pd.DataFrame:
    """A row for each estimator at each minimum, with its errors relative to the truth."""
    rows = []
    for problem, minimum in problems.minima.items():
        validation, sharpness = minimum.slopes.tolist()
        for name, options in ESTIMATORS.items():
            result, truth = minimum.estimate(**options), validation + sharpness
            rows.append(
                {
                    "problem": problem,
                    "estimator": name,
                    "truth": truth,
                    "value": float(result.value),
                    "right_sign": float(result.value) * truth > 0,
                    "error": float(result.value / truth - 1),
                    "validation_error": float(result.validation / validation - 1),
                    "sharpness_error": float(result.sharpness / sharpness - 1),
                    "refused": not result.ok,
                }
            )
    return pd.DataFrame(rows)


def comparison(frame: pd.DataFrame) -> Html:
    groups = dict(list(frame.groupby("estimator", sort=False)))
    summary = pd.DataFrame(
        {
            "Estimator": name,
            "Right sign": f"{rows.right_sign.sum()} of {len(rows)}",
            "Error": _error(rows.error.abs().median()),
            "Validation part": _error(rows.validation_error.abs().median()),
            "Sharpness part": _error(rows.sharpness_error.abs().median()),
            "Failed solves": int(rows.refused.sum()),
        }
        for name, rows in groups.items()
    )
    caption = "Median errors over the minima, relative to the truth: 1 is as large as the truth."
    exact = [str(name) for name, rows in groups.items() if (rows.error.abs() < RESOLUTION).all()]
    ours, printed = (groups[name].right_sign for name in (DEFAULT, PRINTED))
    reading = paragraph(
        f"These equal the finite difference at every minimum: {'; '.join(exact) or 'none'}. The "
        f"learner's estimator has the right sign at {ours.sum()} of the {len(ours)} minima, and "
        f"the printed one at {printed.sum()}."
    )
    details = folded("Minimum by minimum", _by_problem(frame))
    return table(summary, caption=caption) + reading + details


def _by_problem(frame: pd.DataFrame) -> Html:
    values = frame.pivot(index="problem", columns="estimator", values="value")
    shown = values[[DEFAULT, "direct", PRINTED]].rename(columns={DEFAULT: "The learner's"})
    shown.insert(0, "Truth", frame.groupby("problem").truth.first())
    formats = dict.fromkeys(shown.columns, "+.2g")
    return table(shown.rename_axis("Minimum"), caption="dF/dc.", formats=formats)


def _error(value: float) -> str:
    return f"below {RESOLUTION:g}" if value < RESOLUTION else f"{float(f'{value:.2g}'):,g}"
