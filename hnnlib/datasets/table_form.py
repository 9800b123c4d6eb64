"""How a table's cells become features, as plain data that a saved model keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from hnnlib.datasets.request import TableOptions


@dataclass(frozen=True)
class Column:
    name: str
    #: A category's values, each of which is a feature of 0 or 1. "" is a gap. Numbers have none.
    values: tuple[str, ...] | None = None
    #: The number that stands in for a gap.
    fill: float | None = None
    #: What the numbers are written with, such as "%" or "$".
    unit: str = ""
    #: Their decimal mark, which a column with a unit need not share with its table.
    mark: str | None = None

    def gaps(self, cells: np.ndarray) -> np.ndarray:
        """Return which cells are gaps, given numbers or places among `values`."""
        return (
            cells == self.values.index("") if self.values and "" in self.values else np.isnan(cells)
        )


@dataclass(frozen=True)
class TableForm:
    columns: tuple[Column, ...]
    #: The decimal mark, if the training table's numbers held commas. It settles a lone "1,234".
    mark: str | None = None
    #: All the training table's columns, for new files that have no header.
    names: tuple[str, ...] = ()
    #: The settings that the training table was read with.
    options: TableOptions = field(default_factory=TableOptions)

    @classmethod
    def of_numbers(cls, names: Sequence[str]) -> Self:
        return cls(tuple(map(Column, names)))

    @property
    def feature_names(self) -> tuple[str, ...]:
        names = (
            [c.name] if c.values is None else [f"{c.name}={value}" for value in c.values]
            for c in self.columns
        )
        return tuple(name for group in names for name in group)
