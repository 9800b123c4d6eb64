"""The command line: train one run, predict with a saved model, or check a device."""

import io
import json
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import hnnlib
from hnnlib._utils import distributed
from hnnlib._utils.files import atomic_path
from hnnlib.errors import HnnlibError, SettingsError

USAGE = """usage: python -m hnnlib [name=value ...]
       torchrun --nproc-per-node N -m hnnlib [name=value ...]
       python -m hnnlib predict MODEL DATA [output=predictions.csv] [name=value ...]
       python -m hnnlib check [device=auto] [report=hnnlib-check.txt] [only=TEXT]

With no command, it trains one run, or reads the run's record if there is one. It then prints the
run's id and metrics as JSON. torchrun spreads that one run over several processes.

`predict` applies a saved model to a table, a folder of images or an .npz file. It writes the
classes and their probabilities as CSV, to `output` or else to standard output. It also takes device
and, for a table, encoding, sheet, header_row, decimal, gap_marks and zero_marks.

`check` tests every method, objective and diagnostic on the device, and writes a report.

These are the settings of a run. Write a list as a,b and a dict as JSON.
"""


def main(arguments: Sequence[str]) -> None:
    run = hnnlib.run
    if {"-h", "--help"} & set(arguments):
        from hnnlib.experiments.planning.settings import Execution, Settings

        fields = Settings.model_fields | Execution.model_fields
        print(USAGE, *(f"  {name:20}{f.description}" for name, f in fields.items()), sep="\n")
        return
    if arguments and arguments[0] == "check":
        return _check(_settings(arguments[1:]))
    if arguments and arguments[0] == "predict":
        return _predict(arguments[1:3], _settings(arguments[3:]))
    record = run(**_settings(arguments))
    summary = {"id": record.id, "metrics": record.metrics}
    if record.model_path is not None:
        summary["model_path"] = str(record.model_path)
    if distributed.rank() == 0:
        print(json.dumps(summary))


def _predict(paths: Sequence[str], options: dict[str, str | None]) -> None:
    from hnnlib.datasets.user.table_files import TABLE_SUFFIXES, TEXT_SUFFIXES

    if len(paths) < 2:
        raise SettingsError(
            "predict needs a model and data. Run: python -m hnnlib predict MODEL DATA"
        )
    output = Path(name).expanduser() if (name := options.pop("output", None)) else None
    if output and _would_lose(output, Path(paths[1]).expanduser()):
        raise SettingsError(f"output={name} would overwrite an input, or another file of yours.")
    if output and output.suffix.lower() in {*TABLE_SUFFIXES} - {*TEXT_SUFFIXES}:
        raise SettingsError(f"predict writes plain CSV, so output={name} should end in .csv.")
    model = hnnlib.load(paths[0], device=options.pop("device", None) or "cpu")
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        model.write_csv(paths[1], buffer := io.StringIO(), **options)
    for note in notes or ():
        print(note.message, file=sys.stderr)
    text = buffer.getvalue()
    # Without a byte order mark, Excel would read UTF-8 in the system's own code page.
    content = text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")
    if output is None:
        sys.stdout.buffer.write(content)
        return
    with atomic_path(output) as scratch:
        scratch.write_bytes(content)


def _would_lose(output: Path, data: Path) -> bool:
    """Return whether writing to `output` would overwrite anything but earlier predictions.

    Any other file may be a model or someone's data.
    """
    if not output.is_file() or not output.stat().st_size:
        return False
    with output.open("rb") as file:
        is_ours = re.match(rb'(\xef\xbb\xbf)?"(row|file|index)",.*"class","p\(', file.read(2**16))
    return not is_ours or (data.exists() and output.samefile(data))


def _check(options: dict[str, str | None]) -> None:
    from hnnlib.experiments.check import self_check

    if unknown := options.keys() - {"device", "report", "only"}:
        raise SettingsError(
            f"check takes device, report and only, not {', '.join(sorted(unknown))}."
        )
    if not self_check(**{name: str(value) for name, value in options.items()}):
        sys.exit(1)


def _settings(arguments: Sequence[str]) -> dict[str, str | None]:
    """Return the `name=value` arguments as a dict."""
    settings: dict[str, str | None] = {}
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if not equals or name.startswith("-"):
            raise SettingsError(f"Expected name=value, such as epochs=5, but got {argument!r}.")
        settings[name] = None if value == "None" else value
    return settings


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (HnnlibError, ImportError, OSError) as error:
        sys.exit(f"{type(error).__name__}: {error}")
