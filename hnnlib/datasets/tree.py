"""A synthetic data set whose classes are subtrees of a tree in the hyperbolic plane.

It is built so that a curvature near 0 is the wrong choice.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from hnnlib.datasets.data import Data, Split
from hnnlib.nn import geometry

BRANCHES = 3
DEPTH = 4
#: An edge's length, and the samples' standard deviation about their node. Both are hyperbolic
#: distances at c = 1.
EDGE_LENGTH = 1.3
SPREAD = 0.2
SUBTREES = ("root/1/2", "root/2/2", "root/3/2")
TRAIN_SAMPLES, TEST_SAMPLES = 4000, 10_000


@cache
def planted_tree() -> Data:
    """Return points near a tree's nodes, labelled by which of three subtrees holds them, if any.

    Samples are 2-D tangent vectors at the origin. A geodesic separates each subtree from the rest
    of the tree. No straight line does, because the subtree lies between its siblings.
    """
    nodes = tree_nodes()
    centres = torch.stack(list(nodes.values()))
    labels = torch.tensor([_label(name) for name in nodes])
    generator = np.random.RandomState(0)

    def draw(count: int) -> Split:
        chosen = torch.from_numpy(generator.randint(len(nodes), size=count))
        noise = torch.from_numpy(generator.normal(0, SPREAD / 2, (count, 2)))
        points = geometry.mobius_add(centres[chosen], geometry.expmap0(noise, 1), 1)
        return Split(geometry.logmap0(points, 1).float(), labels[chosen])

    return Data(draw(TRAIN_SAMPLES), None, draw(TEST_SAMPLES), (*SUBTREES, "elsewhere"))


def _label(node: str) -> int:
    return next((i for i, top in enumerate(SUBTREES) if node.startswith(top)), len(SUBTREES))


def tree_nodes() -> dict[str, Tensor]:
    """Return each node's point in the Poincaré disk, by a path such as "root/1/2".

    This is Sarkar's (2011) construction, in which a node's neighbours surround it at equal angles.
    """
    nodes = {"root": torch.zeros(2, dtype=torch.float64)}
    level = ["root"]
    for depth in range(DEPTH):
        for name in level:
            parent = nodes.get(name.rpartition("/")[0], nodes[name])
            back = geometry.mobius_add(-nodes[name], parent, 1)
            for child in range(1, BRANCHES + 1):
                turn = 2 * math.pi * child / (BRANCHES + (depth > 0))
                angle = math.atan2(back[1], back[0]) + turn
                edge = math.tanh(EDGE_LENGTH / 2) * back.new_tensor(
                    [math.cos(angle), math.sin(angle)]
                )
                nodes[f"{name}/{child}"] = geometry.mobius_add(nodes[name], edge, 1)
        level = [name for name in nodes if name.count("/") == depth + 1]
    return nodes
