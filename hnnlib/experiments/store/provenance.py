"""What produced a run: the commit, the libraries, the hardware and the exact code.

A release that changes results gives the affected runs new ids, but a user's edit of the code does
not. So records and checkpoints hold a hash of the code, which shows whether it was edited after
they were written. Comments, docstrings and layout are not part of the hash.
"""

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
#: The name of a file in a results folder. For each version of hnnlib, it holds the hash of the
#: first code that used the folder.
RELEASES = ".releases"
#: These packages are left out of the hash, since no run's results depend on them.
_WITHOUT_EFFECT = {"check", "executors", "store", "trainers"}
_FILES = sorted(
    path
    for path in PACKAGE.rglob("[a-z_]*.py")
    if _WITHOUT_EFFECT.isdisjoint(path.relative_to(PACKAGE).parts)
    and ".ipynb_checkpoints" not in path.parts
)


def provenance(device: torch.device, seconds: float) -> dict[str, Any]:
    """Return the commit, versions, hardware, date and duration, as a record keeps them."""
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
    """Return the git commit, with "+modified" if hnnlib differs from it, or None without git."""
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

    If a file was edited after it was imported, either form of it may be running, so both are
    hashed.
    """
    forms = dict.fromkeys(map(_code_hash, (*_IMPORTED, *_sources())))
    digest = hashlib.sha256("".join(forms).encode()).hexdigest()[:16]
    return Code(version=library_versions()["hnnlib"], hash=digest)


def edited_since(then: Code | None, folder: Path) -> bool:
    """Return whether the code was edited after a file recorded it as `then`.

    `then` is None for the files of release 0.1.0. An upgrade to another version does not count as
    an edit, provided that the code of each version is what `folder` first saw of it.
    """
    now = current_code()
    if then is not None and (then["hash"] == now["hash"] or then["version"] == now["version"]):
        return then["hash"] != now["hash"]
    first = note_release(folder)
    return any(first.get(c["version"], c["hash"]) != c["hash"] for c in (then, now) if c)


def note_release(folder: Path) -> dict[str, str]:
    """Add the current version to the folder's `RELEASES` file if it is new, and return them all."""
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
def _code_hash(source: bytes) -> str:
    """Return a hash of a file's code that ignores its comments, docstrings and layout."""
    with suppress(SyntaxError):  # as in the middle of an edit
        source = _outline(ast.parse(source)).encode()
    return hashlib.sha256(source).hexdigest()


def _outline(node: object) -> str:
    """Return a syntax tree as text, without its docstrings.

    Unlike `ast.dump`, it leaves out empty fields, which differ between versions of Python.
    """
    if isinstance(node, list):
        return "".join([f"{_outline(part) or None}," for part in node if not _is_docstring(part)])
    if not isinstance(node, ast.AST):
        return "" if node is None else repr(node)
    fields = [f"{name}={text};" for name in node._fields if (text := _outline(getattr(node, name)))]
    return f"{type(node).__name__}({''.join(fields)})"


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


#: The code as it was when hnnlib was imported.
_IMPORTED = _sources()
