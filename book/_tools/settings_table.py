"""A Sphinx directive that lists the fields of a settings class, so that the manual cannot lag."""

from typing import Any, Literal, get_args, get_origin

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from hnnlib.backbones.registry import BACKBONES
from hnnlib.datasets.sources import SOURCES
from hnnlib.experiments.diagnostics import DIAGNOSTICS
from hnnlib.experiments.planning import settings
from hnnlib.objectives.registry import OBJECTIVES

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


class SettingsTable(SphinxDirective):
    """The argument names a class of `planning.settings`."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
        for name, field in getattr(settings, self.arguments[0]).model_fields.items():
            choices = [f"`{value}`" for value in REGISTRIES.get(name, literals(field.annotation))]
            listing = f" Names: {', '.join(choices)}." if choices else ""
            rows.append(f"| `{name}` | `{field.default!r}` | {field.description}{listing} |")
        return self.parse_text_to_nodes("\n".join(rows))


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_directive("settings-table", SettingsTable)
    return {"parallel_read_safe": True}
