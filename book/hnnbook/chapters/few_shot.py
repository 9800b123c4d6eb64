"""Table 8 and Figure 7."""

from hnnbook import published
from hnnbook.evidence import comparison
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.comparison import findings, same_head
from hnnbook.evidence.verdicts import NOT_TESTED, Claim
from hnnbook.report.markup import Html, folded
from hnnbook.studies import few_shot_study as study

_CELLS = ["dataset", "shots"]
_OURS = ["Ours+HNNs", "Ours+C-HNNs"]


def load(chapter: Chapter) -> Parts:
    return chapter.parts(arms=study.TABLE_8)


def claims(parts: Parts) -> list[Claim]:
    results = parts["arms"]
    value = published.rows(8).pivot(index=_CELLS, columns="method", values="value")
    over_clipped = (value["Ours+C-HNNs"] - value["C-HNNs"]).dropna()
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


def published_table() -> Html:
    layout = (
        8,
        ["method"],
        _CELLS,
        "Test accuracy (%) in 5-way episodes, with standard deviations.",
    )
    own = published.show(*layout, method=["MAML", "C-HNNs", *_OURS])
    return own + folded("All of it", published.show(*layout))
