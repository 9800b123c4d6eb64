"""Tables 13 and 14: the time and the memory of each method's training step."""

import json
import time
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import torch

from hnnbook.archive import Archive, Missing
from hnnbook.experiments import COSTS, ITEMS
from hnnbook.listing import Entry, list_runs, precision_of
from hnnbook.meters import peak_tensor_bytes, stepper, take_turns
from hnnlib._utils.files import write_whole
from hnnlib.datasets.data import Data
from hnnlib.errors import HnnlibError
from hnnlib.experiments.folders import published_benchmarks
from hnnlib.experiments.planning.devices import resolve_device
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.store.formats import Format
from hnnlib.experiments.store.provenance import provenance
from hnnlib.experiments.training.mixed_precision import isolated
from hnnlib.experiments.training.views import load_data

FILE = "costs.json"
FORMAT = Format("file of costs", 1, "Delete it, and measure again.")
ROUNDS = 5

#: Each method's `values`, one a round, and their `provenance`.
Measurement = dict[str, Any]


def cases(item: str, archive: Archive) -> list[list[Entry]]:
    """Return each task's entries, one for each method."""
    entries = list_runs(ITEMS[item].experiment, archive.given.model_copy(update={"seeds": (0,)}))
    return [list(same) for _, same in groupby(entries, lambda entry: entry.case)]


def key(item: str, case: Sequence[Entry], archive: Archive) -> str:
    return " ".join([COSTS[item], *(archive.plan(entry).id for entry in case)])


def find(item: str, case: Sequence[Entry], archive: Archive) -> Measurement | Missing:
    """Return the task's measurement, from the reader's folder or else the published one."""
    published = read(published_benchmarks()) if archive.given.reuse_published else {}
    try:
        name, own = key(item, case, archive), read(archive.folder)
        if archive.given.train:  # a timing from another kind of device is made again
            kind = resolve_device(archive.given.device).type
            own = {k: found for k, found in own.items() if found["provenance"]["device"] == kind}
    except HnnlibError as error:
        return Missing("blocked", str(error))
    problem = archive.problems.get(name)
    missing = Missing("blocked" if problem else "not yet run", problem)
    return (published | own).get(name, missing)


def measure(item: str, case: Sequence[Entry], archive: Archive) -> None:
    """Measure one task's methods, and add the result to the reader's folder."""
    device, start = resolve_device(archive.given.device), time.perf_counter()
    name = key(item, case, archive)
    meter = _seconds if COSTS[item] == "seconds" else _peak_bytes
    try:
        with isolated(device):
            data, _ = load_data(archive.plan(case[0]), device)
            # Its key is the same on every machine, but its steps are this device's.
            precision = precision_of(case[0].task, archive.given, archive.precision)
            here = archive.where | {"precision": archive.given.settings.get("precision", precision)}
            values = meter({e.method: e.settings | here for e in case}, data, device)
    except (HnnlibError, torch.OutOfMemoryError) as error:
        archive.problems[name] = f"{type(error).__name__}: {error}"
        return
    made = provenance(device, time.perf_counter() - start)
    add({name: {"values": values, "provenance": made}}, archive.folder)


def read(folder: Path) -> dict[str, Measurement]:
    path = folder / FILE
    return FORMAT.parse(path.read_bytes(), path)["measurements"] if path.exists() else {}


def add(measurements: dict[str, Measurement], folder: Path) -> None:
    content = {"format_version": FORMAT.version, "measurements": read(folder) | measurements}
    write_whole(folder / FILE, json.dumps(content, indent=1).encode() + b"\n")


def _alternating(settings: dict[str, Any]) -> dict[str, Any]:
    """So that two steps are one of each kind: without an update of c, and with one."""
    return settings | {"learner_options": settings.get("learner_options", {}) | {"every": 2}}


def _seconds(methods: dict[str, Any], data: Data, device: torch.device) -> dict[str, list[float]]:
    """For each method and round, the mean time of a step over a period of its updates."""
    steps = {name: stepper(_alternating(each), data, device) for name, each in methods.items()}
    calls = {f"{name} {kind}": steps[name] for name in steps for kind in ("plain", "update")}
    take_turns(calls, 1, device)  # the first steps allocate, and pick their kernels
    seconds, means = take_turns(calls, ROUNDS, device), {}
    for name, settings in methods.items():
        # With no learner, both kinds of step count the same.
        period = make_plan(settings).settings.learner_options.get("every", 2)
        pairs = zip(seconds[f"{name} plain"], seconds[f"{name} update"], strict=True)
        means[name] = [((period - 1) * plain + update) / period for plain, update in pairs]
    return means


def _peak_bytes(methods: dict[str, Any], data: Data, device: torch.device) -> dict[str, list[int]]:
    """Of a model's first two steps, since momentum exists from the second, where c is updated."""

    def two_steps(settings: dict[str, Any]) -> None:
        step = stepper(_alternating(settings), data, device)
        step(), step()

    return {name: [peak_tensor_bytes(partial(two_steps, s), device)] for name, s in methods.items()}
