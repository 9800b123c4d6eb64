"""The encoding of a text file, as spreadsheets on any system save one."""

import codecs
import re
from pathlib import Path

from hnnlib.errors import DataError

WESTERN = "cp1252"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")

_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
#: Bytes that Windows-1252 lacks, or more accented letters in a row than its languages have.
_NOT_WESTERN = re.compile(rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{4}")
_SAVE_AS = "Save it as 'CSV UTF-8'."


def detect_encoding(path: Path) -> str:
    content = path.read_bytes()
    if content.startswith(_WORKBOOK_STARTS) or path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise DataError(f"{path} is a workbook or an archive, not a text table. {_SAVE_AS}")
    encoding = next((name for marks, name in _MARKS if content.startswith(marks)), "utf-8")
    even, odd = content[:1000:2].count(0), content[1:1000:2].count(0)
    if encoding == "utf-8" and abs(even - odd) > len(content[:1000]) / 4:
        encoding = "utf-16-be" if even > odd else "utf-16-le"
    try:
        content.decode(encoding)
    except UnicodeDecodeError as error:
        position = error.start
    else:
        return encoding
    if encoding == "utf-8":
        foreign = _NOT_WESTERN.search(content)
        if foreign is None:
            return WESTERN
        position = foreign.start()
    row = content.count(b"\n", 0, position) + 1
    raise DataError(f"{path}, row {row}: the text is neither Unicode nor Windows-1252. {_SAVE_AS}")
