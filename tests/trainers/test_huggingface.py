import random
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_model
from support.plain_loop import LEARNER, in_groups, train_plainly
from torch.testing import assert_close
from torch.utils.data import DataLoader, SequentialSampler
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    TrainingArguments,
    default_data_collator,
)

import hnnlib
from hnnlib.trainers.huggingface import HyperbolicTrainer

NOISE = torch.randint(4, 9, (44, 3), generator=torch.Generator().manual_seed(1)).tolist()
ROWS = [
    {"input_ids": [1 + i % 3, *noise], "attention_mask": [1, 1, 1, i % 2], "label": i % 3}
    for i, noise in enumerate(NOISE)
]
TRAIN, VAL = ROWS[:20], ROWS[20:]  # five batches, so an epoch's last step is short
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
CONFIG = {"vocab_size": 9, "num_labels": 3, "initializer_range": 0.3, **SIZES}
CONFIG |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def bert():
    torch.manual_seed(0)
    model = BertForSequenceClassification(BertConfig(**CONFIG))
    model.classifier = hnnlib.HyperbolicHead(8, 3)
    model.accepts_loss_kwargs = False  # so that Trainer takes the mean over accumulated batches
    return model


class InOrder(HyperbolicTrainer):
    def _get_train_sampler(self, *_):
        return SequentialSampler(TRAIN)


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")  # some versions leave it set
    # It would take the folder tests/datasets for that library.
    monkeypatch.setattr("transformers.trainer.is_datasets_available", lambda: False)
    given = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
    given |= {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
    given |= {"num_train_epochs": 2, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    return lambda **options: TrainingArguments(str(tmp_path), **given | options)


def trainer_of(args, **options):
    model = bert()
    given = {"criterion": F.cross_entropy, "val_dataset": VAL, "learner_options": LEARNER}
    given |= {"optimizers": (torch.optim.SGD(model.parameters(), 0.1, 0.9), None)}
    return InOrder(model, args, train_dataset=TRAIN, **given | options)


def trained(trainer, **options):
    trainer.train(**options)
    return trainer.model.state_dict()


def plain(**options):
    model, batches = bert(), list(DataLoader(TRAIN, 4, collate_fn=default_data_collator))
    val = DataLoader(VAL, 8, shuffle=True, collate_fn=default_data_collator)

    def loss(batch, together):
        return model(**batch).loss / len(together)

    return train_plainly(model, loss, 2 * in_groups(batches, 2), val, **options)


def test_accumulation_gives_a_plain_loops_weights_and_c(arguments):
    assert_close(trained(trainer_of(arguments())), plain())


def test_so_does_bfloat16_with_clipping(arguments):
    found = trained(trainer_of(arguments(bf16=True, max_grad_norm=1.0)))
    assert_close(found, plain(dtype=torch.bfloat16, max_grad_norm=1.0))


def test_so_does_a_scaler_whose_first_step_overflows(arguments):
    trainer = trainer_of(arguments(bf16=True))
    scalers = [torch.amp.GradScaler("cpu", 2.0**127, backoff_factor=2.0**-120) for _ in range(2)]
    trainer.accelerator.scaler = scalers[0]  # accelerate makes one only for a GPU
    assert_close(trained(trainer), plain(dtype=torch.bfloat16, scaler=scalers[1]))
    assert scalers[0].get_scale() == scalers[1].get_scale() == 2.0**7


def test_so_does_the_whole_networks_response_under_checkpointing(arguments):
    options = LEARNER | {"scope": "network"}
    trainer = trainer_of(arguments(gradient_checkpointing=True), learner_options=options)
    assert_close(trained(trainer), plain(learner=options))


def test_so_does_the_models_own_loss(arguments):
    trainer = trainer_of(arguments(), criterion=lambda output, _: output.loss)
    assert_close(trained(trainer), plain())


@pytest.mark.parametrize("checkpoint", [True, "checkpoint-3"])
def test_so_does_resuming(arguments, tmp_path, checkpoint):
    options = {"sam_options": {"every": 2}}
    trainer_of(arguments(max_steps=5, save_strategy="steps", save_steps=3), **options).train()
    folder = checkpoint if checkpoint is True else str(tmp_path / checkpoint)
    found = trained(trainer_of(arguments(), **options), resume_from_checkpoint=folder)
    assert_close(found, plain(every=2))


def test_a_sam_as_the_optimiser_is_refused_by_name(arguments):
    trainer = trainer_of(arguments())
    trainer.optimizer = hnnlib.SAM(trainer.optimizer, trainer.model)
    with pytest.raises(TypeError, match="is a SAM"):
        trainer.train()


def test_the_manuals_example_learns_and_its_model_loads(arguments, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "book/examples/huggingface_model.py"))
    bert().bert.save_pretrained(tmp_path / "bert")
    model, loaded = (example["hyperbolic_bert"](tmp_path / "bert", 3) for _ in range(2))
    args = arguments(learning_rate=0.02, max_steps=20, save_strategy="steps", save_steps=20)
    example["fit"](model, args, TRAIN, VAL)
    load_model(loaded, tmp_path / "checkpoint-20" / "model.safetensors")
    batch = default_data_collator(VAL)
    assert (loaded(**batch).logits.argmax(1) == batch["labels"]).float().mean() > 0.9
    assert loaded.classifier.c == model.classifier.c != 1


class HyperbolicBert(BertForSequenceClassification):
    def __init__(self, config):
        super().__init__(config)
        self.classifier = torch.nn.Sequential(
            hnnlib.ToBall(8, c=0.3),
            hnnlib.HyperbolicLinear(8, 8, c=0.3),
            hnnlib.FromBall(c=0.3),
            hnnlib.HyperbolicHead(8, config.num_labels, dim=4, c=0.3, clip=2.0, logit_scale=3.0),
        )
        self.post_init()


@pytest.fixture
def empty_memory_is_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("empty_memory_is_nan")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_layers_that_a_checkpoint_lacks_get_their_first_values(tmp_path, dtype):
    bert().bert.save_pretrained(tmp_path)
    model = HyperbolicBert.from_pretrained(tmp_path, dtype=dtype)
    new = HyperbolicBert(BertConfig(**CONFIG)).classifier
    assert_close(dict(model.classifier.named_buffers()), dict(new.named_buffers()))
    linear, head = model.classifier[1], model.classifier[3]
    for weight in (linear.weight, linear.bias, head.shift, head.normal):
        assert 0.1 < weight.abs().max() <= 0.5
    assert model(**default_data_collator(VAL)).loss.isfinite()


@pytest.mark.usefixtures("empty_memory_is_nan")
@pytest.mark.parametrize("classes", [3, 5])
def test_what_a_checkpoint_holds_of_a_head_is_kept(tmp_path, classes):
    saved = HyperbolicBert(BertConfig(**CONFIG))
    hnnlib.set_curvature(saved, 0.7)
    saved.save_pretrained(tmp_path)
    options = {"num_labels": classes, "ignore_mismatched_sizes": True}
    found = HyperbolicBert.from_pretrained(tmp_path, **options).state_dict()
    for name, tensor in saved.state_dict().items():
        fits = tensor.shape == found[name].shape
        assert found[name].equal(tensor) if fits else 0.1 < found[name].abs().max() <= 0.5


def test_a_subclass_repeats_its_random_numbers_and_its_changes_to_gradients(arguments):
    draws, biases = [], []

    class Own(HyperbolicTrainer):
        def compute_loss(self, model, inputs, *args, **kwargs):
            draws.append((float(torch.rand(())), self.rng.random()))
            biases.append(model.bert.pooler.dense.bias.detach().clone())
            return super().compute_loss(model, inputs, *args, **kwargs)

        def training_step(self, model, *args):
            loss = super().training_step(model, *args)
            model.bert.pooler.dense.bias.grad.zero_()
            return loss

    trainer = Own(bert(), arguments(max_steps=2), train_dataset=TRAIN)
    trainer.rng = random.Random(0)
    trainer.train()
    assert draws[0:2] == draws[2:4] and draws[4:6] == draws[6:8] and len(set(draws)) == 4
    assert not torch.stack(biases).any()
