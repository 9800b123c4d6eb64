"""The header and cells of a text table, a workbook or a Parquet file."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd

from hnnlib.datasets.user.cells import clean, name_key
from hnnlib.datasets.user.encoding import WESTERN, WORKBOOK_SUFFIXES, detect_encoding
from hnnlib.datasets.user.reading import quoted
from hnnlib.errors import DataError

MAX_BYTES = 2 * 2**30
MAX_COLUMNS = 100_000
HEADER_WITHIN_ROWS = 100

_SEPARATORS = "\t;|,"


def _unzipped(path: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(path)
    files = [name for name in archive.namelist() if not re.search(r"(^|/)\.|/$", name)]
    if len(files) != 1:
        raise DataError(f"{path} holds {len(files)} files, not one table. Unpack it first.")
    return archive.open(files[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat"), lambda path: path.open("rb")),
    **{".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _unzipped},
}
TABLE_SUFFIXES = (*_OPENERS, *WORKBOOK_SUFFIXES, ".parquet", ".pq")


@dataclass
class Grid:
    names: list[str]
    #: Those below the header. There may be more columns than names.
    cells: pd.DataFrame
    #: As a spreadsheet counts. It is 0 where the names are not a row.
    header_row: int = 0
    separator: str | None = None
    notes: list[str] = field(default_factory=list)


def read_grid(path: Path, wanted: Sequence[str], encoding: str | None, legacy: str | None) -> Grid:
    suffix = path.suffix.lower()
    try:
        if suffix in _OPENERS:
            with _OPENERS[suffix](path) as file:
                pieces = iter(lambda: file.read(2**20), b"")
                content = b"".join(islice(pieces, MAX_BYTES // 2**20 + 1))
            if len(content) > MAX_BYTES:
                raise DataError(
                    f"{path} is over the limit of {MAX_BYTES // 2**30} GiB for a table. "
                    f"Save the data as an .npz file."
                )
            return _text(path, content, wanted, encoding, legacy)
        if suffix in WORKBOOK_SUFFIXES:
            return _workbook(path, wanted)
        return frame_grid(pd.read_parquet(path), wanted)
    except DataError:
        raise
    except Exception as error:  # each format's library has errors of its own for a damaged file
        cause = str(error).rstrip(".") or type(error).__name__
        raise DataError(f"Cannot read {path} as a {suffix} table: {cause}.") from error


def frame_grid(frame: pd.DataFrame, wanted: Sequence[str]) -> Grid:
    """The index holds row names, unless it has the name of a column that is wanted."""
    lacking = set(map(name_key, wanted)) - {name_key(str(name)) for name in frame.columns}
    if levels := [name for name in frame.index.names if name and name_key(str(name)) in lacking]:
        frame = frame.reset_index(levels)
    return Grid([str(name) for name in frame.columns], frame)


def _workbook(path: Path, wanted: Sequence[str]) -> Grid:
    """The first sheet with the most of the wanted names."""
    with pd.ExcelFile(path) as book:
        options: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False}
        tops = pd.read_excel(book, None, nrows=HEADER_WITHIN_ROWS, **options)
        headers = {name: _header(top.to_numpy().tolist(), wanted) for name, top in tops.items()}
        sheet = max(headers, key=lambda name: (headers[name][0], bool(headers[name][2])))
        _, row, names = headers[sheet]
        cells = pd.read_excel(book, sheet, **options).iloc[row:]
    notes = [f"Of the {len(tops)} sheets, {sheet!r} was read."] if len(tops) > 1 else []
    return Grid(names, cells, row, None, notes)


def _text(
    path: Path, content: bytes, wanted: Sequence[str], given: str | None, legacy: str | None
) -> Grid:
    encoding = detect_encoding(path, content, given, legacy)
    file = io.TextIOWrapper(io.BytesIO(content), encoding)
    lines = [line.lstrip("\ufeff") for line in file.readlines(2**20)[:HEADER_WITHIN_ROWS]]
    separator = _separator(lines or [""], wanted)
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    _, row, names = _header(csv.reader(lines, **dialect), wanted)
    if names[:1] == ["#"] and separator == " ":
        del names[0]  # numpy.savetxt writes the header as a comment
    next(islice(above := csv.reader(lines, **dialect), row, row), None)
    file.seek(0)
    lengths = _row_lengths(path, islice(file, above.line_num, None), row, dialect)
    if (width := max(len(names), *lengths, 1)) > MAX_COLUMNS:
        raise DataError(f"{path} is over the limit of {MAX_COLUMNS:,} columns.")
    file.seek(0)
    for _ in range(above.line_num):
        file.readline()
    dialect |= {"names": range(width), "na_filter": False, "skip_blank_lines": False}
    grid = Grid(names, pd.read_csv(file, dtype="string[pyarrow]", **dialect), row, separator)
    if lengths == {len(names) + 1} and _has_row_names(grid, lines[above.line_num :]):
        names.insert(0, "")
        grid.notes.append("The rows have one cell more than the header: the first is their name.")
    if encoding == WESTERN != given and (word := re.search(rb"\w*[\x80-\xff]\w*", content)):
        word = re.compile(rb"[\w\x80-\xff]+").match(content, word.start()) or word
        grid.notes.append(
            f"The file is not UTF-8, so it was read as Windows-1252, which gives "
            f"{quoted(word[0].decode(WESTERN))}. If that is wrong, name its encoding with a "
            f"setting such as encoding='cp1250'."
        )
    return grid


def _header(rows: Iterable[list[Any]], wanted: Sequence[str]) -> tuple[int, int, list[str]]:
    """The count of wanted names in the row that has most of them, its number, and its cells."""
    wanted_keys = set(map(name_key, wanted))
    best: tuple[tuple[int, int], int, list[str]] = (0, 0), 0, []
    for row, cells in enumerate(rows, 1):
        keys = [name_key(str(cell)) for cell in cells]
        matches, width = len(wanted_keys.intersection(keys)), 1 + sum(map(bool, keys[1:]))
        # With no match, the first row of several cells is the header.
        if any(keys) and (score := (matches, width if matches else min(width, 2))) > best[0]:
            best = score, row, list(map(str, cells))
    return best[0][0], *best[1:]


def _separator(lines: list[str], wanted: Sequence[str]) -> str:
    """Sniffed in the header alone, since titles, decimal commas and short rows would mislead."""
    if declared := re.match(r'"?sep=(.)', lines[0], re.IGNORECASE):
        return declared[1]
    keys = set(map(name_key, wanted))
    header = max(lines, key=lambda line: _as_header(line, keys)[0])
    if not (marks := _as_header(header, keys)[1]):
        return "\t"  # a single column
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    return sniffer.sniff(header, marks).delimiter


def _as_header(line: str, keys: set[str]) -> tuple[tuple[int, ...], str]:
    """How well a line would serve as the header, and the marks beside the wanted names in it."""
    is_one_name = name_key(line.replace('"', "")) in keys
    unspaced = is_one_name or bool(set(_SEPARATORS) & set(re.sub('"[^"]*"', "", line)))
    pieces = re.split(f"([{_SEPARATORS if unspaced else ' '}])", line.strip(" \n"))
    cells, marks = pieces[::2], ["", *pieces[1::2], ""]
    hits = [n for n, cell in enumerate(cells) if name_key(cell.replace('"', "")) in keys]
    width = sum(map(bool, cells))
    # A title's words may include a wanted name, so spaces count least.
    rank = (1 + unspaced, len(hits), width) if hits else (0, width > 1, unspaced)
    return rank, "".join([marks[n] + marks[n + 1] for n in hits] or marks)


def _row_lengths(path: Path, lines: Iterable[str], row: int, dialect: dict[str, Any]) -> set[int]:
    """pandas must be told the longest, and it would let a stray quotation mark swallow rows."""
    lengths = set()
    try:
        for cells in csv.reader(lines, strict=True, **dialect):
            row += 1
            if any(map(clean, cells)) or len(cells) > 1:
                lengths.add(len(cells))
    except csv.Error as error:
        raise DataError(
            f"{path}, row {row + 1}: a quotation mark is misplaced or never closed ({error})."
        ) from None
    return lengths


def _has_row_names(grid: Grid, lines: list[str]) -> bool:
    """As R writes them. A stray separator in every row, such as a decimal comma, looks alike."""
    first, last = (grid.cells.iloc[:, end][grid.cells[0] != ""] for end in (0, -1))
    if not first.is_unique or not any(map(clean, last)):
        return False
    counts = len(first) > 2 and set(first) <= set(map(str, range(len(first) + 1)))
    named = "".join(lines[:1]).startswith('"') or not first.str.match(r"[-+\d]").any()
    return bool(counts or named or (grid.separator not in (",", " ") and first.str.isdigit().all()))
