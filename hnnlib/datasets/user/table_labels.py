"""A table's column of labels, with the slips that would pass for classes of their own."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from hnnlib.datasets.user.cells import GAP, NUMERAL, clean, value_key
from hnnlib.datasets.user.reading import quoted, some_of
from hnnlib.datasets.user.table import Table

#: Of the marks for a gap, "none", "unknown" and "Na" can name a class among other words.
_MISSING = re.compile(r"NA|na|(?i:n/a|n\.a\.?|null|<na>|\\n|#.+)|nan|NaN|NAN|NaT")


def read_labels(table: Table, column: int) -> list[str]:
    labels = [" ".join(text.split()) for text in table.filled_text(column)]
    counts = Counter(labels)
    sure = [name for name in counts if not GAP.fullmatch(name)]
    numeric = bool(sure) and all(map(NUMERAL.fullmatch, sure))
    signs = any(not re.search(r"\w", name) for name in sure)  # "-" is a class beside "+"
    spellings: dict[str, list[str]] = {}
    for name, count in counts.most_common():
        alike = spellings.setdefault(value_key(name), [])
        alike.append(name)
        is_mark = numeric or _MISSING.fullmatch(name) or not (signs or name.isalpha())
        if is_mark and GAP.fullmatch(name):
            problem = (
                f"marks a missing label, in {count} of {len(labels)} rows. Fill them in or delete "
                f"them. If it is a class, rename it"
            )
        elif name != alike[0] and not NUMERAL.fullmatch(name):
            problem = f"may or may not be the class {quoted(alike[0])}. Rename one of them"
        else:
            continue
        raise table.error(labels.index(name), column, f"{quoted(name)} {problem}.")
    if doubtful := [name for name in counts if name.isalpha() and GAP.fullmatch(name)]:
        advice = "If it marks a missing label, delete its rows."
        table.notes.append(f"The label {some_of(doubtful)} was taken as a class. {advice}")
    whole = numeric and not any("." in key for key in spellings)
    classes: dict[str, str] = {}
    for key, alike in spellings.items():
        # "3.0" is "3" if every label is a whole number, but "007" is a name.
        keeps = not whole or (len(alike) == 1 and re.fullmatch("[0-9]+", alike[0]))
        classes |= dict.fromkeys(alike, min(sorted(alike), key=len) if keeps else key)
        if len(alike) > 1:
            table.notes.append(f"The labels {' and '.join(map(quoted, alike))} are one class.")
            table.revised = True
    return [classes[label] for label in labels]


def as_classes(labels: Iterable[object], classes: Sequence[str]) -> list[str]:
    """Each label as `classes` spell it. One that names no class stays as it is, as text.

    >>> as_classes([1, "2.50", " Cat", "dog"], ["1", "2.5", "cat"])
    ['1', '2.5', 'cat', 'dog']
    """
    known = {value_key(name): name for name in classes} | {name: name for name in classes}
    texts = (clean(str(label)) for label in labels)
    return [known.get(text) or known.get(value_key(text), " ".join(text.split())) for text in texts]
