import random
import runpy
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint, StochasticWeightAveraging
from lightning.pytorch.plugins import MixedPrecision
from support.plain_loop import LEARNER, in_groups, train_plainly
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torchmetrics import CatMetric, SumMetric

import hnnlib
from hnnlib.trainers.lightning import HyperbolicCallback

X = torch.randn(80, 4, generator=torch.Generator().manual_seed(1))
ROWS = [{"image": x + 2 * torch.eye(4)[i % 3], "label": i % 3} for i, x in enumerate(X)]
BATCHES = list(DataLoader(ROWS[:56], 8))  # seven, so an epoch's last step is short
VAL = DataLoader(ROWS[56:], 8, shuffle=True)
GLOBAL_GENERATOR = np.random.default_rng(0)
QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False}
QUIET |= {"enable_progress_bar": False, "enable_model_summary": False}


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh()
        self.net = nn.Sequential(*layers, hnnlib.HyperbolicHead(6, 3))

    def forward(self, image):
        return self.net(image)

    def training_step(self, batch, batch_idx):
        labels = batch.pop("label")
        return {"loss": F.cross_entropy(self(batch["image"]), labels)}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, 0.9)


def callback(**options):
    return HyperbolicCallback(F.cross_entropy, VAL, **{"learner_options": LEARNER} | options)


def fit(module, *callbacks, batches=BATCHES, ckpt_path=None, **options):
    defaults = QUIET | {"max_epochs": 2, "accumulate_grad_batches": 3}
    trainer = lightning.Trainer(callbacks=list(callbacks), **defaults | options)
    loader = DataLoader(batches, None, collate_fn=dict, generator=torch.Generator())
    trainer.fit(module, loader, ckpt_path=ckpt_path)
    return module.state_dict()


def plain(module, batches=BATCHES, size=3, **options):
    def loss(batch, _):
        return F.cross_entropy(module(batch["image"]), batch["label"]) / size

    return train_plainly(module, loss, 2 * in_groups(batches, size), VAL, **options)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("options", [{}, {"adaptive": True, "every": 2}])
def test_accumulation_gives_a_plain_loops_weights_and_c(size, options):
    found = fit(Module(), callback(sam_options=options), accumulate_grad_batches=size)
    assert_close(found, plain(Module(), size=size, **options), rtol=0, atol=0)


def test_so_does_bfloat16_with_clipping():
    found = fit(Module(), callback(), precision="bf16-mixed", gradient_clip_val=0.5)
    assert_close(found, plain(Module(), dtype=torch.bfloat16, max_grad_norm=0.5))


def test_so_does_float16_whose_first_steps_overflow():
    scalers = [torch.amp.GradScaler("cpu", 2.0**19) for _ in range(2)]
    plugin = MixedPrecision("16-mixed", "cpu", scalers[0])
    found = fit(Module(), callback(), plugins=plugin, gradient_clip_val=0.5)
    assert_close(found, plain(Module(), dtype=torch.float16, scaler=scalers[1], max_grad_norm=0.5))
    assert 2.0**14 < scalers[0].get_scale() == scalers[1].get_scale() < 2.0**19


def test_a_step_with_a_nan_is_skipped_as_in_a_plain_loop():
    batches = [BATCHES[0] | {"image": X[:8] * torch.nan}, *BATCHES[1:]]
    assert_close(fit(Module(), callback(), batches=batches), plain(Module(), batches))


def test_a_batch_that_another_hook_changed_is_taken_again_as_changed():
    doubling = LambdaCallback(on_train_batch_start=lambda *a: a[2].update(image=2 * a[2]["image"]))
    doubled = [batch | {"image": 2 * batch["image"]} for batch in BATCHES]
    assert_close(fit(Module(), callback(), doubling), plain(Module(), doubled))


def test_resuming_gives_a_plain_loops_weights_and_c(tmp_path):
    options, saving = {"sam_options": {"every": 2}}, ModelCheckpoint(tmp_path)
    fit(Module(), callback(**options), saving, max_epochs=1, enable_checkpointing=True)
    found = fit(Module(), callback(**options), ckpt_path=saving.best_model_path)
    assert_close(found, plain(Module(), every=2), rtol=0, atol=0)


def test_logs_and_metrics_see_only_the_unperturbed_pass():
    class Logging(Module):
        def training_step(self, batch):
            self.total.update(1.0), self.listed.update(1.0)
            self.log_dict({"passes": 1.0}, on_step=False, on_epoch=True, reduce_fx="sum")
            return super().training_step(batch, 0)

    class Counting(lightning.Callback):
        def on_after_backward(self, *_):
            self.log("backwards", 1.0, on_step=False, on_epoch=True, reduce_fx="sum")

    module = Logging()
    module.total, module.listed = SumMetric(), CatMetric()
    fit(module, HyperbolicCallback(), Counting(), max_epochs=1)
    assert module.trainer.callback_metrics["backwards"] == 7
    assert module.trainer.callback_metrics["passes"] == module.total.compute() == 7
    assert len(module.listed.compute()) == 7 and module.net[-1].c == 1


@pytest.mark.parametrize("hook", ["on_after_backward", "on_before_optimizer_step"])
@pytest.mark.parametrize("owner", ["module", "earlier callback", "later callback"])
@pytest.mark.parametrize("scaled", [False, True])
def test_weights_whose_gradients_a_hook_masks_stay(hook, owner, scaled):
    def mask(*_):
        module.net[0].weight.grad[:3] = 0

    module, callbacks = Module(), [HyperbolicCallback()]
    if owner == "module":
        setattr(module, hook, mask)
    else:
        callbacks.insert(owner == "later callback", LambdaCallback(**{hook: mask}))
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 8.0)) if scaled else None
    found = fit(module, *callbacks, max_epochs=1, plugins=plugin)["net.0.weight"]
    assert (found == Module().net[0].weight).all(1).tolist() == [True] * 3 + [False] * 3


def test_both_passes_draw_the_same_numbers_and_leave_the_generators_as_one_would():
    class Mixing(Module):
        def training_step(self, batch):
            own = torch.rand((), generator=self.generator).item(), GLOBAL_GENERATOR.random()
            self.draws.append((torch.rand(()).item(), np.random.rand(), random.random(), *own))
            return super().training_step(batch, 0)

    def draws(*callbacks):
        module = Mixing()
        module.draws, module.generator = [], torch.Generator().manual_seed(0)
        lightning.seed_everything(0, verbose=False)
        GLOBAL_GENERATOR.bit_generator.state = np.random.PCG64(0).state
        fit(module, *callbacks, max_epochs=1)
        return module.draws

    steps = in_groups(draws(), 3)
    assert draws(HyperbolicCallback()) == [numbers for step in steps for numbers in 2 * step]


def test_no_batch_is_kept_in_the_last_epoch_of_weight_averaging():
    ours, kept = callback(), []
    watch = LambdaCallback(on_train_batch_end=lambda *_: kept.append(len(ours._accumulation._kept)))
    fit(Module(), ours, StochasticWeightAveraging(0.01, swa_epoch_start=1), watch)
    assert kept == 2 * [1, 2, 0, 1, 2, 0, 0] + 7 * [0]


class WithSAM(Module):
    def configure_optimizers(self):
        return hnnlib.SAM(super().configure_optimizers(), self)


def test_a_bare_sam_steps_as_in_a_plain_loop_or_refuses_accumulation():
    class Kept(WithSAM):
        def training_step(self, batch):
            return super().training_step(dict(batch), 0)

    found = fit(Kept(), callback(rho=0), accumulate_grad_batches=1)
    assert_close(found, plain(Module(), size=1))
    with pytest.raises(RuntimeError, match=r"from outside.*hnnlib\.trainers"):
        fit(Kept(), max_epochs=1)


class WithoutForward(Module):
    forward = lightning.LightningModule.forward

    def training_step(self, batch):
        return F.cross_entropy(self.net(batch["image"]), batch["label"])


def test_a_module_with_no_forward_names_its_network():
    module = WithoutForward()
    assert_close(fit(module, callback(model=module.net)), plain(Module()))


def test_what_cannot_work_is_refused_by_name():
    manual = Module()
    manual.automatic_optimization = False
    causes = {"manually": manual, "is a SAM": WithSAM(), "no forward": WithoutForward()}
    for cause, module in causes.items():
        with pytest.raises(TypeError, match=cause):
            fit(module, callback(), accumulate_grad_batches=1)
    with pytest.raises(ValueError, match="both a criterion and validation"):
        HyperbolicCallback(F.cross_entropy)
    with pytest.raises(ValueError, match="max_grad_norm"):
        HyperbolicCallback(sam_options={"max_grad_norm": 1})


def test_the_manuals_example_learns():
    example = runpy.run_path(str(Path(__file__).parents[2] / "book/examples/lightning_model.py"))
    torch.manual_seed(0)
    model = example["Classifier"](nn.Linear(4, 4), 4, 3)
    example["fit"](model, DataLoader(ROWS[:56], 7), VAL, max_epochs=5, **QUIET)
    (batch,) = DataLoader(ROWS, 80)
    assert (model(batch["image"]).argmax(1) == batch["label"]).float().mean() > 0.75
    assert model.head.c != 1
