"""Data that a caller passes as an object, where a setting would otherwise take a name."""

import os
from typing import Any


def as_setting(value: Any) -> str | None:
    """Return text that names the object's content and holds it, or a path's. A name gives None."""
    if isinstance(value, str):
        return value if hasattr(value, "frame") or hasattr(value, "splits") else None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, int | float | None):
        return None
    from hnnlib.datasets.user.objects import named  # pandas is slow to import

    return named(value)
