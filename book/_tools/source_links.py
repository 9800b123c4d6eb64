"""Ends each page with links to its source, and to the modules that its cells import.

The modules' pages are viewcode's, as the API's are, so all of it works offline.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import nbformat
from IPython.core.inputtransformer2 import TransformerManager
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.pycode import ModuleAnalyzer

PACKAGES = ("hnnbook", "hnnlib")
LINK_BACK = re.compile(r'<a class="viewcode-back" href="[^"#]*#([^"]*)">.*?</a>')


def _imported_names(cell: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(TransformerManager().transform_cell(cell))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _defining_module(name: str) -> str:
    found = resolve_name(name)
    if inspect.ismodule(found):
        return found.__name__
    written_there = inspect.isclass(found) or inspect.isfunction(found)
    return found.__module__ if written_there else name.rpartition(".")[0]


def imported_modules(notebook: Path) -> list[str]:
    """Those of this project, where each imported name is defined."""
    cells = nbformat.read(notebook, as_version=4).cells
    names = (n for cell in cells if cell.cell_type == "code" for n in _imported_names(cell.source))
    return sorted({_defining_module(name) for name in names if name.startswith(PACKAGES)})


def note_modules(app: Sphinx, env: BuildEnvironment) -> None:
    paths = {name: Path(env.doc2path(name)) for name in env.found_docs}
    modules = {name: imported_modules(p) for name, p in paths.items() if p.suffix == ".ipynb"}
    app.config.html_context["imported_modules"] = modules
    # viewcode has no public way to ask for a module's page.
    shown = vars(env).setdefault("_viewcode_modules", {})
    for module in {module for names in modules.values() for module in names}:
        links_back = shown[module][2:] if shown.get(module) else ({}, module)
        analyzer = ModuleAnalyzer.for_module(module)
        analyzer.find_tags()
        shown[module] = (analyzer.code, analyzer.tags, *links_back)


def drop_dead_links_back(app: Sphinx, page: str, _: str, context: dict[str, Any], __: Any) -> None:
    """viewcode supposes that all of a module's names are documented under one import path."""
    if page.startswith("_modules/"):
        documented = app.env.domains["py"].objects
        context["body"] = LINK_BACK.sub(lambda m: m[0] * (m[1] in documented), context["body"])


def setup(app: Sphinx) -> dict[str, Any]:
    app.setup_extension("sphinx.ext.viewcode")
    app.connect("env-updated", note_modules)
    app.connect("html-page-context", drop_dead_links_back)
    return {"parallel_read_safe": True}
