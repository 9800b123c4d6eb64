"""Jupyter Book always loads Thebe, which needs a server and throws an error on every page."""

from typing import Any

from sphinx.application import Sphinx
from sphinx_thebe import init_thebe_core, update_thebe_context


def setup(app: Sphinx) -> dict[str, Any]:
    for listener in [each for event in app.events.listeners.values() for each in event]:
        if listener.handler in (init_thebe_core, update_thebe_context):
            app.disconnect(listener.id)
    return {"parallel_read_safe": True}
