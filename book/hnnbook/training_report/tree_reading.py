"""The classes' tree, from a table of parents or from further label columns of the data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from hnnbook.class_tree import ClassTree, single_parents
from hnnlib.datasets.sources import SOURCES
from hnnlib.datasets.user import as_classes, read_table
from hnnlib.datasets.user.cells import GAP, name_key, value_key
from hnnlib.datasets.user.reading import quoted, some_of
from hnnlib.datasets.user.table_files import TABLE_SUFFIXES
from hnnlib.errors import DataError, MissingDataError, SettingsError

#: A table of parents, in a file or not, or the names of label columns.
Hierarchy = Path | pd.DataFrame | Mapping[Any, Any] | tuple[str, ...]

_PARENT = "parent"
_LAYOUT = "A table of parents has a header such as class,parent and a row for each class and group."


def as_hierarchy(value: Any) -> Hierarchy | None:
    """Text is a file if there is one, or if it ends as a table's name does. Else it is columns."""
    if isinstance(value, pd.DataFrame) and value.shape[1] == 1:
        value = value.iloc[:, 0]  # its index holds the children
    if isinstance(value, pd.Series):
        return pd.DataFrame({"class": value.index, _PARENT: value.to_numpy()})
    if value is None or isinstance(value, Path | pd.DataFrame | Mapping):
        return value
    if not isinstance(value, list | tuple):
        path = Path(str(value))
        if path.suffix.lower() in TABLE_SUFFIXES or path.is_file():
            return path
        value = [name.strip(" '\"") for name in str(value).strip("[] ").split(",")]
    return tuple(filter(None, map(str, value))) or None


def label_columns(hierarchy: Hierarchy | None, label_column: str | None) -> list[str]:
    """The further label columns, which must be no features."""
    names = hierarchy if isinstance(hierarchy, tuple) else ()
    distinct = {name_key(name): name for name in names}
    return [name for key, name in distinct.items() if key != name_key(label_column or "label")]


def read_parents(
    source: Path | str | pd.DataFrame | Mapping[Any, Any],
    classes: Sequence[str],
    encoding: str | None = None,
) -> ClassTree:
    """From a table with a column `parent`, or from a dict of parents.

    The children are the other column or, of several, the one that names the most classes.
    """
    if isinstance(source, Mapping):
        source = pd.DataFrame(source.items(), columns=["class", _PARENT], dtype=object)
    if not isinstance(source, pd.DataFrame) and not Path(source).expanduser().is_file():
        raise MissingDataError(f"hierarchy={str(source)!r} is not a file. {_LAYOUT}")
    with _blamed("The hierarchy" if isinstance(source, pd.DataFrame) else str(source)):
        frame = read_table(source, encoding=encoding, names=[_PARENT])
        parents = _column(frame, _PARENT, _LAYOUT)
        others = [list(cells) for name, cells in frame.items() if name_key(str(name)) != _PARENT]
        if not others:
            raise DataError(f"There is no column beside {_PARENT!r}. {_LAYOUT}")
        children = max(others, key=lambda cells: len({*as_classes(cells, classes)} & {*classes}))
        if "" in children:
            orphan = quoted(parents[children.index("")])
            raise DataError(f"A row has the parent {orphan}, but no class or group. {_LAYOUT}")
        spellings = _spellings([*classes, *children, *parents])
        children, parents = (as_classes(c, [*spellings, *classes]) for c in (children, parents))
        # A mark such as "NA" or "-" is no parent, unless the table or the data has such a name.
        names = {*children, *classes}
        parents = [name if name in names or not GAP.fullmatch(name) else "" for name in parents]
        return ClassTree.from_parents(zip(children, parents, strict=True), classes)


def read_levels(
    dataset: str, names: Sequence[str], label_column: str | None = None, **table_options: Any
) -> pd.DataFrame:
    """The label column and then the further ones, `names`, of the data's own table."""
    advice = "hierarchy names a file of parents, or further label columns of the data's table."
    if not names:
        raise SettingsError(f"hierarchy names only the label column itself. {advice}")
    wanted = [label_column or "label", *names]
    try:
        if dataset in SOURCES:
            raise DataError(f"{dataset!r} is not a table.")
        frame = read_table(dataset, names=wanted, **table_options)
        return pd.DataFrame({name: _column(frame, name, "") for name in wanted})
    except MissingDataError:
        raise
    except DataError as error:
        raise DataError(f"hierarchy={some_of(names)} cannot be read. {error} {advice}") from None


def tree_of_levels(levels: pd.DataFrame, classes: Sequence[str]) -> ClassTree:
    """The columns may come in any order. A name with no group in one is its own group there."""
    label, *names = levels.columns
    rows = levels.assign(**{label: as_classes(levels[label], classes)})
    rows = rows[rows[label].isin(classes)].drop_duplicates()
    groups: dict[str, list[str]] = {}
    for name in names:
        cells = ["" if GAP.fullmatch(cell) else cell for cell in rows[name]]
        pairs = zip(rows[label], as_classes(cells, _spellings(cells)), strict=True)
        with _blamed(f"The column {quoted(name)} of hierarchy"):
            parents = single_parents(pairs)
        groups[name] = [parents[each] for each in classes]
    order, chain = [label, *_finest_first(groups)], [list(classes)]
    for name in order[1:]:
        with _blamed(f"The column {quoted(name)} of hierarchy"):
            parents = single_parents(zip(chain[-1], groups[name], strict=True))
        chain.append([parents[below] or below for below in chain[-1]])
    with _blamed("The columns of hierarchy"):
        return ClassTree.from_lineages(list(zip(*chain[::-1], strict=True)), order[::-1])


def _finest_first(groups: Mapping[str, list[str]]) -> list[str]:
    """Of two columns, the finer has more names where both are filled, or else more gaps."""

    def fineness(name: str) -> tuple[int, int]:
        both = ({*filter(all, zip(groups[name], other, strict=True))} for other in groups.values())
        finer = sum(len({a for a, _ in pairs}) > len({b for _, b in pairs}) for pairs in both)
        return finer, groups[name].count("")

    return sorted(groups, key=fineness, reverse=True)


def _spellings(names: Iterable[str]) -> list[str]:
    """The first spelling of each name."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(value_key(name), name)
    return list(first.values())


def _column(frame: pd.DataFrame, name: str, advice: str) -> list[str]:
    found = [list(cells) for own, cells in frame.items() if name_key(str(own)) == name_key(name)]
    if len(found) != 1:
        count = "No column is" if not found else f"{len(found)} columns are"
        among = some_of(list(frame.columns), 10)
        raise DataError(f"{count} named {quoted(name)} among {among}. {advice}".strip())
    return found[0]


@contextmanager
def _blamed(source: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        if source in str(error):
            raise
        raise DataError(f"{source}: {error}") from None
