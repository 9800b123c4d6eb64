"""What produced a measurement: the commit, the libraries and the hardware."""

import ast
import hashlib
import json
import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, TypedDict

import torch

import hnnlib
from hnnlib._utils.files import write_whole

PACKAGE = Path(hnnlib.__file__).parent
LIBRARIES = ("torch", "torchvision", "geoopt", "timm", "numpy", "scipy")
#: In a results folder: for each version of hnnlib, the hash of the first code that used the folder.
RELEASES = ".releases"
#: No run's results depend on these packages.
_WITHOUT_EFFECT = {"check", "executors", "store", "trainers"}
_FILES = sorted(
    path
    for path in PACKAGE.rglob("[a-z_]*.py")
    if _WITHOUT_EFFECT.isdisjoint(path.relative_to(PACKAGE).parts)
    and ".ipynb_checkpoints" not in path.parts
)


def provenance(device: torch.device, seconds: float) -> dict[str, Any]:
    return {
        "commit": _commit(),
        "versions": library_versions(),
        "hardware": torch.cuda.get_device_name(device) if device.type == "cuda" else _processor(),
        "device": device.type,
        "threads": torch.get_num_threads(),
        "date": datetime.now(UTC).date().isoformat(),
        "seconds": round(seconds, 2),
    }


@cache
def _commit() -> str | None:
    """HEAD, marked "+modified" if the package differs from it. None outside a checkout."""
    if not (PACKAGE.parent / ".git").exists():
        return None

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.check_output(command, cwd=PACKAGE, text=True, stderr=subprocess.DEVNULL)

    try:
        modified = git("status", "--porcelain", "--untracked-files=no", ".")
        return git("rev-parse", "--short=12", "HEAD").strip() + ("+modified" if modified else "")
    except (OSError, subprocess.CalledProcessError):
        return None


@cache
def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "hnnlib": hnnlib.__version__}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@cache
def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


class Code(TypedDict):
    version: str
    hash: str


def current_code() -> Code:
    """Return hnnlib's version and the hash of its code.

    If a file was edited after the import, either form of it may be running. So both are hashed.
    """
    forms = dict.fromkeys(map(_meaning, (*_IMPORTED, *_sources())))
    digest = hashlib.sha256("".join(forms).encode()).hexdigest()[:16]
    return Code(version=library_versions()["hnnlib"], hash=digest)


def edited_since(then: Code | None, folder: Path) -> bool:
    """Return whether the code was edited since `then`, which is None for the files of 0.1.0.

    Between two versions the code may differ, provided that each is as `folder` first saw it.
    """
    now = current_code()
    if then is not None and (then["hash"] == now["hash"] or then["version"] == now["version"]):
        return then["hash"] != now["hash"]
    first = note_release(folder)
    return any(first.get(c["version"], c["hash"]) != c["hash"] for c in (then, now) if c)


def note_release(folder: Path) -> dict[str, str]:
    """Return the folder's `RELEASES`, with the present version added if it is new."""
    now, first = current_code(), {}
    with suppress(OSError, ValueError):
        first = json.loads((folder / RELEASES).read_bytes())
    if now["version"] not in first:
        first[now["version"]] = now["hash"]
        with suppress(OSError):  # a folder that is only read need not be writable
            write_whole(folder / RELEASES, json.dumps(first).encode())
    return first


def _sources() -> list[bytes]:
    return [_read(path, path.stat().st_mtime_ns) for path in _FILES if path.exists()]


@cache
def _read(path: Path, _modified: int) -> bytes:
    return path.read_bytes()


@cache
def _meaning(source: bytes) -> str:
    with suppress(SyntaxError):  # as in the middle of an edit
        source = _outline(ast.parse(source)).encode()
    return hashlib.sha256(source).hexdigest()


def _outline(node: object) -> str:
    """A syntax tree without docstrings, or the empty fields that each Python adds to `ast.dump`."""
    if isinstance(node, list):
        return "".join([f"{_outline(part) or None}," for part in node if not _is_remark(part)])
    if not isinstance(node, ast.AST):
        return "" if node is None else repr(node)
    fields = [f"{name}={text};" for name in node._fields if (text := _outline(getattr(node, name)))]
    return f"{type(node).__name__}({''.join(fields)})"


def _is_remark(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


_IMPORTED = _sources()
