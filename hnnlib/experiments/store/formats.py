"""What records, checkpoints and saved models share: strict JSON, a version and migrations."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hnnlib.errors import RecordError

Fields = dict[str, Any]


@dataclass(frozen=True)
class Format:
    """A kind of file. To change its layout, raise `version` and add a migration."""

    name: str
    version: int
    #: What to do about a damaged file.
    remedy: str
    #: `migrations[n]` turns the fields of version n into those of version n + 1.
    migrations: Mapping[int, Callable[[Fields], Fields]] = field(default_factory=dict)

    def parse(self, text: str | bytes, path: Path) -> Fields:
        """The file's JSON object, brought up to the current version."""
        try:
            fields = json.loads(text, parse_float=_finite, parse_constant=_finite)
        except (ValueError, RecursionError) as error:
            raise self.damaged(path, error if text.strip() else "it is empty") from None
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if type(version) is not int or version < 1:
            raise self.damaged(path, "it has no format version")
        if version > self.version:
            raise RecordError(
                f"The {self.name} {path} has format version {version}, but this release of hnnlib "
                f"reads versions up to {self.version}. Upgrade hnnlib."
            )
        for old in range(version, self.version):
            fields = self.migrations[old](fields) | {"format_version": old + 1}
        return fields

    def damaged(self, path: Path, cause: object) -> RecordError:
        if isinstance(cause, ValidationError):
            fault = cause.errors()[0]
            cause = f"{'.'.join(map(str, fault['loc'])) or 'fields'}: {fault['msg']}"
        return RecordError(f"The {self.name} {path} is damaged ({cause}). {self.remedy}")


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(f"{text} is not a finite number")
    return value
