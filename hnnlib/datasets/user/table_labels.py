"""A table's column of labels, with the slips that would pass for classes of their own."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal

from hnnlib.datasets.user.reading import quoted
from hnnlib.datasets.user.table import Table, clean, name_key

_MISSING = re.compile(r"nan|NaN|[nN]/[aA]|<NA>|#N/A|#[A-Z/0]+[!?]")
#: These can name a class, but not when all the others are numbers.
_MISSING_NUMBER = frozenset({"na", "null", "none", "?", "-"})
_NUMERIC = re.compile(r"[+-]?\d{1,30}(\.\d*|,\d\d?)?([eE][+-]\d\d?)?")


def read_labels(table: Table, column: int) -> list[str]:
    labels = {row: " ".join(text.split()) for row, text in table.texts(column).items()}
    counts = Counter(labels.values())
    rest = [name for name in counts if name.lower() not in _MISSING_NUMBER]
    numeric = bool(rest) and all(map(_NUMERIC.fullmatch, rest))
    spellings: dict[str, str] = {}
    for name, _ in counts.most_common():
        key = name_key(name).rstrip(".:")
        if _MISSING.fullmatch(name) or (numeric and name.lower() in _MISSING_NUMBER):
            problem = "marks a missing label. Fill it in, or delete its row"
        # Case does tell short names apart: letters of the alphabet, or genotypes.
        elif len(key) > 2 and not numeric and spellings.setdefault(key, name) != name:
            problem = f"may or may not be the class {quoted(spellings[key])}. Rename one of them"
        else:
            continue
        row = next(row for row, label in labels.items() if label == name)
        raise table.error(row, column, f"{quoted(name)} {problem}.")
    renamed = _as_integers(list(counts)) if numeric else {}
    return [renamed.get(label, label) for label in labels.values()]


def as_classes(labels: Iterable[object], classes: Sequence[str]) -> list[str]:
    """Each label as `classes` spell it. One that names no class stays as it is, as text.

    >>> as_classes([1, "2.50", " cat", "dog"], ["1", "2.5", "cat"])
    ['1', '2.5', 'cat', 'dog']
    """
    known = {_identity(name): name for name in classes} | {name: name for name in classes}
    texts = (" ".join(clean(str(label)).split()) for label in labels)
    return [known.get(text) or known.get(_identity(text), text) for text in texts]


def _identity(name: str) -> Decimal | str:
    return Decimal(name.replace(",", ".")) if _NUMERIC.fullmatch(name) else name


def _as_integers(names: list[str]) -> dict[str, str]:
    """Names such as "3" for "3.0", provided that every label is a whole number."""
    respelt = [name for name in names if not (name.isascii() and name.isdigit())]
    values = {name: Decimal(name.replace(",", ".")) for name in respelt}
    if any(value != int(value) for value in values.values()):
        return {}
    return {name: str(int(value)) for name, value in values.items()}
