"""A transformer for text, fine-tuned with SAM and a learned curvature."""

import torch.nn.functional as F
from torch.utils.data import Dataset
from transformers import AutoModelForSequenceClassification, PreTrainedModel, TrainingArguments

import hnnlib
from hnnlib.trainers.huggingface import HyperbolicTrainer


def hyperbolic_bert(name: str, classes: int) -> PreTrainedModel:
    model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=classes)
    model.classifier = hnnlib.HyperbolicHead(model.config.hidden_size, classes)
    return model


def fit(model: PreTrainedModel, args: TrainingArguments, train: Dataset, val: Dataset) -> None:
    trainer = HyperbolicTrainer(
        model, args, train_dataset=train, criterion=F.cross_entropy, val_dataset=val, rho=0.05
    )
    trainer.train()
