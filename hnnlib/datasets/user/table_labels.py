"""A table's column of labels, with the slips that would pass for classes of their own."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from hnnlib.datasets.user.cells import GAP, NUMERAL, clean, value_key
from hnnlib.datasets.user.reading import quoted, some_of
from hnnlib.datasets.user.table import Table

#: These mark a missing label among numbers, but can name a class among words.
_WORDS = re.compile("(?i:none|unknown|missing|nat)|Nan?")


def read_labels(table: Table, column: int) -> list[str]:
    labels = [" ".join(text.split()) for text in table.filled_text(column)]
    if column in map(table.find, table.options.categories):
        return labels
    counts = Counter(labels)
    marks = set(filter(GAP.fullmatch, counts))
    numeric = len(marks) < len(counts) and all(map(NUMERAL.fullmatch, counts.keys() - marks))
    if not numeric and (words := set(filter(_WORDS.fullmatch, marks))):
        table.notes.append(f"The label {some_of(sorted(words))} was taken as a class.")
        marks -= words
    marks |= counts.keys() & set(table.options.gap_marks)
    if not all(re.search(r"\w", name) for name in counts.keys() - marks):  # "-" beside "+"
        marks = {name for name in marks if re.search(r"\w", name)}
    spellings: dict[str, list[str]] = {}
    for name, count in counts.most_common():
        alike = spellings.setdefault(key := value_key(name), [])
        alike.append(name)
        # 1.50 is surely 1.5, but 1.10 may be the version after 1.9.
        is_round = NUMERAL.fullmatch(name) and re.fullmatch(r"-?\d+(\.[27]?5)?", key)
        if name in marks:
            problem = f"marks a missing label, in {count} rows. Fill them in or delete them"
        elif name != alike[0] and not is_round:
            problem = f"may or may not be the class {quoted(alike[0])}. Spell each class one way"
        else:
            continue
        advice = f"If each spelling is a class, pass categories=[{table.names[column]!r}]."
        raise table.error(labels.index(name), column, f"{quoted(name)} {problem}. {advice}")
    whole = numeric and not any("." in key for key in spellings)
    classes: dict[str, str] = {}
    for key, alike in spellings.items():
        # "3.0" is "3" if every label is a whole number, but "007" is a name.
        keeps = not whole or (len(alike) == 1 and re.fullmatch("[0-9]+", alike[0]))
        classes |= dict.fromkeys(alike, min(sorted(alike), key=len) if keeps else key)
        if len(alike) > 1:
            table.notes.append(f"The labels {' and '.join(map(quoted, alike))} are one class.")
    return [classes[label] for label in labels]


def as_classes(labels: Iterable[object], classes: Sequence[str]) -> list[str]:
    """Each label as `classes` spell it. One that names no class stays as it is, as text.

    >>> as_classes([1, "2.50", " Cat", "dog"], ["1", "2.5", "cat"])
    ['1', '2.5', 'cat', 'dog']
    """
    known = {value_key(name): name for name in classes} | {name: name for name in classes}
    texts = (clean(str(label)) for label in labels)
    return [known.get(text) or known.get(value_key(text), " ".join(text.split())) for text in texts]
