"""Progress bars that reach the terminal when a notebook is run from the command line."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import TextIO


class _Relay(io.StringIO):
    """Sends every redrawing of a bar to the terminal, and only finished lines to the notebook."""

    encoding = "utf-8"

    def __init__(self, notebook: TextIO) -> None:
        super().__init__()
        self.notebook, self.line = notebook, ""
        try:
            self.terminal = notebook.fileno()  # ipykernel's copy of the real standard error
        except io.UnsupportedOperation:
            self.terminal = 2

    def write(self, text: str) -> int:
        with suppress(OSError):  # a closed terminal must not end the run
            os.write(self.terminal, text.encode(errors="replace"))
        *finished, self.line = (part.rpartition("\r")[2] for part in (self.line + text).split("\n"))
        for line in finished:
            print(line, file=self.notebook)
        return len(text)


@contextmanager
def visible_progress() -> Iterator[None]:
    """Under papermill, which shows no cell's output, relay standard error to its terminal."""
    if _unattended():
        with redirect_stderr(_Relay(sys.stderr)):
            yield
    else:
        yield


def _unattended() -> bool:
    """Whether this is a kernel whose client, unlike Jupyter, has nobody to ask for input."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    kernel = getattr(shell, "kernel", None)
    return kernel is not None and not kernel.get_parent()["content"].get("allow_stdin", True)
