"""Writes a page for each task of the published records, and links the book's figures to them.

A notebook only marks a figure with the name of its record, so that it has no dead link outside
the site. These pages have no source, and so Sphinx keeps them out of the search index.
"""

import re
import shutil
from collections.abc import Iterator
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from sphinx.application import Sphinx
from sphinx.util import logging

from hnnbook.evidence.run_sheets import RECORDS, Sheet, sheets
from hnnbook.report import Html, paragraph, table
from hnnbook.report.markup import Cell
from hnnlib.experiments.folders import published_benchmarks, published_results
from hnnlib.experiments.store.records import read_record

FOLDER = "runs"
MARKED = re.compile(r'<span data-run="(\w+)"([^>]*)>([^<]*)</span>')
HOW_TO_READ = (
    "Each arm has its value for every seed, and their mean with its 95% interval. A record also "
    "holds the curves, the diagnostics and every setting. The command trains the arm's first seed "
    "again, into data/local. Change its last word for another seed. A trial, which served to "
    "choose settings, stands apart from its arm."
)


@cache
def published_sheets() -> list[Sheet]:
    return sheets(map(read_record, published_results().glob("*.json")))


@cache
def places() -> dict[str, str]:
    """Where each record's name leads. A benchmark's leads to its file."""
    found = {path.stem: f"{RECORDS}/{path.name}" for path in published_benchmarks().glob("*.json")}
    for sheet in published_sheets():
        found |= {run.id: f"{sheet.name}.html#{run.id}" for runs in sheet.arms for run in runs}
    return found


def linked(body: str, page: str) -> str:
    def link(mark: re.Match[str]) -> str:
        name, attributes, text = mark.groups()
        if name not in places():
            logging.getLogger(__name__).warning(f"No record {name} is published.", location=page)
            return mark[0]
        return (
            f'<a href="{"../" * page.count("/")}{FOLDER}/{places()[name]}"{attributes}>{text}</a>'
        )

    return MARKED.sub(link, body)


def link_figures(app: Sphinx, page: str, template: str, context: dict[str, Any], _: Any) -> None:
    if "body" in context:
        context["body"] = linked(context["body"], page)


def _page(name: str, title: str, content: Html) -> tuple[str, dict[str, str], str]:
    body = f"<section><h1>{escape(title)}</h1>\n{content._repr_html_()}</section>"
    return f"{FOLDER}/{name}", {"title": escape(title), "body": body}, "page.html"


def pages(app: Sphinx) -> Iterator[tuple[str, dict[str, str], str]]:
    for source in (published_results(), published_benchmarks()):
        shutil.copytree(source, Path(app.outdir, FOLDER, RECORDS), dirs_exist_ok=True)
    lines = []
    for sheet in published_sheets():
        start = paragraph(HOW_TO_READ) + Html('<p><a href="index.html">All the tasks</a></p>\n')
        yield _page(sheet.name, f"Runs: {sheet.title}", sum(map(sheet.section, sheet.arms), start))
        task = Cell(sheet.title, href=f"{sheet.name}.html")
        lines.append({"Task": task, "Arms": len(sheet.arms), "Runs": sum(map(len, sheet.arms))})
    yield _page("index", "Every run", table(pd.DataFrame(lines), caption="The published records."))


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("html-page-context", link_figures)
    app.connect("html-collect-pages", pages)
    return {"parallel_read_safe": True}
