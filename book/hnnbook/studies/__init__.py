"""Every experiment of both papers and our own, each defined once for all its scales.

Each module `<name>_study` has `runs()`, the settings of the runs that the book shows.
"""

from importlib import import_module
from typing import Any

from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.validation import nearest

STUDIES = (
    *("sweeps", "ablation", "variants", "poster"),
    *("classification", "long_tail", "noisy_labels", "few_shot", "sensitivity"),
    *("causes", "plain_head", "from_scratch", "superclass"),
)
#: It takes days on a CPU, so only some of its runs are recorded.
FULL_SCALE = "full_scale"


def study_runs(name: str) -> list[dict[str, Any]]:
    if name not in (names := (*STUDIES, FULL_SCALE)):
        raise SettingsError(f"There is no study {name!r}. {nearest(name, names)}")
    return import_module(f"{__name__}.{name}_study").runs()
