"""The tables and figures of the theory chapter."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from matplotlib.axes import Axes

from hnnbook.disk import SQUARE, colours
from hnnbook.report.markup import Html, figure, paragraph, table
from hnnbook.report.style import panel
from hnnbook.theory import approximation, convergence
from hnnbook.theory.checks import Check
from hnnbook.theory.generalisation import Bound, evaluate_bound
from hnnbook.theory.lipschitz import Limit
from hnnbook.theory.workbench import DEVICE, Workbench
from hnnlib.datasets.batches import in_order

SUBJECTS = {
    1: "x ⊕ y in c",
    2: "x ⊕ y in y",
    3: "x ⊕ y in x",
    4: "exp in its base point",
    5: "exp in its vector",
    6: "log in its base point",
    7: "The loss in the tangent point",
    8: "Generalisation",
    9: "Error of the sharpness",
    10: "Error of the hypergradient",
    11: "Convergence of the weights",
    12: "Convergence of c",
}
#: The models on which Theorem 8 is evaluated. All are clipped, and trained with SAM.
MODELS = {
    f"{name}, c = {c:g}": {"backbone": backbone, "c": c}
    for name, backbone in [("Head alone", "none"), ("MLP", "mlp")]
    for c in (0.01, 1.0)
}
SCHEDULE = {"method": "sam", "epochs": 5, "batch_size": 64}
#: A limit agrees with the printed one if it is this near.
SAME_LIMIT = 1e-4
_SHOWN_CASES = 1500


def scoreboard(checks: Sequence[Check]) -> Html:
    rows = [
        {
            "Theorem": str(main.theorem),
            "Subject": SUBJECTS[main.theorem],
            "Verdict": main.verdict,
            "What does hold": _repairs(checks, main.theorem),
            "Other printed forms that fail": _failing(checks, main.theorem),
        }
        for main in sorted(_mains(checks), key=lambda check: check.theorem)
    ]
    caption = "“Holds” means that no case on this page violates the theorem's own inequality."
    return table(pd.DataFrame(rows), caption=caption)


def verdicts(checks: Iterable[Check]) -> Html:
    rows = [
        {
            "Theorem": check.theorem,
            "Inequality": check.name
            if check.role in ("main", "printed")
            else f"Ours: {check.name}",
            "Violations": f"{int(check.violations.sum()):,} of {check.observed.numel():,}",
            "Worst ratio": f"{check.worst:#.2g}".rstrip("."),
            "Verdict": check.verdict,
        }
        for check in checks
    ]
    caption = "The ratio is the observed value over its bound, so above 1 is a violation."
    return table(pd.DataFrame(rows), caption=caption)


def slopes_figure(checks: Sequence[Check]) -> Html:
    mains = _mains(checks)
    return figure(
        *map(_slopes_panel, mains),
        caption="Observed slopes against each theorem's constant, for a part of the cases. A "
        "cross, above the diagonal, is a violation. Infinite constants are not drawn.",
        alt=[f"Slopes against the constant of Theorem {m.theorem}: it {m.verdict}." for m in mains],
    )


def limits_table(limits: Sequence[Limit]) -> Html:
    frame = pd.DataFrame(limits, columns=["Limit", "Printed", "Found"])
    frame["Agrees"] = ((frame.Found - frame.Printed).abs() < SAME_LIMIT).map(
        {True: "yes", False: "no"}
    )
    return table(frame, caption="The constants as c → 0.", formats={"Found": ".2f"})


@dataclass(frozen=True)
class TrainedBounds:
    dataset: str
    #: For each model, one for each seed.
    by_model: dict[str, list[Bound]]

    @property
    def all(self) -> list[Bound]:
        return [bound for bounds in self.by_model.values() for bound in bounds]


def trained_bounds(bench: Workbench) -> TrainedBounds:
    def bound(settings: dict[str, object]) -> Bound:
        objective = bench.train(SCHEDULE | settings)
        data = objective.task.data
        train, test = (list(in_order(split, DEVICE)) for split in (data.train, data.test))
        return evaluate_bound(objective.model, train, test)

    return TrainedBounds(
        bench.name,
        {
            name: [bound(model | {"seed": seed}) for seed in bench.seeds]
            for name, model in MODELS.items()
        },
    )


def bounds_report(trained: TrainedBounds) -> Html:
    first = trained.all[0]
    rows = [
        {
            "Model": name,
            "Weights": bounds[0].weights,
            "Test loss": sum(bound.test_loss for bound in bounds) / len(bounds),
            "Least bound": sum(float(bound.total.min()) for bound in bounds) / len(bounds),
        }
        for name, bounds in trained.by_model.items()
    ]
    shown = list(trained.by_model)[1::2]
    useful = sum(bool(bound.total.min() < bound.guessing) for bound in trained.all)
    return (
        figure(
            *(_bound_panel(name, trained.by_model[name][0]) for name in shown),
            caption=f"The bound and its terms on {trained.dataset}, for the first seed.",
            alt=[f"The bound and its terms against the radius. {name}." for name in shown],
        )
        + table(
            pd.DataFrame(rows),
            caption=f"Means over seeds, for {first.samples:,} training samples.",
            formats={"Weights": ",", "Test loss": ".1f", "Least bound": ".1f"},
        )
        + paragraph(
            f"Guessing has a loss of {first.guessing:.1f}. The bound is below that for {useful} of "
            f"the {len(trained.all)} trained models."
        )
    )


def approximation_figure(sharpness: Check, series: Check) -> Html:
    """From the checks of Eq. 145 and Lemma 3."""
    left = panel("‖g‖", "|sn − ŝn|")
    left.plot(approximation.GRADIENT_NORMS, sharpness.observed, color=colours(1)[0], label="Error")
    left.plot(approximation.GRADIENT_NORMS, sharpness.bound, "--", color="black", label="Eq. 146")
    left.set(yscale="log", title="Theorem 9")
    right, hessians = panel("J", "Error of U₁′"), approximation.HESSIANS
    for h, colour, marker in zip((0.5, 2.5, 8.0), colours(3), "os^", strict=True):
        row, steps = hessians.index(h), approximation.SERIES_STEPS
        right.plot(steps, series.observed[row], color=colour, marker=marker, label=f"h = {h:g}")
        right.plot(steps, series.bound[row], "--", color=colour)
    right.set(yscale="log", title="Lemma 3")
    for axes in (left, right):
        axes.legend(fontsize="small")
    return figure(
        left,
        right,
        caption="Errors are solid, and their printed bounds are dashed.",
        alt=[
            "The sharpness measure's error and its bound, against the gradient's norm.",
            "The series' error and its bound against J, for three Hessians.",
        ],
    )


def convergence_figure(weights: Sequence[Check], curvature: Check) -> Html:
    first, second = colours(2)
    left, (printed, mended) = panel("T", "Least squared gradient"), weights
    steps = torch.arange(len(printed.observed)) + 2
    left.plot(steps, printed.observed, color=first, label="Observed")
    left.plot(steps, printed.bound, "--", color="black", label="Eq. 180")
    left.plot(steps, mended.bound, ":", color=second, label="Over √T")
    left.set(xscale="log", yscale="log", ylim=(1e-4, 30), title="Theorem 11")
    right, steps = panel("T", "Mean squared gradient"), torch.arange(curvature.bound.shape[1]) + 1
    right.plot(steps, curvature.observed[0], color=first, label="Observed")
    right.plot(steps, curvature.bound[0], "--", color="black", label="Eq. 198")
    right.set(xscale="log", yscale="log", title="Theorem 12")
    for axes in (left, right):
        axes.legend(fontsize="small", loc="lower left")
    return figure(
        left,
        right,
        caption="Gradients and their bounds after T steps. Theorem 12 is at its least step size.",
        alt=[
            "The weights' least squared gradient and two bounds, against the number of steps.",
            "The curvature's mean squared gradient and its bound, against the number of steps.",
        ],
    ) + paragraph(
        f"As T grows, Eq. 180 tends to {convergence.WEIGHT_FLOOR:.2g} on this problem, and Eq. 198 "
        f"to {convergence.CURVATURE_FLOOR:.2g}."
    )


def _mains(checks: Iterable[Check]) -> list[Check]:
    return [check for check in checks if check.role == "main"]


def _failing(checks: Iterable[Check], theorem: int) -> str | None:
    others = (check for check in checks if (check.theorem, check.role) == (theorem, "printed"))
    return ", ".join(check.name for check in others if check.violations.any()) or None


def _repairs(checks: Iterable[Check], theorem: int) -> str | None:
    own = (check for check in checks if (check.theorem, check.role) == (theorem, "repair of main"))
    return ", or ".join(check.name for check in own if not check.violations.any()) or None


def _slopes_panel(check: Check) -> Axes:
    axes = panel(f"Constant, {check.name}", "Observed slope", size=(SQUARE[0], 2.3))
    shown = torch.arange(len(check.bound)) % max(len(check.bound) // _SHOWN_CASES, 1) == 0
    shown[check.ratios.argmax()] = True
    shown &= check.bound.isfinite()
    (blue, orange), under, over = colours(2), shown & ~check.violations, shown & check.violations
    axes.scatter(check.bound[under], check.observed[under], 3, color=blue, linewidths=0, alpha=0.5)
    axes.scatter(check.bound[over], check.observed[over], 14, color=orange, marker="x")
    axes.set(xscale="log", yscale="log", title=f"Theorem {check.theorem}")
    axes.autoscale_view()
    axes.autoscale(False)
    axes.plot([1e-30, 1e30], [1e-30, 1e30], color="black", linewidth=0.8)
    axes.minorticks_off()
    return axes


def _bound_panel(name: str, bound: Bound) -> Axes:
    axes, palette = panel("ρ", "Loss"), colours(3)
    axes.plot(bound.radii, bound.total, color="black", marker="o", label="Bound")
    axes.plot(bound.radii, bound.complexity, "--", color=palette[0], label="Eq. 71")
    axes.plot(bound.radii, bound.sharpness, "-.", color=palette[1], label="Sharpness")
    axes.axhline(bound.guessing, color="grey", linestyle=":", label="Guessing")
    axes.axhline(bound.test_loss, color=palette[2], label="Test loss")
    axes.set(xscale="log", yscale="log", title=name)
    axes.legend(fontsize="x-small", loc="lower right")
    return axes
