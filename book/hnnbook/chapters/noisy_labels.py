"""Table 7 and Figure 6."""

from typing import NamedTuple

import pandas as pd

from hnnbook import published
from hnnbook.evidence import comparison, contrasts
from hnnbook.evidence.beside import Ours, Place, beside, method_name
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.paired import findings
from hnnbook.evidence.results import NO_RUNS, Results, needs_runs
from hnnbook.evidence.roles import Role, same_head
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import NOT_TESTED, Claim
from hnnbook.report.markup import Html, bullets, folded
from hnnbook.studies import noisy_labels_study as study


class _Rows(NamedTuple):
    """The names in Table 7 of one baseline and head."""

    euclidean: str
    hyperbolic: str
    ours: str


_ROWS = [
    _Rows(baseline, f"{baseline}+{head}", f"{baseline}+{head}+Ours")
    for baseline in ("EMLC", "GENKL")
    for head in ("HNNs", "C-HNNs")
]


def load(chapter: Chapter) -> Parts:
    return STUDY.under(chapter).run()


def claims(parts: Parts) -> list[Claim]:
    results, value = parts["arms"], published.rows(7).set_index("method").value
    ours = [row.ours for row in _ROWS]
    others = value.drop([*ours, *(row.hyperbolic for row in _ROWS)])
    return [
        results.claim(
            "Under noisy labels, the method beats its hyperbolic baselines",
            "Table 7",
            published.span(published.over_baseline(7, "HNNs", "C-HNNs")),
            *findings(results, same_head),
        ),
        comparison.euclidean_claim(
            results,
            "Table 7",
            (value[row.ours] - value[row.euclidean] for row in _ROWS),
        ),
        *comparison.control_claims(results, "Table 7", "Under noisy labels"),
        comparison.flatter_claim(results, "Figure 6"),
        Claim(
            "It is the state of the art on Clothing1M",
            "Table 7",
            published.span([value[ours].max() - others.max()]),
            "Needs Clothing1M, and other authors' methods at full scale.",
            (NOT_TESTED, NOT_TESTED),
        ),
    ]


STUDY = Study(
    {"arms": study.TABLE_7, "baselines": study.BASELINES},
    f"{comparison.USUAL} Last, each baseline against cross-entropy.",
    "CIFAR-100N, the human labels collected by Wei et al. (2022), stands in for Clothing1M. A head "
    "on frozen ResNet-18 features, which have seen ImageNet, stands in for fine-tuning ResNet-50.",
    claims,
)


def table_7(results: Results) -> Html:
    def place(rows: pd.DataFrame, role: Role) -> Place:
        baseline = rows.objective.iloc[0].upper()
        return baseline, method_name(role, baseline), results.by_name[rows.task.iloc[0]].data

    own = published.entries(7, method=[name for row in _ROWS for name in row])
    others = published.show(7, ["method"], ["metric"], "Clothing1M.")
    return beside(
        Ours.by_role(results, place),
        {(e["method"].partition("+")[0], e["method"], e["dataset"]): e["text"] for e in own},
        title="Test accuracy (%), as in Table 7.",
        corner="Method",
        published_on="a pretrained ResNet-50, fine-tuned on Clothing1M.",
    ) + folded("The published table, with other authors' methods", others)


def published_table() -> Html:
    return table_7(NO_RUNS)


@needs_runs
def baselines(results: Results) -> Html:
    return contrasts.contrasts(results, "CE") + bullets(results.departures)
