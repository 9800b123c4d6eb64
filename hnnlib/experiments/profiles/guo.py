"""The studies on Guo et al.'s poster, which names its comparisons but hardly any setting."""

from collections.abc import Iterator

from hnnlib.experiments.profiles.recipe import Recipe, chosen, stated

OTHER_SET = {"cifar10": "cifar100", "cifar100": "cifar10"}
GEOMETRIES = ("euclidean", "hnn", "clipped")
DIMENSIONS = (2, 4, 8, 16, 64)
RADII = (0.1, 0.5, 1.0, 2.0, 5.0, 15.0)
#: Fan et al.'s CIFAR schedule, which they say is Guo et al.'s. The poster's formulas have c = 1.
TRAINING = (
    stated(c=1.0)
    | chosen(dataset="cifar10", backbone="wrn28_2", method="sgd", clip=1.0, seeds=3)
    | chosen(epochs=200, batch_size=128, lr=0.1, lr_decay="cosine", warmup=0.0, augment=True)
    | chosen(optimizer="sgd", momentum=0.9, weight_decay=5e-4, val_fraction=0.02)
)


def gradients() -> Iterator[Recipe]:
    """Gradient size near the boundary, without and with the poster's Riemannian factor."""
    for geometry in ("hnn", "clipped"):
        recipe = TRAINING | stated(geometry=geometry)
        yield recipe | _measured("cifar10")
        yield recipe | stated(rescale_gradient=True) | chosen(diagnostics=["gradients"])


def robustness() -> Iterator[Recipe]:
    """FGSM, PGD and out-of-distribution detection."""
    for dataset in OTHER_SET:
        for geometry in GEOMETRIES:
            yield TRAINING | stated(dataset=dataset, geometry=geometry) | _measured(dataset)


def dimension() -> Iterator[Recipe]:
    """Accuracy against the dimension of the embedding."""
    for dim in DIMENSIONS:
        for geometry in GEOMETRIES:
            yield TRAINING | stated(geometry=geometry) | chosen(dim=dim)


def clipping_radius() -> Iterator[Recipe]:
    """Accuracy against the clipping radius."""
    for clip in RADII:
        yield TRAINING | stated(geometry="clipped") | chosen(clip=clip)


def _measured(dataset: str) -> Recipe:
    # All at once, since asking a recorded run for a further diagnostic trains it again.
    return chosen(diagnostics=["gradients", "attacks", f"ood:{OTHER_SET[dataset]}"])
