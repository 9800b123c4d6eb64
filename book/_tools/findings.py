"""Copy the front page's findings into the README."""

import re
import textwrap
from html import unescape
from pathlib import Path

import nbformat

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
BLOCK = re.compile(r"(?<=<!-- findings -->\n).*(?=<!-- end of findings -->)", re.DOTALL)


def front_page_findings() -> list[str]:
    """nbval checks these against the records."""
    cells = nbformat.read(ROOT / "book" / "index.ipynb", as_version=4).cells
    (cell,) = (cell for cell in cells if "scoreboard.findings" in cell.source)
    items = re.findall("<li>(.*)</li>", cell.outputs[0].data["text/html"])
    return list(map(unescape, items))


def with_findings(readme: str) -> str:
    lines = [textwrap.fill(f"- {f}", 100, subsequent_indent="  ") for f in front_page_findings()]
    return BLOCK.sub(lambda _: "\n".join(lines) + "\n", readme)


if __name__ == "__main__":
    README.write_text(with_findings(README.read_text("utf-8")), "utf-8", newline="\n")
