"""Table 8 and Figure 7."""

import pandas as pd

from hnnbook import published
from hnnbook.evidence import comparison
from hnnbook.evidence.beside import Ours, Place, beside, dataset_name, method_name
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.paired import findings
from hnnbook.evidence.results import NO_RUNS, Results
from hnnbook.evidence.roles import Role, same_head
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import NOT_TESTED, Claim
from hnnbook.report.markup import Html, folded
from hnnbook.studies import few_shot_study as study
from hnnbook.studies.arms import data_name

_CELLS = ["dataset", "shots"]
_OURS = ["Ours+HNNs", "Ours+C-HNNs"]
_STAND_INS = {"cifar_fs": "mini-ImageNet", "fc100": "tiered-ImageNet"}


def load(chapter: Chapter) -> Parts:
    return STUDY.under(chapter).run()


def claims(parts: Parts) -> list[Claim]:
    results = parts["arms"]
    value = published.rows(8).pivot(index=_CELLS, columns="method", values="value")
    over_clipped = published.over_baseline(8, "C-HNNs")
    over_maml = published.gains(8, [(ours, "MAML") for ours in _OURS], _CELLS, "method")
    over_all = value["Ours+C-HNNs"] - value.drop(columns=_OURS).max(axis="columns")
    return [
        results.claim(
            "In few-shot learning, the method beats its hyperbolic baselines",
            "Table 8",
            f"{published.span(over_clipped)}, over a clipped HNN",
            *findings(results, same_head),
        ),
        comparison.euclidean_claim(results, "Table 8", over_maml),
        *comparison.control_claims(results, "Table 8", "In few-shot learning"),
        comparison.flatter_claim(results, "Figure 7"),
        Claim(
            "It is the state of the art on mini- and tiered-ImageNet",
            "Table 8",
            published.span(over_all),
            "Needs ImageNet, and other authors' methods at full scale.",
            (NOT_TESTED, NOT_TESTED),
        ),
    ]


STUDY = Study(
    {"arms": study.TABLE_8},
    comparison.USUAL,
    "CIFAR-FS and FC100 stand in for mini- and tiered-ImageNet, and a trained projection of frozen "
    "ResNet-18 features for ResNet-12. Those features have seen ImageNet, which holds many of the "
    "test classes, so only the differences between arms compare with published ones.",
    claims,
)


def table_8(results: Results) -> Html:
    """A stand-in shares the column of the paper's data, under both names."""
    ran = set(results.frame.get("dataset", []))
    names = {
        name: f"{papers}, and here {data_name(ours)}"
        for ours, papers in _STAND_INS.items()
        for name in (papers, data_name(ours))
        if ours in ran
    }

    def place(rows: pd.DataFrame, role: Role) -> Place:
        name = method_name(role).replace("ENNs", "MAML")
        return "", name, column(dataset_name(rows), rows.shots.iloc[0])

    def column(data: str, shots: int) -> tuple[str, str]:
        return names.get(data, data), f"{shots}-shot"

    own = published.entries(8, method=["MAML", "C-HNNs", *_OURS])
    others = published.show(8, ["method"], _CELLS, "Test accuracy (%), with standard deviations.")
    return beside(
        Ours.by_role(results, place),
        {("", e["method"], column(e["dataset"], e["shots"])): e["text"] for e in own},
        title="Test accuracy (%), as in Table 8.",
        corner="Method",
        published_on="ResNet-12 from scratch, in 5-way episodes, with the deviation of five runs.",
    ) + folded("The published table, with other authors' methods", others)


def published_table() -> Html:
    return table_8(NO_RUNS)
