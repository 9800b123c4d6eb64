"""Sphinx directives that list the settings and their defaults, from the code."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args, get_origin

from default_cases import STARTS, defaults, usual_values
from docutils import nodes
from generated import GeneratedTable, as_code
from sphinx.application import Sphinx

from hnnbook.benchmark_records import default_scores
from hnnbook.experiments import ITEMS, PAPERS_ITEMS
from hnnlib.backbones.registry import BACKBONES
from hnnlib.datasets.sources import SOURCES
from hnnlib.experiments.diagnostics import DIAGNOSTICS
from hnnlib.experiments.planning import settings
from hnnlib.objectives.registry import OBJECTIVES

Rows = Iterator[Sequence[object]]

FIRST_COLUMNS = ("lr", "epochs", "batch_size", "weight_decay")
REGISTRIES = {
    "dataset": SOURCES,
    "backbone": BACKBONES,
    "objective": OBJECTIVES,
    "diagnostics": DIAGNOSTICS,
}


def literals(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for member in get_args(annotation) for value in literals(member)]


def plain(value: Any) -> str:
    if isinstance(value, dict):
        return keywords(value) or "—"
    return "—" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def keywords(values: dict[str, Any]) -> str:
    """Return the values as Markdown keywords, with `objective_options` spread among them."""
    flat = {name: value for name, value in values.items() if name != "objective_options"}
    flat |= values.get("objective_options", {})
    return ", ".join(f"`{name}={as_code(value)[1:]}" for name, value in flat.items())


def default_text(name: str) -> str:
    """Return Markdown for what a run gets when it leaves this setting out."""
    values = usual_values(name)
    if len(values) > 1:
        numbers = all(type(value) in (int, float) for value in values)
        span = f"{as_code(min(values))} to {as_code(max(values))}, " if numbers else ""
        return f"{span}[by the data](#defaults-by-data)"
    varies = any(name in change for _, changes in defaults().by_choice for change in changes)
    return as_code(values[0]) + (", [with exceptions](#defaults-by-choice)" if varies else "")


class SettingsTable(GeneratedTable):
    """A row for each field of a class in `planning.settings`, which links and searches can find."""

    required_arguments = 1

    def rows(self) -> Rows:
        yield "Setting", "Default", "Meaning"
        kind = getattr(settings, self.arguments[0])
        for name, field in kind.model_fields.items():
            choices = [f"`{value}`" for value in REGISTRIES.get(name, literals(field.annotation))]
            listing = f" Choices: {', '.join(choices)}." if choices else ""
            default = default_text(name) if kind is settings.Settings else as_code(field.default)
            yield f"`{name}`", default, f"{field.description}{listing}"

    def run(self) -> list[nodes.Node]:
        (table,) = super().run()
        for row in table.next_node(nodes.tbody):
            name = row[0].astext()
            row[0][0]["ids"].append(f"setting-{name}")
            self.env.domains["std"].note_object("confval", name, f"setting-{name}", row)
        return [table]


class DefaultsByData(GeneratedTable):
    def rows(self) -> Rows:
        fields = dict.fromkeys([*FIRST_COLUMNS, *settings.Settings.model_fields])
        names = [name for name in fields if len(usual_values(name)) > 1]
        first, *others = defaults().by_data.items()
        variants = [(f"With {keywords(choice)}", values) for choice, values in defaults().of_table]
        yield "Data", *(f"`{name}`" for name in names)
        for case, values in [first, *variants, *others]:
            yield case, *(plain(values[name]) for name in names)


class DefaultsByChoice(GeneratedTable):
    def rows(self) -> Rows:
        yield "Choice", *STARTS
        for choice, changes in defaults().by_choice:
            yield keywords(choice), *(keywords(change) or "—" for change in changes)


class DefaultScores(GeneratedTable):
    def rows(self) -> Rows:
        yield "Data", "Samples", "Logistic regression", "The defaults", "At c = 0", "At c = 1"
        for row in default_scores().sort_values("tuned_on", kind="stable").itertuples():
            scores = (f"{value:.1f}" for value in (row.logistic, row.default, row.flat, row.fixed))
            yield f"{row.name}{' (tuned on)' * row.tuned_on}", f"{row.samples:,}", *scores


class ItemsTable(GeneratedTable):
    def rows(self) -> Rows:
        yield "Chapter", "The papers' items", "Our further items"
        for chapter in dict.fromkeys(item.chapter for item in ITEMS.values()):
            names = [name for name, item in ITEMS.items() if item.chapter == chapter]
            parts = ([n for n in names if (n in PAPERS_ITEMS) == own] for own in (True, False))
            yield f"[](/{chapter}.ipynb)", *(", ".join(f"`{n}`" for n in part) for part in parts)


class BackboneSizes(GeneratedTable):
    def rows(self) -> Rows:
        yield "`image_size`", "Backbones"
        for size in sorted({backbone.image_size for backbone in BACKBONES.values()}):
            names = (name for name, backbone in BACKBONES.items() if backbone.image_size == size)
            yield size, ", ".join(f"`{name}`" for name in names)


class OptionsTable(GeneratedTable):
    """A row for each option of an objective. The content has a line "name: meaning" for each."""

    required_arguments = 1
    has_content = True

    def rows(self) -> Rows:
        fields = OBJECTIVES[self.arguments[0]].options_type.model_fields
        meanings = dict(line.split(": ", 1) for line in self.content)
        if odd := fields.keys() ^ meanings.keys():
            raise self.error(f"These options have no entry, or do not exist: {sorted(odd)}")
        yield "Option", "Default", "Meaning"
        for name, meaning in meanings.items():
            yield f"`{name}`", as_code(fields[name].default), meaning


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_directive("settings-table", SettingsTable)
    app.add_directive("defaults-by-data", DefaultsByData)
    app.add_directive("defaults-by-choice", DefaultsByChoice)
    app.add_directive("default-scores", DefaultScores)
    app.add_directive("items-table", ItemsTable)
    app.add_directive("backbone-sizes", BackboneSizes)
    app.add_directive("options-table", OptionsTable)
    return {"parallel_read_safe": True}
