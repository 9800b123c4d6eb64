"""The sentences that open each page, and the front page's scoreboard.

A written answer is about the published runs. It comes with the condition under which they support
it, and a page that has other runs, or fails the condition, reports its comparisons instead.
"""

import re
import textwrap
from collections.abc import Sequence
from html import escape

import pandas as pd

from hnnbook import published
from hnnbook.chapter import Chapter
from hnnbook.claims import CLAIMS, Claim
from hnnbook.details import describe
from hnnbook.experiments import COSTS, ITEMS
from hnnbook.findings import FINDINGS
from hnnbook.report.markup import Html, bullets, paragraph
from hnnlib.experiments.folders import published_results

README_BLOCK = re.compile(r"(?<=<!-- findings -->\n).*(?=<!-- end of findings -->)", re.DOTALL)
#: The rows of the front page's picture, which a reader sees before any of the paper's names.
PLAIN_NAMES = {
    "ENNs": "Euclidean, SGD",
    "SAM+ENNs": "Euclidean, SAM",
    "HNNs": "Hyperbolic, SGD",
    "SAM+flat HNNs": "Hyperbolic, SAM at c = 0",
    "SAM+HNNs": "Hyperbolic, SAM at a fixed c",
    "Ours+HNNs": "Hyperbolic, the paper's method",
    "C-HNNs": "Clipped, SGD",
    "SAM+flat C-HNNs, unscaled": "Clipped, SAM at c = 0",
    "SAM+flat C-HNNs": "Clipped, SAM at c = 0, rescaled",
    "SAM+C-HNNs": "Clipped, SAM at a fixed c",
    "Ours+C-HNNs": "Clipped, the paper's method",
    "hnnlib's learner": "Clipped, hnnlib's learner",
}


def answer(page: str, chapter: Chapter) -> Html:
    """Return the paragraph that says what the page's runs show."""
    if chapter.is_published and (written := FINDINGS[page](chapter)).is_supported:
        return paragraph(written.rest, lead=written.lead)
    items = [name for name, item in ITEMS.items() if page in (item.chapter, "index")]
    frames = [chapter.runs(name) for name in items if name not in COSTS]
    trained = describe(pd.concat(frames, ignore_index=True)) if frames else ""
    claims = [claim for claim in CLAIMS if claim.item in items and page != "index"]
    tested = [(claim, claim.test(chapter.runs(claim.item))) for claim in claims]
    lines = [
        f"The claim is “{claim.statement}”. We measure {found.comparison}, and the verdict for "
        f"{found.scale} is “{found.verdict}”."
        for claim, found in tested
        if found.verdict != "not tested"
    ]
    lead = "This page shows your own runs." if trained or lines else "No run is recorded here yet."
    records = (run for frame in frames if chapter.dataset for run in frame.record.dropna())
    notes = dict.fromkeys(note for run in records for note in run.data["notes"])
    said = paragraph(trained, lead=lead) + bullets(lines[:3])
    return said + paragraph(" ".join(notes), lead="Notes on your data.") if notes else said


def scoreboard(claims: Sequence[Claim], chapter: Chapter) -> Html:
    """Return a table with a row for each claim, which links to its item's chapter."""
    headings = ["Claim", "Published", "Measured", "Over the control", "Verdict"]
    rows, texts = [], []
    for claim in claims:
        found = claim.test(chapter.runs(claim.item))
        item = re.sub(r"(\d+)", r" \1", claim.item).capitalize() if "_" not in claim.item else ""
        measured = str(found.comparison) if found.scale else ""
        values = [claim.reported, measured, str(found.over_control or "")]
        link = f'<a href="{ITEMS[claim.item].chapter}.html">{escape(claim.statement)}</a>'
        cells = "".join(
            f'<td data-label="{heading}">{escape(value)}</td>' if value else "<td></td>"
            for heading, value in zip(headings[1:], values, strict=False)
        )
        verdict = f'<span data-verdict="{found.verdict}">{found.verdict}</span>'
        rows.append(
            f'<tr><th scope="row">{link}<small>{item}</small></th>{cells}'
            f"<td>{verdict}<small>{escape(found.scale)}</small></td></tr>\n"
        )
        texts.append(" | ".join([claim.statement, *values, found.verdict, found.scale]))
    head = "".join(f'<th scope="col">{heading}</th>' for heading in headings)
    markup = f'<table class="hnn-claims"><thead><tr>{head}</tr></thead>\n<tbody>\n{"".join(rows)}'
    return Html(f"{markup}</tbody></table>\n", "\n".join(texts))


def headline_runs(chapter: Chapter) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the runs of the first task of Table 4 or 3 that has any, and its published numbers."""
    for number in (4, 3):
        runs = chapter.runs(f"table{number}")
        if len(done := runs[runs.status == "completed"]):
            runs, theirs = done[done.task == done.task.iloc[0]], published.table(number)
            keys = [
                k for k in ("data", "network", "imbalance", "baseline", "method") if k in theirs
            ]
            theirs = theirs.merge(runs[keys].drop_duplicates())
            return _plainly_named(runs), _plainly_named(theirs)
    return done, done


def _plainly_named(rows: pd.DataFrame) -> pd.DataFrame:
    in_order = pd.concat([rows[rows.method == name] for name in PLAIN_NAMES])
    return in_order.assign(method=in_order.method.map(PLAIN_NAMES))


def readme_findings() -> str:
    """Return the front page's answer, for the README."""
    text = answer("index", Chapter(results_dir=published_results(), train=False)).text
    return textwrap.fill(text, 100, break_on_hyphens=False) + "\n"
