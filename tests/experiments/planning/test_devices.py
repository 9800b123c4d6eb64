import inspect
import os
import warnings
from functools import partial

import pytest
import torch
import torch.distributed as dist
from support import fake_gpus
from support.fake_gpus import BUILT, GTX_1080, H100
from support.small_runs import small

import hnnlib
from hnnlib.errors import SettingsError
from hnnlib.experiments.diagnostics import DIAGNOSTICS
from hnnlib.experiments.executors import pool
from hnnlib.experiments.executors.grids import product
from hnnlib.experiments.planning.devices import choose_device, resolve_device
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training import ranks
from hnnlib.experiments.training.suitability import check_device_suits

pytestmark = pytest.mark.filterwarnings("error:A GPU is not used")

CPU, MPS = torch.device("cpu"), torch.device("mps")
OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")
CPU_BUILD = AssertionError("Torch not compiled with CUDA enabled")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Call it with the cards that torch sees."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "hip", None)
    return partial(fake_gpus.install, monkeypatch)


def install_driver(monkeypatch, folder, error):
    def init():
        raise error

    (folder / "nvidia-smi").touch(0o755)
    monkeypatch.setattr(torch.cuda, "init", init)


def passed_over(why):
    """The choice of `auto`, which must warn and give the reason, and only warn once."""
    with pytest.warns(RuntimeWarning, match=why):
        choice = choose_device("auto")
    assert why in choice.reason and choose_device("auto") == choice
    return choice.device


def test_without_a_gpu_auto_is_quietly_the_cpu(machine):
    machine([])
    assert choose_device("auto") == (CPU, "torch can use 0 CUDA GPU(s).")
    for absent in ("cuda", "cuda:0", "mps"):
        with pytest.raises(SettingsError, match=f"'{absent}' is not present"):
            resolve_device(absent)


@pytest.mark.parametrize("error", [OLD_DRIVER, CPU_BUILD], ids=["old driver", "CPU build"])
def test_a_driver_that_torch_cannot_use_is_named(machine, monkeypatch, tmp_path, error):
    machine([])
    install_driver(monkeypatch, tmp_path, error)
    assert choose_device("cpu") == (CPU, "It was asked for.")
    assert passed_over(str(error)[:30]) == CPU
    with pytest.raises(SettingsError, match=str(error)[:30]):
        resolve_device("cuda")


def test_gpus_that_the_user_hid_give_no_warning(machine, monkeypatch, tmp_path):
    machine([])
    install_driver(monkeypatch, tmp_path, RuntimeError("No CUDA GPUs are available"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert resolve_device("auto") == CPU


def test_mps_is_taken_only_by_name(machine, monkeypatch):
    machine([])
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert resolve_device("mps") == MPS
    assert passed_over("MPS lacks float64") == CPU


@pytest.mark.parametrize(
    "card", [(6, 1), (7, 0), (7, 5), (8, 0), (8, 9), (10, 3), (12, 1), (13, 0)]
)
def test_a_card_is_usable_where_torch_says_that_its_code_fits(machine, card):
    fits = getattr(torch.cuda, "_code_compatible_with_device", None)
    if fits is None or torch.version.cuda is None:
        pytest.skip("this torch has no table of compatible cards")
    machine([card])
    with warnings.catch_warnings(action="ignore"):
        usable = resolve_device("auto").type == "cuda"
    assert usable == any(fits(10 * card[0] + card[1], int(code[3:])) for code in BUILT)


def test_ptx_serves_later_cards_and_rocm_is_not_judged(machine, monkeypatch):
    machine([(13, 0)], built=["sm_90a", "compute_90"])
    assert resolve_device("auto").type == "cuda"
    machine([(9, 4)], built=["gfx942"])
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert resolve_device("auto").type == "cuda"


def test_a_card_without_kernels_is_passed_over_for_the_next(machine):
    machine([GTX_1080, H100])
    assert passed_over("no kernels for cuda:0, which is sm_61") == torch.device("cuda:1")
    with pytest.raises(SettingsError, match="sm_61"):
        resolve_device("cuda:0")


def test_the_current_gpu_is_taken_unless_another_is_named_and_the_reason_is_the_same(machine):
    machine([H100] * 3)
    first = choose_device("auto")
    torch.cuda.set_device("cuda:2")
    assert choose_device("auto") == (torch.device("cuda:2"), first.reason)
    assert [first.device.index, resolve_device("cuda").index] == [0, 2]
    assert resolve_device("cuda:1").index == 1
    with pytest.raises(SettingsError, match="can use 3 CUDA GPU"):
        resolve_device("cuda:3")


def join_as_ranks(machine, monkeypatch, visible, name="auto", backend="nccl"):
    """Join as each rank, which sees the GPUs of its serials. Returns those that the ranks took."""
    sent, took = {}, []

    def gather(gathered, own, group):
        sent[os.environ["LOCAL_RANK"]] = own
        gathered[:] = sent.values()

    monkeypatch.setattr(ranks, "launched", lambda: True)
    monkeypatch.setattr(ranks, "_messages", lambda world: None)
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "get_world_size", lambda: len(visible))
    monkeypatch.setattr(dist, "get_backend", lambda: backend)
    monkeypatch.setattr(dist, "all_gather_object", gather)
    for rank, serials in enumerate(visible):
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        taken = machine([H100] * len(serials), serials=serials)
        ranks.join(resolve_device(name.format(rank=rank)), "run")
        took += [serials[index] for index in taken]
    return "".join(took)


@pytest.mark.parametrize(
    ("visible", "name"),
    [
        (["ab", "ab"], "auto"),
        (["ab", "ab"], "cuda:{rank}"),
        (["a", "b"], "cuda"),
        (["a", "b"], "cuda:0"),
    ],
)
def test_each_rank_takes_its_own_gpu(machine, monkeypatch, visible, name):
    assert join_as_ranks(machine, monkeypatch, visible, name) == "ab"


@pytest.mark.parametrize(("visible", "name"), [(["a", "a"], "auto"), (["ab", "ab"], "cuda:0")])
def test_ranks_share_a_gpu_only_in_the_users_own_gloo_group(machine, monkeypatch, visible, name):
    with pytest.raises(SettingsError, match="2 ranks are on 1 GPU"):
        join_as_ranks(machine, monkeypatch, visible, name)
    assert join_as_ranks(machine, monkeypatch, visible, name, backend="gloo") == "aa"


def test_a_lone_run_leaves_the_current_gpu_alone(machine):
    taken = machine([H100, H100])
    ranks.join(resolve_device("cuda:1"), "run")
    assert taken == []


@pytest.mark.slow
def test_a_grids_workers_take_the_usable_gpus_in_turn(tmp_path, monkeypatch, capfd):
    cards = [GTX_1080, H100, H100]
    fake_gpus.install(monkeypatch, cards)
    monkeypatch.setattr(pool, "_attempt", partial(fake_gpus.attempt_in_worker, cards))
    runs = [{"device": "auto"}, {"device": "cuda"}, {"device": "auto"}, {"device": "cuda:2"}]
    runs = [run | {"seed": seed} for seed, run in enumerate(runs)]
    with pytest.warns(RuntimeWarning, match="GPU is not used|4 of 4"):
        *spread, named = hnnlib.run_grid(runs, workers=3, **small(tmp_path))
    one, two = (f"RuntimeError: cuda:{index} after [{index}]" for index in (1, 2))
    assert sorted(run.message for run in spread) == [one, one, two] and named.message == two
    assert "GPU is not used" not in capfd.readouterr().err


def suits(device, diagnostics=(), **settings):
    check_device_suits(device, make_plan({"method": "sam"} | settings).settings, diagnostics)


@pytest.mark.parametrize(
    "needs",
    [{"method": "learned"}, {"method": "paper"}, {"method": "joint"}, {"objective": "emlc"}],
)
def test_mps_refuses_by_name(needs):
    ((setting, value),) = needs.items()
    with pytest.raises(SettingsError, match=f"{setting}='{value}' needs"):
        suits(MPS, **needs)
    suits(CPU, **needs)
    suits(torch.device("cuda"), **needs)


def test_mps_refuses_exactly_the_diagnostics_that_take_a_hessian():
    suits(MPS, geometry="euclidean", method="learned")
    with pytest.raises(SettingsError) as refusal:
        suits(MPS, list(DIAGNOSTICS))
    for name, kind in DIAGNOSTICS.items():
        takes_one = "hessian." in inspect.getsource(getattr(kind, "describe_loss", kind))
        assert (f"'{name}'" in str(refusal.value)) == takes_one


def test_mps_refuses_ranks(monkeypatch):
    monkeypatch.setattr(ranks, "launched", lambda: True)
    with pytest.raises(SettingsError, match="ranks need Gloo"):
        suits(MPS)


@pytest.mark.cuda
def test_auto_takes_a_gpu_that_computes():
    device = resolve_device("auto")
    assert device.type == "cuda" and torch.ones(2, device=device).sum() == 2
    assert str(torch.cuda.get_device_properties(device).uuid)  # by which ranks tell GPUs apart


@pytest.mark.cuda
@pytest.mark.slow
def test_more_workers_than_gpus_give_the_records_of_one_process(tmp_path):
    workers = torch.cuda.device_count() + 1
    runs, shared = product(seed=range(workers)), small(tmp_path, device="cuda")
    pooled = hnnlib.run_grid(runs, workers=workers, **shared)
    for there, here in zip(pooled, hnnlib.run_grid(runs, recompute=True, **shared), strict=True):
        assert there.id == here.id and there.provenance["device"] == "cuda"
        assert there.metrics == pytest.approx(here.metrics, rel=1e-3)
