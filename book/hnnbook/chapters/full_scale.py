"""The column of Table 4 that is trained at the paper's own scale, as far as it is recorded."""

from pathlib import Path

import pandas as pd

from hnnbook import published
from hnnbook.evidence import comparison
from hnnbook.evidence.contrasts import between
from hnnbook.evidence.measures import ACCURACY, TRAIN_ACCURACY
from hnnbook.evidence.results import Results
from hnnbook.evidence.verdicts import Claim
from hnnbook.report.markup import Html, table
from hnnbook.studies import full_scale_study as study
from hnnbook.studies.arms import seeded
from hnnlib.experiments.planning.plan import Sources

#: Rangwani et al.'s (2022) figure for DRW with SAM, which Fan et al. do not quote.
EUCLIDEAN_SAM = 44.6
_RULES = {study.PRINTED: "the printed method", study.LEARNED: "hnnlib's learner"}


def load(results_dir: Path | None = None) -> Results:
    """It trains nothing."""
    sources = Sources()
    pairs = (
        (arm, study.record_of(run, results_dir, sources))
        for arm in study.arms()
        for run in seeded([arm])
    )
    return Results.of([(arm, run) for arm, run in pairs if run is not None])


def _published() -> dict[str, float]:
    rows = published.rows(4, dataset="CIFAR100-LT", imbalance_ratio=100, baseline="DRW")
    value = rows.set_index("variant").value
    return {
        study.EUCLIDEAN[0]: value["Euclidean"],
        study.EUCLIDEAN[1]: EUCLIDEAN_SAM,
        study.BASELINE: value["C-HNNs"],
        study.PRINTED: value["C-HNNs+Ours"],
    }


def claims(results: Results) -> list[Claim]:
    figures = _published()
    gain = published.span([figures[study.PRINTED] - figures[study.BASELINE]])

    def control(name: str) -> Claim:
        found = between(results, study.LEARNED, name)
        return comparison.control(results, f"hnnlib's learner beats {name} there", "Table 4", found)

    return [
        *(
            results.claim(
                f"On ResNet-32 under DRW, {rule} beats a clipped HNN",
                "Table 4",
                gain,
                between(results, name, study.BASELINE),
            )
            for name, rule in _RULES.items()
        ),
        *map(control, (study.FIXED, study.FLAT)),
    ]


def column(results: Results) -> Html:
    figures, lines = _published(), []
    for arm in study.arms():
        rows = results.rows(arm.task.name, arm.name)
        line = {"Arm": arm.name, "Published": figures.get(arm.name), "Seeds": len(rows)}
        for measure in (ACCURACY, TRAIN_ACCURACY):
            values = measure.by_seed(results, rows) if len(rows) else None
            line[measure.label] = "not run" if values is None else comparison.mean_text(values, "")
        lines.append(line)
    caption = (
        "The published test accuracies are Fan et al.'s, but for Rangwani et al.'s with SAM. "
        f"{results.scale}"
    )
    shown = table(pd.DataFrame(lines), caption=caption.strip(), formats={"Published": ".2f"})
    return shown + results.provenance() if results.tasks else shown
