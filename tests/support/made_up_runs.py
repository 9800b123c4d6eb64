"""Records with chosen contents, for testing how they are shown. They are never written."""

from hnnlib.experiments.planning.settings import Settings
from hnnlib.experiments.store.records import Divergence, Run


def made_up_run(accuracy=80.0, *, classes=("a", "b"), test=200, fields=None, **settings):
    """A run of three epochs. With `accuracy=None` it diverged."""
    lost = accuracy is None
    resolved = {"backbone": "mlp", "epochs": 3, "c": 1.0} | settings
    values = {
        "id": "0123456789abcdef",
        "algorithm_version": 1,
        "status": "diverged" if lost else "completed",
        "divergence": Divergence(step=17, reason="the training loss was nan") if lost else None,
        "settings": Settings().model_dump(mode="json") | resolved,
        "data": {"sizes": {"train": 9, "val": 3, "test": test}, "classes": classes, "notes": []},
        "results": None if lost else {"accuracy": accuracy, "nll": 0.5, "c": 0.25},
        "details": {"steps": 17, "counts": {}, "labels": []},
        "curves": {
            "stage": ["train"] * 3,
            "train_loss": [3.0, 2.0, 1.0],
            "val_accuracy": [50.0, 60.0, 70.0],
            "c": [1.0, 0.5, 0.25],
            "sharpness": [0.1, None, 0.3],
        },
        "diagnostics": {},
        "provenance": {"seconds": 1.5, "hardware": "a processor", "date": "2001-02-03"},
    }
    return Run(**values | (fields or {}))
