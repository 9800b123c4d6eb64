"""Figures 2 and 3."""

import numpy as np
import pandas as pd

from hnnbook import published
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.comparison import best_fixed_c, findings, same_head
from hnnbook.evidence.measures import SHARPNESS, TOP_EIGENVALUE, diagnostic
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.verdicts import Claim
from hnnbook.report.markup import Html, table
from hnnbook.studies import classification_study as study


def load(chapter: Chapter) -> Parts:
    return chapter.parts(arms=study.SPECTRA, power=study.POWER_ITERATION)


def claims(parts: Parts) -> list[Claim]:
    results, quoted = parts["arms"].nearest_the_paper(), published.SHARPNESS
    return [
        results.claim(
            f"The method {statement} than {name}",
            "Figures 2 and 3",
            f"{quoted['ours'] / quoted[key]:.2f} times"
            if measure is SHARPNESS
            else published.DIRECTION_ONLY,
            *findings(results, reference, measure, ["clipped"]),
            of=measure.compared,
        )
        for statement, measure in [
            ("finds flatter minima", SHARPNESS),
            ("has a lower Hessian spectrum", TOP_EIGENVALUE),
        ]
        for name, key, reference in [
            ("SGD", "sgd", same_head),
            ("SAM at a fixed c", "sam", best_fixed_c),
        ]
    ]


def published_table() -> Html:
    names = {"sgd": "C-HNNs", "sam": "SAM", "ours": "Ours"}
    frame = pd.DataFrame({SHARPNESS.label: published.SHARPNESS}).rename(index=names)
    return published.set_apart(
        frame.rename_axis("Method"), "ResNet-18 on CIFAR-100, from the text."
    )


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
                "Seed": run.settings["seed"],
                "Top, by Lanczos": lanczos[0],
                "Top, by power iteration": power[0],
                "Largest difference (% of the top)": differences.max(),
            }
        )
    frame = pd.DataFrame(lines)
    caption = f"The clipped head with SGD. {results.scale}"
    return table(frame, caption=caption, formats=dict.fromkeys(frame.columns, ".3g"))
