"""The settings that decide what a data set's loader reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Request:
    data_dir: Path
    image_size: int
    split_seed: int = 0
    label_column: str | None = None
    columns: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    encoding: str | None = None

    @property
    def table_options(self) -> dict[str, Any]:
        """The settings that say how a table is read, as keywords of `load_path`."""
        names = ("label_column", "columns", "ignore_columns", "encoding")
        return {name: getattr(self, name) for name in names}
