"""The rows that most of the paper's tables share, and our controls for them.

ENNs have a Euclidean head, HNNs a plain hyperbolic one, and C-HNNs a clipped one. "Ours" is the
paper's name for its method, which adds two things at once: SAM, and a learned curvature.
"""

from hnnbook.experiments.definition import SAME_SCALE, Settings

CIFAR = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100"}

PLAIN: Settings = {"geometry": "hnn"}
CLIPPED: Settings = {"geometry": "clipped"}
SGD: Settings = {"method": "sgd"}
SAM: Settings = {"method": "sam"}
#: `every` is the paper's T (its section 7.5.2).
PAPER: Settings = {"method": "paper", "learner_options": {"every": 2}}
LEARNER: Settings = {"method": "learned"}
FLAT: Settings = {"c": 0.0, "logit_scale": SAME_SCALE}

ROWS = {
    "ENNs": SGD | {"geometry": "euclidean"},
    "HNNs": SGD | PLAIN,
    "C-HNNs": SGD | CLIPPED,
    "Ours+HNNs": PAPER | PLAIN,
    "Ours+C-HNNs": PAPER | CLIPPED,
}
#: SAM alone never moves c, so it shows what learning c adds. The flat head shows what a ball adds.
CONTROLS = {
    "SAM+HNNs": SAM | PLAIN,
    "SAM+C-HNNs": SAM | CLIPPED,
    "SAM+flat HNNs": SAM | PLAIN | FLAT,
    "SAM+flat C-HNNs": SAM | CLIPPED | FLAT,
}


def pick(*wanted: str) -> dict[str, Settings]:
    """Return the rows and controls of those names."""
    return {name: (ROWS | CONTROLS)[name] for name in wanted}


def fixed(*curvatures: float, name: str = "c") -> dict[str, Settings]:
    """Return a row of SAM at each of those curvatures."""
    return {f"{name} = {c:g}": SAM | {"c": c} for c in curvatures}


# At the paper's scale, stated values are from its section 7.1, and chosen ones follow the code of
# the baseline in question.
RECIPE: Settings = {"momentum": 0.9, "weight_decay": 5e-4, "warmup": 0.0, "augment": True}
#: 90 epochs, so that the learning rate falls tenfold every 30, as stated.
IMAGENET_CHOSEN = RECIPE | {"epochs": 90, "milestones": (1 / 3, 2 / 3), "image_size": 224}
IMAGENET_STATED: Settings = {"lr_decay": "step", "batch_size": 256, "rho": 1e-4}

# The `cpu` profile trains a head on frozen features, or a tiny network on a tenth of CIFAR. That
# has no augmentation, so that it overfits in a few epochs. Only then has SAM anything to do.
FROZEN: Settings = {"backbone": "frozen:resnet18.a1_in1k"}
TINY: Settings = {
    "backbone": "convnet_tiny",
    "train_size": 5000,
    "augment": False,
    "batch_size": 128,
}
