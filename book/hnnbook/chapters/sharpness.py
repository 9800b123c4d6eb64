"""Figures 2 and 3."""

import numpy as np
import pandas as pd

from hnnbook import published
from hnnbook.evidence import comparison, landscapes
from hnnbook.evidence.beside import Ours, Place, backbone_name, beside, dataset_name, method_name
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.measures import SHARPNESS, TOP_EIGENVALUE, diagnostic
from hnnbook.evidence.paired import findings, findings_at_one_rate
from hnnbook.evidence.results import NO_RUNS, Results, needs_runs
from hnnbook.evidence.roles import Role, best_fixed_c, same_head
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim
from hnnbook.report.markup import Cell, Html, table
from hnnbook.studies import classification_study as study


def load(chapter: Chapter) -> Parts:
    return STUDY.under(chapter).run()


def claims(parts: Parts) -> list[Claim]:
    drawn, swept = (parts[name].nearest_the_paper() for name in ("drawn", "arms"))
    one_rate = parts.get("one rate", NO_RUNS)
    source, quoted, found = "Figures 2 and 3", published.SHARPNESS, []
    for wording, measure in [
        ("finds flatter minima", SHARPNESS),
        ("has a lower Hessian spectrum", TOP_EIGENVALUE),
    ]:
        start, of = f"The method {wording} than", measure.compared
        for method, reference in [("sgd", same_head), ("sam", best_fixed_c)]:
            ratio = f"{quoted['ours'] / quoted[method]:.2f} times"
            found.append(
                drawn.claim(
                    f"{start} {method.upper()} at c = {study.FIGURE_2_C}",
                    source,
                    ratio if measure is SHARPNESS else published.DIRECTION_ONLY,
                    *findings(drawn, reference, measure, ["clipped"]),
                    of=of,
                )
            )
        best = findings(swept, best_fixed_c, measure, ["clipped"])
        statement = f"{start} SAM at the best fixed c"
        found.append(comparison.control(swept, statement, source, *best, of=of))
        alike = findings_at_one_rate(one_rate, measure)
        statement = f"{start} never moving c, at the same rate"
        found.append(comparison.control(one_rate, statement, source, *alike, of=of))
    return found


STUDY = Study(
    {
        "drawn": study.FIGURES_2_AND_3,
        "arms": study.SPECTRA,
        "power": study.POWER_ITERATION,
        "one rate": study.SPECTRA_AT_ONE_RATE,
    },
    "The sharpness and the top eigenvalue of each learner, as ratios to those of the same head "
    "with SGD and with SAM, at the paper's c. Then against our controls: SAM at the best "
    "fixed c, and never moving c at the learner's own rate.",
    "A tiny ConvNet from scratch stands in for ResNet-18 (Figure 2), and a larger one for "
    "WideResNet-28-2 (Figure 3).",
    claims,
)


@needs_runs
def along_the_gradient(results: Results) -> Html:
    return landscapes.sharpness_curves(results) + _quoted(results)


def _quoted(results: Results) -> Html:
    def place(rows: pd.DataFrame, role: Role) -> Place:
        backbone = results.rows(rows.task.iloc[0]).backbone.iloc[-1]
        return (data := dataset_name(rows)), f"{data}, {backbone_name(backbone)}", method_name(role)

    names = {"sgd": "C-HNNs", "sam": "C-HNNs+SAM", "ours": "Ours+C-HNNs"}
    ours = Ours.by_role(results, place, SHARPNESS)
    for at in [at for at in ours.added if at[2] == names["sam"]]:  # the paper has this control
        ours.as_published[at] = ours.added.pop(at)
    return beside(
        ours,
        {
            ("CIFAR100", "CIFAR100, ResNet18", names[k]): str(v)
            for k, v in published.SHARPNESS.items()
        },
        title=f"{SHARPNESS.label}, as the paper's text quotes it for Figure 2.",
        corner="Data, backbone",
        published_on="all of CIFAR-100, from scratch.",
    )


@needs_runs
def at_other_curvatures(results: Results) -> Html:
    return sum((comparison.arms_table(results, m) for m in (SHARPNESS, TOP_EIGENVALUE)), Html())


def published_table() -> Html:
    return _quoted(NO_RUNS)


@needs_runs
def power_iteration(results: Results) -> Html:
    """The two ways of finding eigenvalues, rank by rank."""
    lines = []
    for run in results.completed(results.frame):
        if any("error" in result for result in run.diagnostics.values()):
            continue
        lanczos, power = (
            np.sort(diagnostic(run, name)["eigenvalues"])[::-1]
            for name in ("spectrum", "spectrum_power")
        )
        ranks = min(len(lanczos), len(power))
        differences = 100 * abs(power[:ranks] - lanczos[:ranks]) / lanczos[0]
        lines.append(
            {
                "Seed": Cell(str(run.settings["seed"]), run.id),
                "Top, by Lanczos": lanczos[0],
                "Top, by power iteration": power[0],
                "Largest difference (% of the top)": differences.max(),
            }
        )
    frame = pd.DataFrame(lines)
    caption = f"The clipped head with SGD. {results.scale}"
    return table(frame, caption=caption, formats=dict.fromkeys(frame.columns[1:], ".3g"))
