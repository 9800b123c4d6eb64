"""The tables and figures of the book's chapters. `Chapter` obtains their runs."""

from hnnbook.evidence.chapter import Chapter
from hnnbook.evidence.results import Results

__all__ = ["Chapter", "Results"]
