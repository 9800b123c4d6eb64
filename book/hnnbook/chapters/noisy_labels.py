"""Table 7 and Figure 6."""

from typing import NamedTuple

from hnnbook import published
from hnnbook.evidence import comparison, contrasts
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.comparison import findings, same_head
from hnnbook.evidence.results import Results, needs_runs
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
    return chapter.parts(arms=study.TABLE_7, baselines=study.BASELINES)


def claims(parts: Parts) -> list[Claim]:
    results, value = parts["arms"], published.rows(7).set_index("method").value
    ours = [row.ours for row in _ROWS]
    others = value.drop([*ours, *(row.hyperbolic for row in _ROWS)])
    return [
        results.claim(
            "Under noisy labels, the method beats its hyperbolic baselines",
            "Table 7",
            published.span(value[row.ours] - value[row.hyperbolic] for row in _ROWS),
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


def published_table() -> Html:
    own = [name for row in _ROWS for name in row]
    layout = (7, ["method"], ["metric"], "Clothing1M.")
    return published.show(*layout, method=own) + folded("All of it", published.show(*layout))


@needs_runs
def baselines(results: Results) -> Html:
    return contrasts.contrasts(results, "CE") + bullets(results.departures)
