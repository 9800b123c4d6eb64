"""Our figures in the layout of the paper's tables, and under its names, with its own beneath."""

import json
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace

import pandas as pd

from hnnbook.evidence import comparison
from hnnbook.evidence.measures import ACCURACY, Measure
from hnnbook.evidence.results import Results
from hnnbook.evidence.roles import Role, cast
from hnnbook.report.markup import Cell, Html, table
from hnnbook.studies.arms import data_name
from hnnlib.backbones.registry import frozen_name

#: A cell's group of rows, its row, and its column. A pair of headings is a column under another.
Place = tuple[str, str, Hashable]

_PAPERS_METHODS = ("sgd", "paper")
_KEY_TO_ADDED = "“SAM” is a control, and “hnnlib” our learner, which our figures call “Learned c”."
_HEADS = {"euclidean": "ENNs", "hnn": "HNNs", "clipped": "C-HNNs"}
_METHODS = {"sgd": "", "sam": "SAM", "paper": "Ours", "learned": "hnnlib"}
_BACKBONES = {
    "resnet18": "ResNet18",
    "imagenet_resnet18": "ResNet18",
    "wrn28_2": "WideResNet28-2",
    "pyramidnet110": "PyramidNet110",
}


def method_name(role: Role, baseline: str = "") -> str:
    """As the paper joins the parts: one way on a baseline, and another way without.

    >>> method_name(("clipped", "paper")), method_name(("hnn", "paper"), "DRW")
    ('Ours+C-HNNs', 'DRW+HNNs+Ours')
    """
    head, method = _HEADS[role[0]], _METHODS.get(role[1], role[1])
    if baseline:
        parts = [baseline, head * (role[0] != "euclidean"), method]
    else:
        parts = [head, method] if role[1] == "sam" else [method, head]
    return "+".join(filter(None, parts))


def dataset_name(rows: pd.DataFrame, suffix: str = "") -> str:
    """Of a task's rows. The paper's tables drop CIFAR's hyphen, and add `suffix` to it."""
    dataset = rows.dataset.iloc[0]
    return dataset.upper() + suffix if dataset in ("cifar10", "cifar100") else data_name(dataset)


def backbone_name(backbone: str) -> str:
    frozen = frozen_name(backbone)
    return f"frozen {frozen}" if frozen else _BACKBONES.get(backbone, backbone)


@dataclass(frozen=True)
class Ours:
    """Our cells, apart from those that the paper has no row or column for."""

    results: Results
    as_published: dict[Place, Cell] = field(default_factory=dict)
    added: dict[Place, Cell] = field(default_factory=dict)

    @classmethod
    def by_role(
        cls,
        results: Results,
        place: Callable[[pd.DataFrame, Role], Place | None],
        measure: Measure = ACCURACY,
    ) -> "Ours":
        """Each role of each task, where `place` puts its rows, if anywhere."""
        ours = cls(results)
        for task in results.tasks:
            for role, rows in cast(results, task):
                if (at := place(rows, role)) is not None:
                    cells = ours.as_published if role[1] in _PAPERS_METHODS else ours.added
                    cells[at] = comparison.role_cell(results, role, rows, measure)
        return ours


def beside(
    ours: Ours, theirs: Mapping[Place, str], *, title: str, corner: str, published_on: str
) -> Html:
    """One table of both, and a second of the arms that we add.

    Args:
        corner: The heading of the rows' names.
        published_on: The scale of the paper's figures.
    """
    both = {at: Cell(published=text) for at, text in theirs.items()}
    both |= {at: replace(c, published=theirs.get(at, "")) for at, c in ours.as_published.items()}
    scale, results = ours.results.scale, ours.results
    caption = [title, f"Shaded italics are Fan et al.'s: {published_on}"]
    if ours.as_published:
        caption += ["Upright figures are measured here, with 95% intervals.", scale]
        caption += [_key_to_ours(results), _key_to_c(ours.as_published)]
        caption += [comparison.unlike_fits(results)]
    shown = _laid_out(both, corner, *caption)
    if ours.added:
        caption = [
            "The arms that this table of the paper lacks.",
            scale,
            _KEY_TO_ADDED,
            _key_to_c(ours.added),
        ]
        shown += _laid_out(ours.added, corner, *caption)
    return shown + results.provenance() if results.tasks else shown


def _key_to_ours(results: Results) -> str:
    options = results.frame.learner_options[results.frame.method == "paper"]
    descents = dict.fromkeys(json.loads(each).get("descent", False) for each in options)
    rules = " or ".join("Eq. 132's steps on c" if d else "Adam's steps on log c" for d in descents)
    return rules and f"“Ours” is the paper's method with {rules}. Our figures call it “As printed”."


def _key_to_c(cells: Mapping[Place, Cell]) -> str:
    return comparison.KEY_TO_C * any(cell.note for cell in cells.values())


def _laid_out(cells: Mapping[Place, Cell], corner: str, *caption: str) -> Html:
    """Rows and columns come in their order of appearance, and a group's rows together."""
    groups = list(dict.fromkeys(group for group, *_ in cells))
    rows = sorted(dict.fromkeys(at[:2] for at in cells), key=lambda row: groups.index(row[0]))
    columns = list(dict.fromkeys(column for *_, column in cells))
    frame = pd.DataFrame(
        [[cells.get((*row, column)) for column in columns] for row in rows],
        pd.Index([name for _, name in rows], name=corner),
        pd.Index(columns),
    )
    return table(frame, caption=" ".join(filter(None, caption)), roomy_columns=5)
