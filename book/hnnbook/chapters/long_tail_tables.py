"""Tables 4 to 6."""

from typing import Any

import pandas as pd

from hnnbook import published
from hnnbook.evidence import comparison
from hnnbook.evidence.beside import Ours, Place, beside, dataset_name, method_name
from hnnbook.evidence.measures import metric
from hnnbook.evidence.results import NO_RUNS, Results, needs_runs
from hnnbook.evidence.roles import Role, cast
from hnnbook.report.markup import Html
from hnnbook.studies.arms import objective_name

_ON_CIFAR = "ResNet-32 from scratch. A column's number is the imbalance ratio."
#: Table 6's columns, and the results that fill them.
_BY_SIZE = {"All": "accuracy", "Many": "many_accuracy", "Med": "medium_accuracy"}
_BY_SIZE |= {"Few": "few_accuracy"}
#: The rows of Tables 5 and 6 that build on GL-Mixture.
_ON_GLMC = {("euclidean", "sgd"): "GL-Mixture", ("hnn", "paper"): "Ours"}


def _baseline(rows: pd.DataFrame) -> str:
    return objective_name({"objective": rows.objective.iloc[0]})


def _column(rows: pd.DataFrame) -> tuple[str, str]:
    return dataset_name(rows, "-LT"), f"{rows.imbalance.iloc[0]:g}"


def _on_cifar(results: Results) -> Results:
    """Or on a reader's data. ImageNet-LT has Table 6."""
    return results.where(dataset=lambda name: name != "imagenet_lt")


@needs_runs
def tables(results: Results) -> Html:
    """Table 4, with the published figures of the baselines and ratios that ran."""

    def place(rows: pd.DataFrame, role: Role) -> Place:
        return _baseline(rows), method_name(role, _baseline(rows)), _column(rows)

    ours = Ours.by_role(_on_cifar(results), place)
    theirs: dict[Any, str] = {
        (e["baseline"], e["method"], (e["dataset"], str(e["imbalance_ratio"]))): e["text"]
        for e in published.entries(4)
    }
    ran = {(baseline, column) for baseline, _, column in (*ours.as_published, *ours.added)}
    theirs = {at: text for at, text in theirs.items() if (at[0], at[2]) in ran} or theirs
    title = "Test accuracy (%), as in Table 4."
    return beside(ours, theirs, title=title, corner="Method", published_on=_ON_CIFAR)


def table_5(results: Results) -> Html:
    """We fill the rows of the methods that we ran."""
    entries = published.entries(5)
    listed = {e["method"] for e in entries}

    def place(rows: pd.DataFrame, role: Role) -> Place | None:
        name = _baseline(rows) if role == ("euclidean", "sgd") else None
        name = _ON_GLMC.get(role) if _baseline(rows) == "GL-Mixture" else name
        return ("", str(name), _column(rows)) if name in listed else None

    return beside(
        Ours.by_role(_on_cifar(results), place),
        {("", e["method"], (e["dataset"], str(e["imbalance_ratio"]))): e["text"] for e in entries},
        title="Test accuracy (%), as in Table 5.",
        corner="Method",
        published_on=_ON_CIFAR,
    )


def by_class_size(results: Results) -> Html:
    """Table 6, for GL-Mixture on the task with the most classes and the longest tail."""
    results = results.where(objective="glmc")
    task = max(results.tasks, key=lambda name: _size(results, name), default="")
    ours = Ours(results := results.where(task=task))
    for role, rows in cast(results, task) if results.tasks else ():
        name = _ON_GLMC.get(role, method_name(role, "GL-Mixture"))
        cells = ours.as_published if role in _ON_GLMC else ours.added
        if rows.dataset.iloc[0] != "imagenet_lt":
            name += " ({}, ratio {})".format(*_column(rows))
        for heading, result in _BY_SIZE.items():
            if result in rows and rows[result].notna().any():
                cell = comparison.role_cell(results, role, rows, metric(heading, result))
                cells["", name, heading] = cell
    return beside(
        ours,
        {("", e["method"], e["split"]): e["text"] for e in published.entries(6)},
        title="Test accuracy (%) by class size, as in Table 6.",
        corner="Method",
        published_on="ResNeXt-50 on ImageNet-LT.",
    )


def _size(results: Results, task: str) -> tuple[int, float]:
    runs = results.completed(results.rows(task))
    return (len(runs[0].data["classes"]), runs[0].settings["imbalance"]) if runs else (0, 0)


def state_of_the_art() -> Html:
    """The published Tables 5 and 6 alone."""
    return table_5(NO_RUNS) + by_class_size(NO_RUNS)
