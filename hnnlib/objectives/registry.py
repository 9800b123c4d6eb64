"""The objectives that a run can name."""

from importlib import import_module

from hnnlib.objectives.base import Objective

#: Each name's module and class, imported when first asked for.
OBJECTIVES = {
    "ce": ("base", "Objective"),
    "drw": ("drw", "DRW"),
    "ldam": ("ldam", "LDAM"),
    "gcl": ("gcl", "GCL"),
    "glmc": ("glmc", "GLMC"),
    "emlc": ("emlc", "EMLC"),
    "genkl": ("genkl", "GenKL"),
    "maml": ("few_shot", "MAML"),
    "protonet": ("few_shot", "ProtoNet"),
}


def find_objective(name: str) -> type[Objective]:
    module, attribute = OBJECTIVES[name]
    return getattr(import_module(f"hnnlib.objectives.{module}"), attribute)
