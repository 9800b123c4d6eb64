"""The top Hessian eigenvalues of a briefly trained ResNet-32, by hnnlib and by two peers.

Each peer is called as its own documentation shows, and all three have a tolerance of 0.001.
"""

import tempfile
from typing import Any

import numpy as np
import pyhessian
import torch
from curvlinops import HessianLinearOperator
from scipy.sparse.linalg import eigsh

import hnnlib
from hnnbook.meters import CPU, take_turns
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.store.saved_models import classifier_state
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.views import load_data

#: curvlinops differentiates with torch.func, so the head is one that any library can take.
SETTINGS = {"dataset": "cifar100", "backbone": "resnet32", "train_size": 2000, "epochs": 3}
_PLAIN = {"geometry": "euclidean", "method": "sgd", "precision": "float32", "device": "cpu"}
#: Few images, because PyHessian takes thousands of products.
BATCHES, BATCH_SIZE = 2, 8


def measure(settings: dict[str, Any] = SETTINGS, k: int = 50) -> dict[str, Any]:
    plan = make_plan(settings | _PLAIN)
    objective = make_objective(plan.settings, load_data(plan, CPU)[0], CPU)
    with tempfile.TemporaryDirectory() as folder:
        run = hnnlib.run(**settings | _PLAIN, results_dir=folder, save_model=True)
        objective.model.load_state_dict(classifier_state(run.model_path))
    model, criterion = objective.model.eval(), torch.nn.CrossEntropyLoss()
    ((x, y),) = objective.diagnostic_batches(BATCHES * BATCH_SIZE)
    batches = list(zip(x.split(BATCH_SIZE), y.split(BATCH_SIZE), strict=True))
    weights, found = list(model.parameters()), {}

    def ours() -> None:
        found["hnnlib"] = hnnlib.top_eigenvalues(
            lambda batch: criterion(model(batch[0]), batch[1]), weights, k, batches=batches
        ).numpy()

    def curvlinops() -> None:
        hessian = HessianLinearOperator(
            model, criterion, weights, batches, check_deterministic=False
        )
        found["curvlinops"] = eigsh(hessian.to_scipy(np.float32), k, which="LA", tol=1e-3)[0]

    def power_iteration() -> None:
        solver = pyhessian.hessian(model, criterion, dataloader=batches, cuda=False)
        found["pyhessian"] = np.array(solver.eigenvalues(top_n=k)[0])

    torch.manual_seed(0)
    calls = {"hnnlib": ours, "curvlinops": curvlinops, "pyhessian": power_iteration}
    seconds = take_turns(calls, 1)
    return {
        "settings": settings | {"batches": BATCHES, "batch_size": BATCH_SIZE},
        "seconds": {name: value for name, (value,) in seconds.items()},
        "eigenvalues": {name: sorted(each.tolist(), reverse=True) for name, each in found.items()},
    }
