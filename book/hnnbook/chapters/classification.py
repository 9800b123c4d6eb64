"""Table 3, Figures 8 to 10, and δ-hyperbolicity."""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

import pandas as pd

from hnnbook import published
from hnnbook.evidence import comparison, landscapes
from hnnbook.evidence.beside import Ours, Place, backbone_name, beside, dataset_name, method_name
from hnnbook.evidence.cells import case
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.measures import TEST_LOSS, Measure, diagnostic, log_ratio
from hnnbook.evidence.paired import difference, findings, findings_at_one_rate, with_own_control
from hnnbook.evidence.results import NO_RUNS, Results, needs_runs
from hnnbook.evidence.roles import Role, flat, flat_control, playing, same_head
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim, judge
from hnnbook.report.markup import Html, table
from hnnbook.studies import classification_study as study
from hnnbook.studies.arms import data_name
from hnnbook.studies.controls import HEADS, LEARNERS
from hnnlib.experiments.store.records import Run


def _test_losses(run: Run) -> list[float]:
    return [math.nan if loss is None else loss for loss in diagnostic(run, "test_loss")["loss"]]


def _delta(label: str, name: str) -> Measure:
    return Measure(label, lambda run: diagnostic(run, name)["mean"], None, ".3f")


_DELTA = _delta("The features", "hyperbolicity")
_CONTROLS = list(
    map(_delta, ("Gaussian points", "Columns shuffled", "Random directions"), study.DELTA_CONTROLS)
)
_MEAN_LOSS = Measure("Mean test loss over the epochs", lambda run: fmean(_test_losses(run)), None)
_TEST_CURVE = landscapes.Curve(
    "Epoch", "Test loss", lambda run: landscapes.counted(_test_losses(run))
)
_FIRST_SHARPNESS = Measure("First epoch", lambda run: run.curves["sharpness"][0], None)
_LAST_SHARPNESS = Measure("Last epoch", lambda run: run.curves["sharpness"][-1], None)


def load(chapter: Chapter) -> Parts:
    return STUDY.under(chapter).run()


def claims(parts: Parts) -> list[Claim]:
    trained, delta = parts["arms"].nearest_the_paper(), parts["delta"].replicated()
    results, imagenet = trained.replicated(), trained.where(dataset="imagenet")
    one_rate = parts.get("one rate", NO_RUNS)

    def beats(name: str, ours: str, other: str, head: str) -> Claim:
        gains = published.gains(3, [(ours, other)], ["dataset", "backbone"], "method")
        found = findings(results, flat if other == "ENNs" else same_head, heads=[head])
        on_cifar = published.span(gains.drop("ImageNet"))
        return results.claim(f"The method beats {name}", "Table 3", on_cifar, *found)

    return [
        beats("a plain HNN", "Ours+HNNs", "HNNs", "hnn"),
        beats("a clipped HNN", "Ours+C-HNNs", "C-HNNs", "clipped"),
        beats("a Euclidean network, on a clipped head", "Ours+C-HNNs", "ENNs", "clipped"),
        *comparison.control_claims(results, "Table 3", "In classification"),
        imagenet.claim(
            "It beats a clipped HNN on ImageNet",
            "Table 3",
            published.span(published.over_baseline(3, "C-HNNs")["ImageNet"]),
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
        comparison.control(
            one_rate,
            "It falls further than when c never moves, at the same rate",
            "Figure 8",
            *(judge(_falls_further(with_own_control(one_rate, m), m), None) for m in LEARNERS),
            of="The same ratio.",
        ),
        *_convergence_claims(parts.get("watched", NO_RUNS), one_rate),
        delta.claim(
            "The data's small δ shows a hierarchy",
            "Section 7.1",
            f"δ is {published.span(published.DELTA.values(), '', '.2f')}",
            judge(_below_controls(delta), None),
            of="δ over the least of three clouds that have no hierarchy.",
        ),
    ]


def _convergence_claims(results: Results, one_rate: Results) -> Iterator[Claim]:
    source = "Figures 9 and 10"
    for start, measure in [
        ("It converges faster than", _MEAN_LOSS),
        ("It ends at a lower test loss than", TEST_LOSS),
    ]:
        over_sgd, of = findings(results, same_head, measure), measure.compared
        statement = f"{start} the same head with SGD"
        yield results.claim(statement, source, published.DIRECTION_ONLY, *over_sgd, of=of)
        over_flat = findings(results, flat_control, measure)
        yield comparison.control(results, f"{start} SAM at c = 0", source, *over_flat, of=of)
        alike = findings_at_one_rate(one_rate, measure)
        statement = f"{start} never moving c, at the same rate"
        yield comparison.control(one_rate, statement, source, *alike, of=of)


STUDY = Study(
    {
        "arms": study.TABLE_3,
        "watched": study.FIGURES_9_AND_10,
        "one rate": study.LOSSES_AT_ONE_RATE,
        "delta": study.DELTA,
    },
    comparison.USUAL,
    "Two models stand in for the paper's networks. One is convnet_tiny, from scratch on a tenth of "
    "CIFAR, with no augmentation so that a short schedule can fit the training set. The verdicts "
    "rest on it. The other is a head on frozen ResNet-18 features, which have seen ImageNet.",
    claims,
)


def _falls_further(results: Results, method: str) -> pd.DataFrame:
    return difference(*(_falls_in_sharpness(results, each) for each in (method, "sam")))


def _falls_in_sharpness(results: Results, method: str) -> pd.DataFrame:
    cast = ((task, head) for task in results.tasks for head in HEADS)
    rows = {key: playing(results, key[0], (key[1], method)) for key in cast}
    return pd.DataFrame(
        {
            case(*key, each): _log_ratio(results, each, _FIRST_SHARPNESS, _LAST_SHARPNESS)
            for key, each in rows.items()
            if not each.empty
        }
    )


def _below_controls(results: Results) -> pd.DataFrame:
    def least(rows: pd.DataFrame) -> pd.Series:
        ratios = [_log_ratio(results, rows, control, _DELTA) for control in _CONTROLS]
        return pd.concat(ratios, axis="columns").min(axis="columns", skipna=False)

    by_task = {task: results.rows(task) for task in results.tasks}
    return pd.DataFrame({case(task, "", rows): least(rows) for task, rows in by_task.items()})


def _log_ratio(results: Results, rows: pd.DataFrame, over: Measure, under: Measure) -> pd.Series:
    return log_ratio(over.by_seed(results, rows), under.by_seed(results, rows))


def table_3(results: Results) -> Html:
    def place(rows: pd.DataFrame, role: Role) -> Place:
        # On a table, the default backbone depends on the head. A task has one row all the same.
        data, backbone = dataset_name(rows), results.rows(rows.task.iloc[0]).backbone.iloc[-1]
        return data, f"{data}, {backbone_name(backbone)}", method_name(role)

    return beside(
        Ours.by_role(results, place),
        {
            (e["dataset"], f"{e['dataset']}, {e['backbone']}", e["method"]): e["text"]
            for e in published.entries(3)
        },
        title="Test accuracy (%), as in Table 3.",
        corner="Data, backbone",
        published_on="whole data sets, and on CIFAR 200 epochs, with the deviation of five runs.",
    )


def published_table() -> Html:
    return table_3(NO_RUNS)


def sharpness_in_training(results: Results) -> Html:
    curve = landscapes.by_epoch("sharpness", "Sharpness", "log")
    return landscapes.curves(results, curve, caption="Sharpness at ρ = 0.05 after each epoch.")


def losses(results: Results) -> Html:
    """On the test set if the runs watched it, and otherwise on validation data."""
    curve = landscapes.by_epoch("val_nll", "Validation loss")
    if all("test_loss" in run.diagnostics for run in results.completed(results.frame)):
        curve = _TEST_CURVE
    shown = landscapes.curves(results, curve, caption=f"{curve.ylabel} after each epoch.")
    return shown + comparison.arms_table(results, TEST_LOSS)


@needs_runs
def hyperbolicity(results: Results) -> Html:
    lines = []
    for task in results.tasks:
        rows = results.rows(task)
        quoted = published.DELTA.get(data_name(rows.dataset.iloc[0]), "")
        cells = {m.label: m.cell(results, rows) for m in (_DELTA, *_CONTROLS)}
        cells[_DELTA.label] = replace(cells[_DELTA.label], published=str(quoted))
        lines.append({"Task": task} | cells)
    caption = (
        f"Relative δ. Seeds draw different points. {results.scale} Shaded italics are from Fan et "
        "al.'s Section 7.1, which does not name its features."
    )
    return table(pd.DataFrame(lines), caption=caption)
