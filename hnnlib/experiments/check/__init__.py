"""`python -m hnnlib check`: the engine tests itself on a device, against the CPU in float64."""

import json
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from hnnlib.experiments.check import pace, trials
from hnnlib.experiments.planning.devices import choose_device
from hnnlib.experiments.store.provenance import provenance


def self_check(device: str = "auto", report: Path | str = "hnnlib-check.txt") -> bool:
    """Print a line for each trial as it ends, write them all to `report`, and say if all passed."""
    failures: list[str] = []
    with Path(report).open("w", encoding="utf-8") as file:
        for line in _lines(device, failures):
            print(line, flush=True)
            print(line, file=file, flush=True)  # a trial may crash the process
    return not failures


def _lines(name: str, failures: list[str]) -> Iterator[str]:
    device, reason = choose_device(name)
    made = provenance(device, 0)
    yield f"Device: {device} ({made['hardware']}, {made['threads']} threads). {reason}"
    yield f"Commit: {made['commit']}. CUDA: {torch.version.cuda}. Date: {made['date']}."
    yield f"Versions: {json.dumps(made['versions'])}\n"
    with tempfile.TemporaryDirectory() as folder:
        every = trials.every_trial(device, Path(folder)) | pace.every_trial(device)
        for title, trial in every.items():
            try:
                with warnings.catch_warnings(action="ignore"):
                    outcome = f"ok    {title}: {trial()}"
            except trials.NotApplicable as why:
                outcome = f"skip  {title}: {why}"
            except Exception as error:
                outcome = f"FAIL  {title}: {type(error).__name__}: {error}"
                failures.append(f"{title}\n{traceback.format_exc(limit=-4)}")
            yield outcome
    yield from (f"\n{failure}" for failure in failures)
    yield f"\n{len(failures)} of {len(every)} trials failed."
