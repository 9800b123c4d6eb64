"""Finding the header and cells of a text table, a workbook or a Parquet file."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import IO, Any

import chardet
import pandas as pd
from openpyxl import Workbook
from pyarrow.parquet import read_metadata

from hnnlib.datasets.request import TableOptions
from hnnlib.datasets.user.cells import clean, name_key
from hnnlib.datasets.user.reading import some_of
from hnnlib.errors import DataError

MAX_BYTES, MAX_ROW_BYTES = 2 * 2**30, 16 * 2**20
MAX_COLUMNS, MAX_CELLS = 100_000, 500_000_000
HEADER_WITHIN_ROWS = 100
READ_AS_WESTERN = "The file is not UTF-8, so it was read with encoding='cp1252'."

Rows = Iterable[Sequence[Any]]

WESTERN = "cp1252"
#: The encodings that are recognised without being named.
_READ = (
    *("ascii", "utf-8", "utf-8-sig", WESTERN),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
#: A file that looks more like one of these than like Windows-1252 must have its encoding named.
_REFUSED = (*(f"cp{n}" for n in (*range(1250, 1258), 874, 932, 949)), "gb18030", "big5", "macroman")
#: These signs are ignored in guessing an encoding, since they say nothing of the language.
_SIGNS = re.compile("m³|[€£°µ±×½¼²ºª‘’“”–—…«»\xa0]")


def _unzipped(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"(^|/)\.|/$", name)]
    if len(names) != 1:
        raise DataError(f"{file.name} holds {len(names)} files, not one table. Unpack it first.")
    return archive.open(names[0])


TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")
_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    **dict.fromkeys(TEXT_SUFFIXES, lambda file: file),
    **{".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _unzipped},
}
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (*_UNPACKERS, *_WORKBOOKS, ".parquet", ".pq")


@dataclass
class Grid:
    """A table's column names and cells, as they were found in its file."""

    names: list[str]
    #: The cells below the header. Rows have their numbers in a spreadsheet, and columns count from
    #: 0.
    cells: pd.DataFrame
    #: The header's row. It is 0 in a file with no header, and None for Parquet or a DataFrame.
    header_row: int | None = None
    separator: str | None = None
    notes: list[str] = field(default_factory=list)


def read_grid(path: Path, wanted: Sequence[str], options: TableOptions, legacy: str | None) -> Grid:
    """Read a file. Its header is the row with the most `wanted` names, unless `options` give it."""
    suffix = path.suffix.lower()
    try:
        if suffix in _UNPACKERS:
            return _text(path, wanted, options, legacy)
        if suffix in _WORKBOOKS:
            return _workbook(path, wanted, options)
        check_size(path, (shape := read_metadata(path)).num_rows, shape.num_columns)
        return frame_grid(pd.read_parquet(path), wanted)
    except DataError:
        raise
    except Exception as error:  # each format's library has errors of its own for a damaged file
        cause = str(error).rstrip(".") or type(error).__name__
        raise DataError(f"Cannot read {path} as a {suffix} table: {cause}.") from error


def frame_grid(frame: pd.DataFrame, wanted: Sequence[str]) -> Grid:
    """Return a DataFrame's grid. Its index becomes a column only if it has a `wanted` name."""
    lacking = set(map(name_key, wanted)) - {name_key(str(name)) for name in frame.columns}
    if levels := [name for name in frame.index.names if name and name_key(str(name)) in lacking]:
        frame = frame.reset_index(levels)
    cells = frame.set_axis(range(frame.shape[1]), axis=1).set_axis(range(1, len(frame) + 1))
    return Grid([str(name) for name in frame.columns], cells)


def check_size(what: object, rows: int = 0, columns: int = 0, size: float = 0) -> None:
    """Raise DataError if a table has too many cells, columns or bytes."""
    if size > MAX_BYTES or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        found = "" if size else f", with {rows:,} × {columns:,} cells,"
        raise DataError(
            f"{what}{found} is over the limit for a table: {MAX_BYTES // 2**30} GiB unpacked, "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Save the data as an .npz file."
        )


def _header(rows: Rows, wanted: Sequence[str], given: int | None) -> tuple[int, int, list[str]]:
    """Return the number of wanted names in the header, its row and its cells."""
    wanted_keys = set(map(name_key, wanted))
    best: tuple[tuple[int, int], int, list[str]] = (0, -1), 0, []
    for row, cells in enumerate(islice(rows, HEADER_WITHIN_ROWS), 1):
        names = ["" if cell is None else str(cell) for cell in cells]
        keys = [name_key(name) for name in names if clean(name)]
        matches = len(wanted_keys.intersection(keys))
        # With no match, the first row of several cells is the header.
        rank = matches, len(keys) if matches else min(len(keys), 2)
        if keys and given in (None, row) and rank > best[0]:
            best = rank, row, names
    return best[0][0], *best[1:]


def _cells(path: Path, rows: Rows, row: int, width: int, dtype: Any) -> pd.DataFrame:
    """Return the rows below `row` that are not empty.

    Blank cells at the end of a row are dropped first. Otherwise one stray space far to the right
    would make pandas pad every row to that width.
    """
    parts: list[pd.DataFrame] = []
    part: dict[int, list[Any]] = {}
    try:
        for cells in map(list, rows):
            row += 1
            while cells and (cells[-1] in (None, "") or clean(str(cells[-1])) in ("", "```")):
                cells.pop()
            if len(cells) > width + 100 > 100:
                place = f"{path}, row {row}, column {len(cells)}"
                raise DataError(f"{place}: this cell lies far beyond the table's last column.")
            if cells:
                part[row], width = cells, width or len(cells)
            if len(part) == 1000:  # as lists, text takes several times the memory
                parts.append(_padded(part, dtype))
                check_size(path, 1000 * len(parts), width)
                part = {}
    except csv.Error as error:
        raise DataError(
            f"{path}, row {row + 1}: there is a stray quotation mark ({error})."
        ) from None
    table = pd.concat([*parts, _padded(part, dtype)])
    return table.reindex(columns=range(max(width, table.shape[1])))


def _padded(rows: dict[int, list[Any]], dtype: Any) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(zip_longest(*rows.values()))), list(rows), dtype=dtype)


def _workbook(path: Path, wanted: Sequence[str], options: TableOptions) -> Grid:
    def rows(sheet: str) -> Rows:
        if not isinstance(book.book, Workbook):
            return book.parse(sheet, header=None, dtype=object, na_filter=False).to_numpy()
        book.book[sheet].reset_dimensions()
        return book.book[sheet].iter_rows(values_only=True)

    members = zipfile.ZipFile(path).filelist if zipfile.is_zipfile(path) else []
    check_size(path, size=sum(member.file_size for member in members))
    with pd.ExcelFile(path) as book:
        sheets = [str(name) for name in book.sheet_names]
        named = [s for s in sheets if name_key(s) == name_key(options.sheet or s)]
        headers = {s: _header(rows(s), wanted, options.header_row) for s in named}
        most = max((matches for matches, _, _ in headers.values()), default=0)
        fitting = [s for s in named if 2 * headers[s][0] > most] or named
        if len(fitting) != 1 and (most or options.sheet or options.header_row == 0):
            choice = f"Name one with a setting such as sheet={(fitting or sheets)[-1]!r}."
            raise DataError(f"{path} has the sheets {some_of(sheets, 20)}. {choice}")
        _, row, names = headers[sheet := max(fitting, key=lambda s: len(headers[s][2]))]
        cells = _cells(path, islice(rows(sheet), row, None), row, len(names), object)
    notes = [f"Of the {len(sheets)} sheets, {sheet!r} was read."] if len(named) > 1 else []
    return Grid(names, cells, row, notes=notes)


def _content(path: Path) -> bytes:
    """Return a file's unpacked bytes. A file that would be too large is refused early."""
    pieces: list[bytes] = []
    with path.open("rb") as packed, _UNPACKERS[path.suffix.lower()](packed) as file:
        while piece := file.read(MAX_ROW_BYTES):
            pieces.append(piece)
            check_size(path, size=sum(map(len, pieces)) * path.stat().st_size / packed.tell())
            if len(piece) == MAX_ROW_BYTES and not (b"\n" in piece or b"\r" in piece):
                raise DataError(f"{path} has a row over the limit of {MAX_ROW_BYTES >> 20} MiB.")
    return b"".join(pieces)


def _text(path: Path, wanted: Sequence[str], options: TableOptions, legacy: str | None) -> Grid:
    def split(separator: str, lines: Iterable[str], strict: bool = False) -> Any:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def rank(separator: str) -> tuple[int, ...]:
        with suppress(csv.Error):  # a whole row may be too long for one cell
            matches, _, names = _header(split(separator, top), wanted, options.header_row)
            if matches:  # a title's words may include a wanted name, so spaces count least
                return matches, separator != " ", sum(map(bool, names))
            return 0, sum(any(cells[1:]) for cells in split(separator, top))
        return ()

    encoding = detect_encoding(path, content := _content(path), options.encoding, legacy)
    file = io.TextIOWrapper(io.BytesIO(content), encoding)
    lines = [line.lstrip("\ufeff") for line in file.readlines(2**18)]
    top = lines[:HEADER_WITHIN_ROWS]
    declared = re.match(r'"?sep=(.)', "".join(top), re.IGNORECASE)
    separator = declared[1] if declared else max("\t;|, ", key=rank)
    _, row, names = _header(split(separator, top), wanted, options.header_row)
    if names[:1] == ["#"] and separator == " ":
        del names[0]  # numpy.savetxt writes the header as a comment
    check_size(path, 1, len(names))
    rest = chain(lines, file)
    above = len(list(islice(split(separator, rest), max(row, bool(declared)))))
    cells = _cells(path, split(separator, rest, strict=True), above, len(names), "string[pyarrow]")
    notes = [READ_AS_WESTERN] if encoding == WESTERN and not options.encoding else []
    if names and cells.shape[1] == len(names) + 1 and _has_row_names(cells, top[row:], separator):
        names.insert(0, "")
    return Grid(names, cells, row, separator, notes)


def _has_row_names(cells: pd.DataFrame, lines: list[str], separator: str) -> bool:
    """Return whether the first column holds row names, which R writes with no name in the header.

    A stray separator in every row, such as a decimal comma, also gives the rows one cell too many.
    """
    first = cells[0]
    counts = len(first) > 2 and set(first) <= set(map(str, range(len(first) + 1)))
    named = "".join(lines).startswith('"') or not first.str.match(r"[-+\d]").any()
    numbers = counts or (separator not in ", " and first.str.isdigit().all())
    return bool(first.is_unique and cells.iloc[:, -1].notna().mean() > 0.5 and (named or numbers))


def detect_encoding(
    path: Path, content: bytes | None = None, given: str | None = None, legacy: str | None = None
) -> str:
    """Return the encoding of a text file, or raise DataError if the file is not text in it.

    It is `given` if that is set, and otherwise the kind of Unicode that the file is in. A file that
    is not Unicode is read as `legacy` or, without that, as Windows-1252.
    """
    content = path.read_bytes() if content is None else content
    found = given or chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_READ, compat_names=False
    ).get("encoding")
    encoding = found if given or found not in (None, WESTERN) else legacy or _western(path, content)
    try:
        if "\0" not in content.decode(str(encoding)).rstrip("\0")[:20]:
            return str(encoding)
        row = 1
    except UnicodeDecodeError as error:
        row = content.count(b"\n", 0, error.start) + 1
    raise DataError(
        f"{path}, row {row}: this is not text in {encoding}. Name its encoding with a setting such "
        f"as encoding='cp1250' or 'utf-16-le', or save it as 'CSV UTF-8'. A workbook or a "
        f"compressed file needs its own suffix."
    )


def _western(path: Path, content: bytes) -> str:
    """Return Windows-1252, or raise DataError if the file looks like another encoding.

    A table has too few words for chardet's guess to be trusted. So the guess is only ever used to
    refuse a file, and to suggest a setting.
    """
    words = (match[0] for match in re.finditer(rb"[A-Za-z\x80-\xff]+", content))
    foreign = (w for w in words if not _SIGNS.sub("", w.decode(WESTERN, "replace")).isascii())
    if not (sample := b" ".join(dict.fromkeys(islice(foreign, 2000)))):
        return WESTERN
    found = chardet.detect_all(sample, True, include_encodings=_REFUSED, compat_names=False)
    best = [g["encoding"] or WESTERN for g in found if g["confidence"] == found[0]["confidence"]]
    western, *others = (sample.decode(name, "replace") for name in (WESTERN, *best))
    if western in others:
        return WESTERN
    raise DataError(
        f"{path} is not UTF-8. With encoding='{best[0]}' it holds {others[0][:40]!r}, and with "
        f"encoding='cp1252' {western[:40]!r}. Name its encoding, or save it as 'CSV UTF-8'."
    )
