import pandas as pd
import pytest
from bs4 import BeautifulSoup

from hnnlib import report

NAMES = ["<b>bold</b>", "$5 & $9", r"\(x\)", '"q"']


def parsed(html):
    return BeautifulSoup(html._repr_html_(), "html.parser")


def test_names_stay_text_everywhere():
    text = " ".join(NAMES)
    frame = pd.DataFrame({text: [1, 2, 3, 4]}, index=pd.Index(NAMES, name="Class"))
    page = parsed(
        report.table(frame, caption=text)
        + report.paragraph(text, lead=text)
        + report.folded(text, report.bullets(NAMES))
        + report.figure(report.panel("x", "y"), caption=text, alt=text)
    )
    assert page.b is None
    assert [cell.text for cell in page.select("td:first-child, li")] == NAMES * 2
    assert {tag.text for tag in page.select("caption, strong, summary, figcaption")} == {text}
    assert page.img["alt"] == text
    assert {"tex2jax_ignore", "mathjax_ignore"} <= set(page.div["class"])


def test_cells_are_formatted_by_column():
    frame = pd.DataFrame({"a": [1 / 3, None], "b": [2 / 3, 1e-7], "n": [12345, 2]})
    cells = parsed(report.table(frame, caption="T", formats={"a": ".1f"})).select("td")
    assert [cell.text for cell in cells] == ["0.3", "0.6667", "12345", "—", "1e-07", "2"]


def test_a_figure_needs_an_alt_text_for_each_panel():
    with pytest.raises(ValueError, match="alt text"):
        report.figure(report.panel("x", "y"), report.panel("x", "y"), caption="Two", alt="One")
