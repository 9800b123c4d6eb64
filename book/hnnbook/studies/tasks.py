"""The settings and tasks that several studies share."""

from hnnbook.studies.arms import Task
from hnnbook.studies.recipe import chosen, stated

# At the paper's scale, stated values come from its section 7.1 unless a comment says otherwise.
# Chosen values follow the code of the baseline in question. A chosen c is the fixed curvature of
# that setting's figures in section 7.3.1, since the tables give none.
PAPER_SGD = chosen(
    optimizer="sgd", momentum=0.9, weight_decay=5e-4, warmup=0.0, augment=True, clip=1.0, seeds=3
)
#: 90 epochs, so that the rate falls tenfold every 30, as stated. Its results have no deviation.
PAPER_IMAGENET = (
    PAPER_SGD
    | stated(lr_decay="step", batch_size=256, rho=1e-4)
    | chosen(epochs=90, milestones=(1 / 3, 2 / 3), image_size=224, seeds=1)
)

FEATURES = {"backbone": "frozen:resnet18.a1_in1k"}
_FROZEN = FEATURES | {"train_size": 10_000}
FROZEN_CIFAR10 = Task("CIFAR-10 features", _FROZEN | {"dataset": "cifar10"})
FROZEN_CIFAR100 = Task("CIFAR-100 features", _FROZEN | {"dataset": "cifar100"})
CONVNET = Task(
    "CIFAR-10 ConvNet",
    {"dataset": "cifar10", "backbone": "convnet", "train_size": 5000, "epochs": 10},
    sweep=(1e-4, 0.01, 1.0),
)
# Without augmentation, these schedules fit the training set. Only then has SAM anything to do.
SCRATCH = {"backbone": "convnet_tiny", "train_size": 5000, "augment": False, "batch_size": 128}
#: The plain head's rate was also the best of those tried at the poster's c = 1.
SCRATCH_RATES = {"euclidean": 0.3, "clipped": 0.3, "hnn": 0.1}
SCRATCH_CIFAR10 = Task(
    "CIFAR-10 from scratch", SCRATCH | {"dataset": "cifar10", "epochs": 12}, rates=SCRATCH_RATES
)
SCRATCH_CIFAR100 = Task(
    "CIFAR-100 from scratch", SCRATCH | {"dataset": "cifar100", "epochs": 18}, rates=SCRATCH_RATES
)
DIGITS = Task("Digits MLP", {"dataset": "digits"})
# The tree's boundaries lie far from the origin, so its shifts must be free to travel.
TREE = Task(
    "Planted tree", {"dataset": "tree", "geometry": "hnn", "shift_scale": 1.0, "epochs": 100}
)
