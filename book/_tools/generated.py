"""What the directives that write tables from the code have in common."""

from collections.abc import Iterable, Sequence
from typing import Any

from docutils import nodes
from sphinx.util.docutils import SphinxDirective


def as_code(value: Any) -> str:
    """A value as one would type it.

    >>> as_code(1 / 14), as_code("sgd")
    ('`0.07143`', '`"sgd"`')
    """
    short = float(f"{value:.4g}") if isinstance(value, float) else value
    return "`" + repr(short).replace("'", '"') + "`"


class GeneratedTable(SphinxDirective):
    """A table that every build writes afresh, so that it cannot lag."""

    def rows(self) -> Iterable[Sequence[object]]:
        """The heading, and then each row. Cells are Markdown."""
        raise NotImplementedError

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        heading, *rows = self.rows()
        lines = [heading, ["---"] * len(heading), *rows]
        cells = ([str(cell).replace("|", r"\|") for cell in line] for line in lines)
        return self.parse_text_to_nodes("\n".join(f"| {' | '.join(line)} |" for line in cells))
