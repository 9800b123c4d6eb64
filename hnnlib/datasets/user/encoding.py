"""The encoding of a text file, as spreadsheets on any system save one."""

from pathlib import Path

import chardet

from hnnlib.errors import DataError

WESTERN = "cp1252"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

#: A table has too few words to tell one legacy encoding from another, so only one is on offer.
_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", WESTERN),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)


def detect_encoding(
    path: Path, content: bytes | None = None, given: str | None = None, legacy: str | None = None
) -> str:
    """An encoding that decodes the file: `given`, or Unicode, or else `legacy` or Windows-1252."""
    content = path.read_bytes() if content is None else content
    found = given or chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_CANDIDATES, compat_names=False
    ).get("encoding")
    encoding = found if given or found not in (None, WESTERN) else legacy or WESTERN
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
