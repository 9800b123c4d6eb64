"""Data that a caller passes as an object, where a setting would otherwise take a name."""

from typing import Any


def as_setting(value: Any) -> str | None:
    """Return text that names the object's content and holds it. A name or path gives None."""
    if hasattr(value, "iloc") and value.ndim == 2:
        from hnnlib.datasets.user.frames import NamedFrame  # pandas is slow to import

        return NamedFrame.of(value)
    return value if hasattr(value, "frame") else None
