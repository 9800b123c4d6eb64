"""The default folders for data and results."""

from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parents[2]


def data_root() -> Path:
    """Return the checkout's `data/` folder, or `./data` if hnnlib is installed as a package."""
    return (_CHECKOUT if (_CHECKOUT / "book").is_dir() else Path.cwd()) / "data"


def published_results() -> Path:
    return data_root() / "results"


def published_benchmarks() -> Path:
    return data_root() / "benchmarks"


def resolve_data_dir(data_dir: Path | None) -> Path:
    return data_root() / "raw" if data_dir is None else data_dir.expanduser().resolve()


def resolve_results_dirs(results_dir: Path | None) -> list[Path]:
    """Return the folders in which to look for records. New records go to the first.

    Without a `results_dir`, the published records are read too, but never written.
    """
    if results_dir is None:
        return [data_root() / "local", published_results()]
    return [results_dir.expanduser().resolve()]
