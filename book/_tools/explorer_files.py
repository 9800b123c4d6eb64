"""A Sphinx extension that gives the interactive figure its scripts, on its own page alone."""

import shutil
from importlib.resources import files
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

HERE = Path(__file__).parent
#: plotly.js comes from the installed package, so the book needs no network and holds no copy.
SCRIPTS = [Path(str(files("plotly") / "package_data" / "plotly.min.js")), HERE / "explorer.js"]
STYLE = HERE / "explorer.css"


def attach(app: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
    if 'class="hnn-explorer"' not in context.get("body", ""):
        return
    folder = Path(app.outdir, "_static")
    folder.mkdir(exist_ok=True)
    for path in [*SCRIPTS, STYLE]:
        shutil.copyfile(path, folder / path.name)
    for path in SCRIPTS:
        app.add_js_file(path.name, loading_method="defer")
    app.add_css_file(STYLE.name)


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("html-page-context", attach)
    return {"parallel_read_safe": True}
