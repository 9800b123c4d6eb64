"""The diagnostics that watch every epoch: the test loss, and the size of the gradients."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hnnlib._utils.derivatives import flatten
from hnnlib._utils.model_state import preserved
from hnnlib.backbones.classifier import Classifier
from hnnlib.datasets.batches import in_order
from hnnlib.experiments.diagnostics.diagnostic import Diagnostic, Work, plain, split_subset, subset
from hnnlib.experiments.diagnostics.embeddings import unit_ball_radii, unit_ball_tangents
from hnnlib.experiments.planning.plan import Plan
from hnnlib.experiments.training.methods import make_stepping
from hnnlib.experiments.training.mixed_precision import autocast, convolution_kernels
from hnnlib.measure.loss_probe import seeded
from hnnlib.nn.layers import find_ball
from hnnlib.objectives.base import Objective, Stage

#: The number of training samples on which gradients are measured.
SAMPLES = 256
#: A longer run keeps only this many evenly spaced epochs, so that its record stays small.
MAX_EPOCHS = 200


class Convergence(Diagnostic):
    """The test loss after each epoch, as in Fan et al.'s Figures 9 and 10.

    Training never reads it, so it cannot influence the choice of an epoch or of c. The backbone
    runs in the run's `precision`, because on a GPU float32 could take as long as the training.
    """

    def __init__(self, plan: Plan, objective: Objective, argument: str) -> None:
        super().__init__(plan, objective, argument)
        self.precision = make_stepping(plan.settings).precision
        self.losses: tuple[float | None, ...] = ()

    @contextmanager
    def _as_in_training(self) -> Iterator[None]:
        kernels = convolution_kernels(self.precision, fastest=False)
        with torch.no_grad(), kernels, autocast(self.task.device, self.precision):
            yield

    def after_epoch(self, stage: Stage, epoch: int) -> None:
        with self._as_in_training():
            self.losses += (plain(self.objective.evaluate(stage.model, "test").metrics["nll"]),)

    def state_dict(self) -> dict[str, Any]:
        return {"losses": list(self.losses)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.losses = tuple(state["losses"])

    def piece_of_work(self, epochs: int) -> Work:
        model, test = self.objective.model, self.task.data.test
        x, _ = next(in_order(test, self.task.device))
        return self._as_in_training()(lambda: model.features(x)), epochs * len(test) / len(x)

    def measure(self) -> dict[str, Any]:
        return {"loss": self.losses, "subset": split_subset("test", self.task.data.test)}


class Gradients(Diagnostic):
    """The vanishing-gradient study of Guo et al. (2022), repeated after each epoch.

    It records the size of the gradient that the head sends back to the backbone, and the distance
    of the points from the ball's boundary.
    """

    def __init__(self, plan: Plan, objective: Objective, argument: str) -> None:
        super().__init__(plan, objective, argument)
        self.batches = self.training_batches(SAMPLES)
        self.rows: list[dict[str, Any]] = []
        self.points: dict[str, Any] = {}

    def after_epoch(self, stage: Stage, epoch: int) -> None:
        with seeded(self.seed, self.task.device), preserved(stage.model, training=False):
            summary, points = self._observe(stage.model)
        self.rows.append(plain({"stage": stage.name, "epoch": epoch + 1} | summary))
        shown = plain({name: None if v is None else v[:SAMPLES] for name, v in points.items()})
        self.points = {"first": self.points.get("first", shown), "last": shown}

    def state_dict(self) -> dict[str, Any]:
        return {"rows": list(self.rows), "points": self.points}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.points = list(state["rows"]), state["points"]

    def piece_of_work(self, epochs: int) -> Work:
        return lambda: self._observe(self.objective.model), epochs

    def measure(self) -> dict[str, Any]:
        kept = torch.linspace(0, len(self.rows) - 1, min(len(self.rows), MAX_EPOCHS)).round().int()
        epochs = {name: [self.rows[i][name] for i in kept.tolist()] for name in self.rows[0]}
        return {"epochs": epochs, "points": self.points, "subset": subset("train", self.batches)}

    @torch.enable_grad()
    def _observe(self, model: Classifier) -> tuple[dict[str, Any], dict[str, Tensor | None]]:
        """Return the means over the samples, and each sample's own distance and gradient norm."""
        weights = [p for p in model.backbone.parameters() if p.requires_grad]
        total = sum(len(y) for _, y in self.batches)
        backbone_gradient: Any = 0
        losses, sizes, features = [], [], []
        for x, y in self.batches:
            logits, output = _logits_and_features(model, x)
            loss = F.cross_entropy(logits, y, reduction="sum")
            to_features, *to_weights = torch.autograd.grad(
                loss, [output, *weights], materialize_grads=True
            )
            backbone_gradient = backbone_gradient + flatten(to_weights, loss) / total
            losses.append(loss.item())
            sizes.append(to_features.norm(dim=1).cpu())
            features.append(output.detach())

        size, distance = torch.cat(sizes), _boundary_distance(model.head, torch.cat(features))
        summary = {
            "loss": sum(losses) / total,
            "boundary_distance": None if distance is None else distance.mean(),
            "feature_gradient": size.mean(),
            "backbone_gradient": backbone_gradient.norm() if weights else None,
        }
        return summary, {"boundary_distance": distance, "feature_gradient": size}


def _logits_and_features(model: Classifier, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the model's logits, and the backbone's output as a tensor that takes a gradient."""
    outputs = []

    def keep(_: nn.Module, __: Any, output: Tensor) -> Tensor:
        outputs.append(output if output.requires_grad else output.detach().requires_grad_())
        return outputs[-1]

    with model.backbone.register_forward_hook(keep):
        return model(x), outputs[-1]


@torch.no_grad()
def _boundary_distance(head: nn.Module, features: Tensor) -> Tensor | None:
    """Return each point's distance 1 − √c‖x‖ from the boundary, or None for a Euclidean head.

    With several balls, it is the smallest of the point's distances.
    """
    ball = find_ball(head)
    if ball is None:
        return None
    return 1 - unit_ball_radii(unit_ball_tangents(ball, features)).amax(1)
