"""Table 7 and Figure 6."""

from hnnlib.experiments.studies import noisy_labels as study
from hnnlib.report import published
from hnnlib.report.chapters import comparison, contrasts
from hnnlib.report.chapters.chapter import Chapter, Parts
from hnnlib.report.chapters.comparison import findings, same_head
from hnnlib.report.chapters.results import Results, needs_runs
from hnnlib.report.markup import Html, bullets, folded
from hnnlib.report.verdicts import NOT_TESTED, Claim

_BASELINES = ("EMLC", "GENKL")


def load(chapter: Chapter) -> Parts:
    (every_image,) = chapter.tasks([study.EVERY_IMAGE])
    return chapter.parts(
        arms=study.arms(chapter.tasks(study.TASKS, study.as_published)),
        baselines=[] if chapter.profile == "paper" else study.against_cross_entropy(every_image),
    )


def claims(parts: Parts) -> list[Claim]:
    results, value = parts["arms"], published.rows(7).set_index("method").value
    heads = [f"{baseline}+{head}" for baseline in _BASELINES for head in ("HNNs", "C-HNNs")]
    ours = value.index.str.endswith("+Ours")
    others = value[~value.index.str.contains("HNNs")]
    return [
        Claim(
            "Under noisy labels, the method beats its hyperbolic baselines",
            "Table 7",
            published.span(value[f"{head}+Ours"] - value[head] for head in heads),
            results.scale,
            findings(results, same_head),
        ),
        comparison.euclidean_claim(
            results,
            "Table 7",
            (value[f"{head}+Ours"] - value[head.split("+")[0]] for head in heads),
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
    own = [name for name in published.rows(7).method if name.startswith(_BASELINES)]
    layout = (7, ["method"], ["metric"], "Clothing1M.")
    return published.show(*layout, method=own) + folded("All of it", published.show(*layout))


@needs_runs
def baselines(results: Results) -> Html:
    return contrasts.contrasts(results, "CE") + bullets(results.departures)
