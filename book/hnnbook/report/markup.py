"""Prose, tables and figures as HTML that reads the same in Jupyter and in the book.

Everything passed in is text: it is escaped, and hidden from MathJax.
"""

import base64
import io
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

#: Figures are drawn finer than they are shown, for dense screens.
_DRAWN_DPI, _SHOWN_DPI = 160, 90
#: So many columns of means and margins fit a page.
_ROOMY_COLUMNS = 7


@dataclass(frozen=True, repr=False)
class Html:
    """What a notebook shows when this ends a cell. Join pieces with `+`."""

    markup: str = ""
    #: The same content for a terminal.
    text: str = ""

    def __add__(self, other: "Html") -> "Html":
        return Html(self.markup + other.markup, f"{self.text}\n{other.text}".strip("\n"))

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f'<div class="hnn-output tex2jax_ignore mathjax_ignore">\n{self.markup}</div>'


def paragraph(text: str, *, lead: str = "") -> Html:
    """A paragraph, which starts with `lead` in bold.

    >>> paragraph("a < b").markup
    '<p>a &lt; b</p>\\n'
    """
    bold = f"<strong>{escape(lead)}</strong> " if lead else ""
    return Html(f"<p>{bold}{escape(text)}</p>\n", f"{lead} {text}".strip())


def bullets(items: Iterable[str]) -> Html:
    """A list, or nothing if there are no items."""
    items = list(items)
    rows = "".join(f"<li>{escape(item)}</li>\n" for item in items)
    return Html(f"<ul>\n{rows}</ul>\n", "\n".join(f"- {i}" for i in items)) if items else Html()


def code(source: str) -> Html:
    """A block of code."""
    return Html(f"<pre>{escape(source)}</pre>\n", source)


def folded(summary: str, content: Html) -> Html:
    """`content`, hidden until the reader clicks on `summary`."""
    markup = f"<details><summary>{escape(summary)}</summary>\n{content.markup}</details>\n"
    return Html(markup, summary)


def table(
    frame: pd.DataFrame,
    *,
    caption: str,
    formats: Mapping[str, str] | None = None,
    anchor: str = "",
    roomy_columns: int = _ROOMY_COLUMNS,
) -> Html:
    """A table that scrolls sideways under its caption. The index is shown only if it has a name.

    The first column names the rows. `formats` maps columns to format specifications, such as
    ".2f". Other floats get four significant digits, and a missing value is a dash. `anchor` is the
    table's name in a link. With more than `roomy_columns`, a margin may go beneath its mean.
    """
    if any(frame.index.names):
        frame = frame.reset_index()
    names = [" ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in frame]
    specs = [(formats or {}).get(name) for name in names]
    rows = [list(map(_cell, row, specs)) for row in frame.itertuples(index=False)]
    sides = ["right" if pd.api.types.is_numeric_dtype(kind) else "left" for kind in frame.dtypes]
    # A mean and its margin share a line, unless that would push columns out of sight.
    margin = " ±&nbsp;" if len(names) > roomy_columns else "&nbsp;±&nbsp;"

    def line(row: list[str]) -> str:
        first, *rest = (
            f'style="text-align: {side}">{escape(cell).replace(" ± ", margin)}'
            for cell, side in zip(row, sides, strict=True)
        )
        return f'<tr><th scope="row" {first}</th>{"".join(f"<td {td}</td>" for td in rest)}</tr>\n'

    inside = f"<thead>{_head(frame.columns, sides)}</thead>\n<tbody>\n{''.join(map(line, rows))}"
    return Html(
        _captioned(f"{inside}</tbody>", caption, anchor),
        "\n".join([caption, *map(" | ".join, [names, *rows])]),
    )


def _captioned(inside: str, caption: str, anchor: str) -> str:
    label = escape(caption.partition(". ")[0])
    return (
        f'<figure class="hnn-table"{_attribute("id", anchor)}>'
        f"<figcaption>{escape(caption)}</figcaption>\n"
        f'<div class="hnn-scroll" style="overflow-x: auto">'
        f'<table aria-label="{label}">\n'
        f"{inside}</table></div></figure>\n"
    )


def _head(columns: pd.Index, sides: Sequence[str]) -> str:
    """With two levels of names, each of the upper ones spans its columns."""
    upper = ""
    if columns.nlevels == 2 and len(columns):
        spans = [(name, len(list(same))) for name, same in groupby(columns.get_level_values(0))]
        if columns[0][1] == "":  # the index's name belongs right above the rows' names
            spans[0], columns = ("", 1), columns.delete(0).insert(0, ("", columns[0][0]))
        upper = "".join(
            f'<th scope="colgroup" colspan="{span}" style="text-align: left">'
            f"{escape(str(name))}</th>"
            for name, span in spans
        )
        upper, columns = f"<tr>{upper}</tr>\n", columns.get_level_values(1)
    lower = "".join(
        f'<th scope="col" style="text-align: {side}">{escape(str(name))}</th>'
        for name, side in zip(columns, sides, strict=True)
    )
    return f"{upper}<tr>{lower}</tr>"


def _cell(value: object, spec: str | None) -> str:
    if value is None or value is pd.NA or value != value:
        return "—"
    if isinstance(value, int | float) and spec is not None:
        return format(value, spec)
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _attribute(name: str, value: str) -> str:
    return f' {name}="{escape(value)}"' if value else ""


def figure(*panels: Axes | Figure, caption: str, alt: str | Sequence[str]) -> Html:
    """Panels side by side, or stacked on a narrow screen. `alt` describes each of them."""
    alts = [alt] if isinstance(alt, str) else list(alt)
    if len(alts) != len(panels) or not all([caption, *alts]):
        raise ValueError(f"A figure needs a caption, and an alt text for each of {len(panels)}.")
    images = "".join(map(_image, panels, alts))
    markup = f"<figure>\n{images}<figcaption>{escape(caption)}</figcaption></figure>\n"
    return Html(markup, f"Figure: {caption}")


def _image(panel: Axes | Figure, alt: str) -> str:
    drawing = panel.get_figure(root=True) if isinstance(panel, Axes) else panel
    assert isinstance(drawing, Figure)
    png = io.BytesIO()
    with warnings.catch_warnings():
        # A name in a script that the font lacks is still whole in the tables.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        drawing.savefig(png, format="png", dpi=_DRAWN_DPI, metadata={"Software": None})
    return (
        f'<img alt="{escape(alt)}" width="{round(drawing.get_figwidth() * _SHOWN_DPI)}" '
        f'style="max-width: 100%; height: auto" '
        f'src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">\n'
    )
