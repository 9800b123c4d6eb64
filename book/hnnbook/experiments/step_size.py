"""The study that chose Eq. 132's default step size for each head, on validation data."""

from dataclasses import replace

from hnnbook.experiments import long_tail, methods
from hnnbook.experiments.definition import Experiment, Settings, Task
from hnnbook.experiments.methods import PAPER, SAM


def steps(*sizes: float) -> dict[str, Settings]:
    return {f"Step size {n:g}": PAPER | {"learner_options": {"every": 2, "lr": n}} for n in sizes}


SHORT = methods.TINY | {"train_size": 2500, "val_fraction": 0.2, "epochs": 10, "batch_size": 64}
LONG_TAILS = [
    Task(
        "CIFAR-100-LT from scratch",
        SHORT,
        stated=long_tail.frozen("cifar100", objective, 100).stated,
        shown=long_tail.SHOWN,
        # With DRW's radius of 0.8, SAM alone cannot train this network under a plain head.
        by_head={"hnn": {"rho": 0.05}},
    )
    for objective in ("ce", "drw")
]
#: A plain head's hypergradient is largest at a high learning rate, so this task has one.
FAST = Task("CIFAR-10 from scratch", SHORT | {"dataset": "cifar10", "rho": 0.01, "lr": 0.1})
#: Each head also tries two step sizes of its own.
FURTHER = {"clipped": steps(0.01, 0.1), "hnn": steps(1e-5, 1e-6)}


def with_head(head: str, *tasks: Task) -> list[Task]:
    return [replace(task.showing(geometry=head), controls=FURTHER[head]) for task in tasks]


STEP_SIZE = Experiment(
    rows=steps(1e-3, 1e-4),
    controls={"SAM alone": SAM},
    tasks=[*with_head("clipped", *LONG_TAILS), *with_head("hnn", *LONG_TAILS, FAST)],
    tuned=False,
    paper={"tasks": [*with_head("clipped", long_tail.MAIN), *with_head("hnn", long_tail.MAIN)]},
)
