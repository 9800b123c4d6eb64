"""A plain PyTorch loop with SAM, a learned curvature and mixed precision."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader

import hnnlib


def fit(
    model: nn.Module,
    train_loader: DataLoader,
    val_loader: DataLoader,
    epochs: int,
    lr: float = 0.1,
    device: str = "cpu",
    dtype: torch.dtype = torch.bfloat16,
) -> None:
    model.to(device).train()
    autocast = partial(torch.autocast, device, dtype, enabled=dtype != torch.float32)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
    sgd = torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9, weight_decay=5e-4, fused=True)
    optimizer = hnnlib.SAM(sgd, model, scaler=scaler)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(train_loader))
    learner = hnnlib.CurvatureLearner(model, F.cross_entropy, val_loader, optimizer)

    def closure(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        with autocast():
            loss = F.cross_entropy(model(x), y)
        scaler.scale(loss).backward()
        return loss

    for _ in range(epochs):
        for x, y in train_loader:
            x, y = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
            optimizer.step(partial(closure, x, y))
            scheduler.step()
            with autocast():
                learner.step(x, y)
