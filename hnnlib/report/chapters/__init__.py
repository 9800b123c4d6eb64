"""The tables and figures of the book's chapters. `Chapter` obtains their runs."""

from hnnlib.report.chapters.chapter import Chapter
from hnnlib.report.chapters.results import Results

__all__ = ["Chapter", "Results"]
