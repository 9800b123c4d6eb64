"""What the book calls data sets, networks and settings. They follow the papers where they can."""

from pathlib import Path
from typing import Any

DATA = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "mnist": "MNIST",
    "fashion_mnist": "Fashion-MNIST",
    "svhn": "SVHN",
    "flowers102": "Flowers-102",
    "cifar_fs": "CIFAR-FS",
    "fc100": "FC100",
    "imagenet": "ImageNet",
    "imagenet_lt": "ImageNet-LT",
    "clothing1m": "Clothing1M",
    "mini_imagenet": "mini-ImageNet",
    "tiered_imagenet": "tiered-ImageNet",
}
NETWORKS = {
    "none": "head alone",
    "linear": "head alone",
    "mlp": "MLP",
    "convnet": "ConvNet",
    "convnet_tiny": "tiny ConvNet",
    "frozen:resnet18.a1_in1k": "frozen ResNet18",
    "resnet12": "ResNet12",
    "resnet18": "ResNet18",
    "resnet32": "ResNet32",
    "resnet32x4": "wide ResNet32",
    "wrn28_2": "WideResNet28-2",
    "pyramidnet110": "PyramidNet110",
    "imagenet_resnet18": "ResNet18",
    "imagenet_resnet50": "ResNet50",
    "imagenet_resnext50": "ResNeXt-50",
}
HEADS = {"euclidean": "Euclidean", "hnn": "plain", "clipped": "clipped"}
BASELINES = {"glmc": "GL-Mixture", "genkl": "GenKL", "protonet": "ProtoNet"}
_SETTINGS = {
    "imbalance": "ratio {:g}",
    "dim": "dimension {}",
    "shots": "{}-shot",
    "c": "from {:g}",
}


def data(settings: dict[str, Any]) -> str:
    """Return the name of a run's data. A path gives its last part.

    >>> data({"dataset": "cifar10", "imbalance": 100}), data({"dataset": "~/photos/birds"})
    ('CIFAR-10-LT', 'birds')
    """
    dataset = settings["dataset"]
    name = DATA.get(dataset, Path(dataset).name or dataset)
    return name + "-LT" * (settings.get("imbalance", 1) > 1) + "N" * _has_human_labels(settings)


def network(backbone: str) -> str:
    return NETWORKS.get(backbone, backbone)


def baseline(objective: str) -> str:
    return BASELINES.get(objective, objective.upper())


def setting(name: str, value: Any) -> str:
    """Return a setting as it appears in a task's name."""
    if name == "objective":
        return baseline(value)
    return HEADS[value] if name == "geometry" else _SETTINGS.get(name, "{}").format(value)


def _has_human_labels(settings: dict[str, Any]) -> bool:
    return isinstance(settings.get("noise"), str)
