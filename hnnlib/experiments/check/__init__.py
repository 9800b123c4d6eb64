"""`python -m hnnlib check`: test that hnnlib trains correctly on a device.

Each test is a short run, called a trial. Most compare the device's results with the CPU's in
float64, or with a run that lacks the feature under test.
"""

import json
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch

from hnnlib.errors import SettingsError
from hnnlib.experiments.check import trials
from hnnlib.experiments.executors.pool import Worker
from hnnlib.experiments.planning.devices import choose_device
from hnnlib.experiments.store.provenance import provenance


def self_check(
    device: str = "auto", report: Path | str = "hnnlib-check.txt", only: str = ""
) -> bool:
    """Run the trials on `device`, and return whether they all passed.

    A line is printed, and written to the file `report`, as each trial ends. With `only`, just the
    trials whose titles contain that text are run.
    """
    titles = list(trials.every_trial(choose_device(device).device, Path()))
    if not (chosen := [title for title in titles if only in title]):
        raise SettingsError(f"only={only!r} is in no trial's title. They are: {'; '.join(titles)}.")
    failures: list[str] = []
    with Path(report).open("w", encoding="utf-8") as file:
        for line in _lines(device, chosen, failures):
            print(line, flush=True)
            print(line, file=file, flush=True)  # a trial may crash the process
    return not failures


def _attempt(title: str, device: torch.device, folder: Path) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            return f"ok    {title}: {trials.every_trial(device, folder)[title]()}"
    except trials.NotApplicable as why:
        return f"skip  {title}: {why}"


def _lines(name: str, titles: list[str], failures: list[str]) -> Iterator[str]:
    """Run the trials and yield the report's lines. Each failure is added to `failures`."""
    device, reason = choose_device(name)
    made = provenance(device, 0)
    yield f"Device: {device} ({made['hardware']}, {made['threads']} threads). {reason}"
    yield f"Commit: {made['commit']}. CUDA: {torch.version.cuda}. Date: {made['date']}."
    yield f"Versions: {json.dumps(made['versions'])}\n"
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        attempt = partial(_attempt, device=device, folder=Path(folder))
        # A failure can leave a process unable to use the GPU, so the trials run in a worker.
        if device.type == "cuda":
            stack.callback((worker := Worker()).stop, kill=False)
            attempt = partial(worker.call, attempt)
        for title in titles:
            try:
                outcome = attempt(title)
            except Exception as error:
                outcome = f"FAIL  {title}: {type(error).__name__}: {error}"
                failures.append(f"{title}\n{traceback.format_exc(limit=-4)}")
            yield outcome
    yield from (f"\n{failure}" for failure in failures)
    yield f"\n{len(failures)} of {len(titles)} trials failed."
