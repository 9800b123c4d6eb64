"""What produced a measurement: the commit, the libraries and the hardware."""

import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import hnnlib

PACKAGE = Path(hnnlib.__file__).parent
LIBRARIES = ("torch", "torchvision", "geoopt", "timm", "numpy", "scipy")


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
