"""The objectives that a run can name."""

from hnnlib.objectives import drw, emlc, episodic, gcl, genkl, glmc
from hnnlib.objectives.base import Objective

OBJECTIVES: dict[str, type[Objective]] = {
    "ce": Objective,
    "drw": drw.DRW,
    "ldam": drw.LDAM,
    "gcl": gcl.GCL,
    "glmc": glmc.GLMC,
    "emlc": emlc.EMLC,
    "genkl": genkl.GenKL,
    "maml": episodic.MAML,
    "protonet": episodic.ProtoNet,
}


def find_objective(name: str) -> type[Objective]:
    return OBJECTIVES[name]
