"""The experiments of Fan et al. Stated values come from section 7.1 unless a comment says so.

Chosen values follow the code of the baseline in question. A chosen c is the fixed curvature of
that setting's figures in section 7.3.1, since the tables give none.
"""

from collections.abc import Iterator

from hnnlib.experiments.profiles.recipe import Recipe, chosen, stated

_SGD = chosen(
    optimizer="sgd", momentum=0.9, weight_decay=5e-4, warmup=0.0, augment=True, clip=1.0, seeds=3
)
#: 90 epochs, so that the rate falls tenfold every 30, as stated.
_IMAGENET = (
    _SGD
    | stated(lr_decay="step", batch_size=256, rho=1e-4)
    | chosen(epochs=90, milestones=(1 / 3, 2 / 3), image_size=224, seeds=1)
)

#: Table 2's learning rate, and its radii for CIFAR-10 and CIFAR-100.
_TABLE_2 = {
    "ce": (0.1, {"cifar10": 0.1, "cifar100": 0.2}),
    "drw": (0.1, {"cifar10": 0.5, "cifar100": 0.8}),
    "ldam": (0.1, {"cifar10": 0.8, "cifar100": 0.8}),
    "gcl": (0.1, {"cifar10": 0.5, "cifar100": 0.5}),
    "glmc": (0.01, {"cifar10": 0.05, "cifar100": 0.05}),
}
RATIOS = (200, 100, 50)
#: Section 7.3.1 gives none for long tails. This one is from Table 10's sweep.
_LONG_TAIL_C = 1e-3
#: Tables 5, 10 and 11 name no head, but their "Ours" is Table 4's figure for the plain one.
_HEADLINE_HEAD = chosen(geometry="hnn")
TABLE_9_SWEEP = (0.0, 1e-4, 1e-3, 0.01, 0.1, 0.5, 1.0)
TABLE_10_SWEEP = (0.0, 1e-4, 5e-4, 1e-3, 5e-3)
TABLE_11_RADII = tuple(hundredths / 100 for hundredths in range(1, 11))
TABLE_12_PERIODS = (2, 5, 10)


def classification() -> Iterator[Recipe]:
    """Table 3."""
    for dataset in ("cifar10", "cifar100"):
        for backbone in ("resnet18", "wrn28_2", "pyramidnet110"):
            yield from _arms(_cifar(dataset, backbone))
    imagenet = stated(dataset="imagenet", backbone="imagenet_resnet18", lr=0.1)
    yield from _arms(_IMAGENET | imagenet | chosen(weight_decay=1e-4, val_fraction=0.01, c=0.01))


def long_tail() -> Iterator[Recipe]:
    """Tables 4 to 6."""
    for dataset in ("cifar10", "cifar100"):
        for objective in _TABLE_2:
            for ratio in RATIOS:
                yield from _arms(_cifar_lt(dataset, objective, ratio))
    options = {"resample": 0.2, "reweight": 1.0, "consistency": 10.0, "projector_dim": 256}
    yield from _arms(
        _IMAGENET
        | stated(dataset="imagenet_lt", backbone="imagenet_resnext50", objective="glmc", lr=0.01)
        | chosen(weight_decay=2e-4, objective_options=options, c=_LONG_TAIL_C)
    )


def noisy_labels() -> Iterator[Recipe]:
    """Table 7."""
    clothing = (
        _SGD
        | stated(dataset="clothing1m", backbone="imagenet_resnet50", pretrained=True, epochs=5)
        | chosen(image_size=224, c=0.1, seeds=1)
    )
    emlc = {"lookahead": 1, "teacher_lr": 1.0, "gate_loss": True, "train_on_clean": True}
    yield from _arms(
        clothing
        | stated(objective="emlc", lr=0.1, batch_size=512, rho=0.8)
        | chosen(lr_decay="step", milestones=(0.2,), objective_options=emlc)
    )
    # Multiples of the 5 epochs: 30 for each teacher, and 25 to fine-tune.
    genkl = {"teachers": 5, "teacher_epochs": 6.0, "teacher_lr": 0.01, "finetune_epochs": 5.0}
    yield from _arms(
        clothing
        | stated(objective="genkl", lr=0.001, batch_size=32, rho=0.02)
        | chosen(optimizer="nesterov", weight_decay=1e-3, lr_decay="constant")
        | chosen(objective_options=genkl)
    )


def few_shot() -> Iterator[Recipe]:
    """Table 8."""
    for dataset in ("mini_imagenet", "tiered_imagenet"):
        for shots in (1, 5):
            yield from _arms(_episodes(dataset, shots))


def fixed_curvature() -> Iterator[Recipe]:
    """Tables 9 and 10, whose learned rows are runs of `few_shot` and `long_tail`."""
    fixed = chosen(geometry="clipped", method="sam")
    for shots in (1, 5):
        for c in TABLE_9_SWEEP:
            yield _episodes("tiered_imagenet", shots) | fixed | stated(c=c)
    for dataset in ("cifar10", "cifar100"):
        for c in TABLE_10_SWEEP:
            yield _cifar_lt(dataset, "glmc", 200) | fixed | _HEADLINE_HEAD | stated(c=c)


def sam_radius() -> Iterator[Recipe]:
    """Table 11."""
    for ratio in RATIOS:
        for rho in TABLE_11_RADII:
            recipe = _cifar_lt("cifar100", "glmc", ratio) | stated(rho=rho)
            yield from _ours(recipe | _HEADLINE_HEAD)


def inner_iterations() -> Iterator[Recipe]:
    """Table 12."""
    for backbone in ("resnet18", "wrn28_2"):
        for every in TABLE_12_PERIODS:
            recipe = _cifar("cifar100", backbone) | stated(geometry="clipped") | chosen(seeds=3)
            yield recipe | printed(every)
            yield recipe | chosen(method="learned") | stated(learner_options={"every": every})


def _cifar(dataset: str, backbone: str) -> Recipe:
    rho = {"cifar10": 0.01, "cifar100": 0.005}[dataset]
    return (
        _SGD
        | stated(dataset=dataset, backbone=backbone, lr=0.1, lr_decay="cosine", batch_size=128)
        | stated(rho=rho, epochs=200, seeds=5)  # section 7.6, and the note under Table 3
        | chosen(val_fraction=0.02, c=0.01)
    )


def _cifar_lt(dataset: str, objective: str, ratio: int) -> Recipe:
    lr, radii = _TABLE_2[objective]
    recipe = (
        _SGD
        | stated(dataset=dataset, imbalance=ratio, objective=objective, backbone="resnet32")
        | stated(lr=lr, rho=radii[dataset], lr_decay="cosine", batch_size=64)
        | chosen(epochs=200, weight_decay=2e-4, warmup=0.025, val_fraction=0.05, c=_LONG_TAIL_C)
    )
    if objective != "glmc":
        return recipe
    resample, consistency = (
        (0.0, 1.0) if dataset == "cifar10" else (0.2, 6.0) if ratio == 50 else (0.0, 4.0)
    )
    options = {"resample": resample, "reweight": 1.2, "consistency": consistency}
    # The paper's Euclidean figures are those of GLMC's own "ResNet-32", which is four times wider.
    return recipe | chosen(
        backbone="resnet32x4", weight_decay=5e-3, warmup=0.0, objective_options=options
    )


def _episodes(dataset: str, shots: int) -> Recipe:
    lr = {"mini_imagenet": 0.1, "tiered_imagenet": 0.05}[dataset]
    return (
        _SGD
        | stated(dataset=dataset, objective="maml", lr=lr, batch_size=32, rho=0.01)
        | stated(backbone="resnet12", ways=5, shots=shots)  # Table 8
        | chosen(epochs=60, epoch_episodes=3200, lr_decay="cosine", image_size=84, c=1.0)
        | chosen(queries=15, test_episodes=10_000, seeds=1)
        | chosen(objective_options={"inner_steps": 3, "inner_lr": 0.3})
    )


def _arms(recipe: Recipe) -> Iterator[Recipe]:
    """The columns of Table 3: three baselines, and "Ours" on both hyperbolic heads."""
    for geometry in ("euclidean", "hnn", "clipped"):
        yield recipe | stated(geometry=geometry, method="sgd")
    for geometry in ("hnn", "clipped"):
        yield from _ours(recipe | stated(geometry=geometry))


def _ours(recipe: Recipe) -> Iterator[Recipe]:
    """Algorithm 1 as printed, and hnnlib's corrected learner at its defaults."""
    yield recipe | printed(every=2)
    yield recipe | chosen(method="learned")


def printed(every: int) -> Recipe:
    """T is `every` (section 7.5.2), and J is `steps`, which the paper says is usually 2."""
    return stated(method="paper", learner_options={"every": every, "steps": 2})
