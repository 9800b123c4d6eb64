"""A user's torchrun script. Each rank saves what it saw, for `test_ranks.py` to compare."""

import os
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from support.small_runs import small, substance
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

import hnnlib
from hnnlib.errors import HnnlibError
from hnnlib.experiments.training import loop

LEARNED = {"geometry": "clipped", "method": "learned", "learner_options": {"every": 2}}
EPISODES = {"ways": 2, "queries": 2, "epoch_episodes": 4, "test_episodes": 2, "batch_size": 2}
RUNS = {
    "learned": LEARNED | {"backbone": "convnet", "save_model": True, "checkpoint_seconds": 0},
    "plain": {"backbone": "none"},
    "joint": {"geometry": "hnn", "method": "joint"},
    "economy": LEARNED | {"economy": True},
    "paper": {"geometry": "clipped", "method": "paper"},
    **{name: LEARNED | {"objective": name} for name in ("drw", "ldam", "gcl", "glmc", "emlc")},
    "genkl": LEARNED | {"objective": "genkl", "objective_options": {"teachers": 1}},
    **{name: LEARNED | EPISODES | {"objective": name} for name in ("protonet", "maml")},
}
#: Each rank's one sample, for a linear model with the loss (w·x)²/2.
SAMPLES = torch.tensor([[3.0, 4.0], [1.0, -2.0]])


def watched_run(settings, stop_at=None):
    """The run, with a copy of every weight and curvature after each step, before ranks confer."""
    step, steps, trainers = loop.StageTrainer.step, [], []

    def watch(trainer, *arguments):
        if len(steps) == stop_at:
            raise HnnlibError("stopped")
        loss = step(trainer, *arguments)
        curvatures = [b for name, b in trainer.objective.named_buffers() if name.endswith(".c")]
        tensors = [*trainer.objective.parameters(), *curvatures]
        steps.append(torch.stack([tensor.detach().double().square().sum() for tensor in tensors]))
        trainers.append(trainer)
        return loss

    with patch.object(loop.StageTrainer, "step", watch):
        run = hnnlib.run(**settings)
    final = trainers[-1].objective.state_dict()
    return {"run": substance(run), "provenance": run.provenance, "steps": steps, "final": final}


def error_of(action):
    try:
        action()
    except HnnlibError as error:
        return str(error)


def sam_steps(rank):
    model = nn.Linear(2, 1, bias=False)
    nn.init.ones_(model.weight)
    wrapper, syncs = DistributedDataParallel(model), []
    wrapper.register_comm_hook(None, lambda _, bucket: syncs.append(1) or allreduce_hook(_, bucket))
    optimizer = hnnlib.SAM(torch.optim.SGD(model.parameters(), lr=0.01), wrapper, rho=0.5)

    def closure(factors):
        (next(factors) * wrapper(SAMPLES[rank]).square().sum() / 2).backward()

    seen, bad = [], torch.nan if rank == 1 else 1.0
    for factors in ([1, 1], [bad, 1], [1, bad], [1, 1]):
        optimizer.step(partial(closure, iter(factors)))
        seen.append((model.weight.detach()[0].clone(), len(syncs), optimizer.skipped_steps))
    return seen


def main(folder, rank):
    base = small(folder, results_dir=folder / f"results {rank}")
    many_classes = {"dataset": folder / "many" / "pictures.npz"}
    seen = {
        name: watched_run(base | changes | (many_classes if "ways" in changes else {}))
        for name, changes in RUNS.items()
    }

    again = base | RUNS["learned"] | {"results_dir": folder / f"resumed {rank}"}
    error_of(lambda: watched_run(again, stop_at=4))
    seen["resumed"] = watched_run(again)
    seen["read"] = substance(hnnlib.run(**again))

    if rank == 0:
        (folder / "resumed 0" / f"{seen['read']['id']}.json").write_text("")
    seen["errors"] = [
        error_of(lambda: hnnlib.run(**again)),
        error_of(lambda: hnnlib.run(**base, seed=rank)),
        error_of(lambda: hnnlib.run_grid([base])),
    ]
    seen["sam"] = sam_steps(dist.get_rank())
    torch.save(seen, folder / f"rank {rank}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(os.environ["RANK"]))
