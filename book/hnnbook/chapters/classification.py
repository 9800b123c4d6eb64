"""Table 3, Figures 8 to 10, and δ-hyperbolicity."""

from statistics import fmean

import pandas as pd

from hnnbook import published
from hnnbook.evidence import comparison, landscapes
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.comparison import findings, flat, same_head
from hnnbook.evidence.measures import TEST_LOSS, Measure, diagnostic, log_ratio
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.verdicts import Claim, judge
from hnnbook.report.markup import Html, table
from hnnbook.studies import classification_study as study
from hnnbook.studies.controls import HEADS, LEARNERS


def _delta(label: str, name: str) -> Measure:
    return Measure(label, lambda run: diagnostic(run, name)["mean"], None)


_DELTA = _delta("The features", "hyperbolicity")
_CONTROLS = list(
    map(_delta, ("Gaussian points", "Columns shuffled", "Random directions"), study.DELTA_CONTROLS)
)
_MEAN_LOSS = Measure("Mean validation loss", lambda run: fmean(run.curves["val_nll"]), None)
_FIRST_SHARPNESS = Measure("First epoch", lambda run: run.curves["sharpness"][0], None)
_LAST_SHARPNESS = Measure("Last epoch", lambda run: run.curves["sharpness"][-1], None)


def load(chapter: Chapter) -> Parts:
    return chapter.parts(arms=study.TABLE_3, delta=study.DELTA)


def claims(parts: Parts) -> list[Claim]:
    trained, delta = parts["arms"].nearest_the_paper(), parts["delta"].replicated()
    results, imagenet = trained.replicated(), trained.where(dataset="imagenet")

    def beats(name: str, ours: str, other: str, head: str) -> Claim:
        gains = published.gains(3, [(ours, other)], ["dataset", "backbone"], "method")
        found = findings(results, flat if other == "ENNs" else same_head, heads=[head])
        on_cifar = published.span(gains.drop("ImageNet"))
        return results.claim(f"The method beats {name}", "Table 3", on_cifar, *found)

    on_imagenet = published.gains(3, [("Ours+C-HNNs", "C-HNNs")], ["dataset", "backbone"], "method")
    return [
        beats("a plain HNN", "Ours+HNNs", "HNNs", "hnn"),
        beats("a clipped HNN", "Ours+C-HNNs", "C-HNNs", "clipped"),
        beats("a Euclidean network, on a clipped head", "Ours+C-HNNs", "ENNs", "clipped"),
        *comparison.control_claims(results, "Table 3", "In classification"),
        imagenet.claim(
            "It beats a clipped HNN on ImageNet",
            "Table 3",
            published.span(on_imagenet["ImageNet"]),
            *findings(imagenet, same_head, heads=["clipped"]),
            of="" if imagenet.tasks else "Needs ImageNet.",
        ),
        results.claim(
            "Learning c makes sharpness fall in training",
            "Figure 8",
            published.DIRECTION_ONLY,
            *(judge(_falls_further(results, method), None) for method in LEARNERS),
            of="The last epoch's sharpness over the first's, over the same for SAM at a fixed c.",
        ),
        *(
            results.claim(
                f"{statement} than the same head with SGD",
                "Figures 9 and 10",
                published.DIRECTION_ONLY,
                *findings(results, same_head, measure),
                of=measure.compared,
            )
            for statement, measure in [
                ("It converges faster", _MEAN_LOSS),
                ("It ends at a lower test loss", TEST_LOSS),
            ]
        ),
        delta.claim(
            "The data's small δ shows a hierarchy",
            "Section 7.1",
            f"δ is {published.span(published.DELTA.values(), '', '.2f')}",
            judge(_below_controls(delta), None),
            of="δ over the least of three clouds that have no hierarchy.",
        ),
    ]


def _falls_further(results: Results, method: str) -> pd.DataFrame:
    return comparison.difference(*(_falls_in_sharpness(results, each) for each in (method, "sam")))


def _falls_in_sharpness(results: Results, method: str) -> pd.DataFrame:
    cast = ((task, head) for task in results.tasks for head in HEADS)
    rows = {key: comparison.playing(results, key[0], (key[1], method)) for key in cast}
    return pd.DataFrame(
        {
            key: _log_ratio(results, each, _FIRST_SHARPNESS, _LAST_SHARPNESS)
            for key, each in rows.items()
        }
    )


def _below_controls(results: Results) -> pd.DataFrame:
    def least(rows: pd.DataFrame) -> pd.Series:
        ratios = [_log_ratio(results, rows, control, _DELTA) for control in _CONTROLS]
        return pd.concat(ratios, axis="columns").min(axis="columns", skipna=False)

    return pd.DataFrame({task: least(results.rows(task)) for task in results.tasks})


def _log_ratio(results: Results, rows: pd.DataFrame, over: Measure, under: Measure) -> pd.Series:
    return log_ratio(over.by_seed(results, rows), under.by_seed(results, rows))


def published_table() -> Html:
    caption = "Test accuracy (%), with the standard deviation of five runs."
    return published.show(3, ["dataset", "backbone"], ["method"], caption)


def sharpness_in_training(results: Results) -> Html:
    curve = landscapes.by_epoch("sharpness", "Sharpness", "log")
    return landscapes.curves(results, curve, caption="Sharpness at ρ = 0.05 after each epoch.")


def losses(results: Results) -> Html:
    curve = landscapes.by_epoch("val_nll", "Validation loss")
    shown = landscapes.curves(results, curve, caption="Validation loss after each epoch.")
    return shown + comparison.arms_table(results, TEST_LOSS)


@needs_runs
def hyperbolicity(results: Results) -> Html:
    cells = {
        measure.label: {
            task: comparison.mean_text(measure.by_seed(results, results.rows(task)), ".3f")
            for task in results.tasks
        }
        for measure in (_DELTA, *_CONTROLS)
    }
    caption = f"Relative δ. Seeds draw different points. {results.scale}"
    printed = pd.DataFrame({"Relative δ": published.DELTA}).rename_axis("Data")
    return table(pd.DataFrame(cells).rename_axis("Task"), caption=caption) + published.set_apart(
        printed, "Section 7.1."
    )
