"""A LightningModule, trained with SAM and a learned curvature."""

from typing import Any

import lightning
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader

import hnnlib
from hnnlib.trainers.lightning import HyperbolicCallback


class Classifier(lightning.LightningModule):
    def __init__(self, backbone: nn.Module, features: int, classes: int) -> None:
        super().__init__()
        self.backbone, self.head = backbone, hnnlib.HyperbolicHead(features, classes)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.backbone(image))

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        return F.cross_entropy(self(batch["image"]), batch["label"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4)


def fit(model: Classifier, train_loader: DataLoader, val_loader: DataLoader, **given: Any) -> None:
    callback = HyperbolicCallback(F.cross_entropy, val_loader, rho=0.05)
    trainer = lightning.Trainer(callbacks=[callback], accumulate_grad_batches=2, **given)
    trainer.fit(model, train_loader)
