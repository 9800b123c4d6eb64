"""The encoding of a text file, as spreadsheets on any system save one."""

import re
from itertools import islice
from pathlib import Path

import chardet

from hnnlib.errors import DataError

WESTERN = "cp1252"
_READ = (
    *("ascii", "utf-8", "utf-8-sig", WESTERN),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
_REFUSED = (*(f"cp{n}" for n in (*range(1250, 1258), 874, 932, 949)), "gb18030", "big5", "macroman")
#: Signs say nothing of a file's language.
_SIGNS = re.compile("m³|[€£°µ±×½¼²ºª‘’“”–—…«»\xa0]")


def detect_encoding(
    path: Path, content: bytes | None = None, given: str | None = None, legacy: str | None = None
) -> str:
    """Return `given`, or the file's kind of Unicode, or else `legacy` or Windows-1252."""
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
    """A table has few words, so chardet's guess may refuse a file, but never decodes one."""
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
