"""The settings that decide what a data set's loader reads."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The settings that say how a table is read. `Settings` describes each of them."""

    label_column: str | None = None
    columns: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    decimal: str | None = None
    gap_marks: tuple[str, ...] = ()
    zero_marks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request(TableOptions):
    """All that a data set's loader needs to know of a run's settings."""

    data_dir: Path
    image_size: int
    split_seed: int = 0

    @property
    def table_options(self) -> dict[str, Any]:
        """The settings that say how a table is read, as keywords of `load_path`."""
        return {field.name: getattr(self, field.name) for field in fields(TableOptions)}
