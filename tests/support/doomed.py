"""Runs in processes of their own, which get SIGKILL at a chosen moment."""

import itertools
import multiprocessing
import os
import signal

import torch

import hnnlib
from hnnlib.experiments.training import loop

# Forked from a server that has imported torch already, a process starts at once.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["hnnlib.experiments.runner", "torch._dynamo"])


def start(settings, *, step=None, write=None):
    """Start a run that is killed on reaching its `step`th step, or amid its `write`th write."""
    process = _CONTEXT.Process(target=_run, args=(settings, step, write, torch.get_num_threads()))
    process.start()
    return process


def kill(settings, **moment):
    process = start(settings, **moment)
    process.join()
    assert process.exitcode == -signal.SIGKILL


def _run(settings, step, write, threads):
    torch.set_num_threads(threads)
    loop.StageTrainer.step = _fatal(loop.StageTrainer.step, step)
    os.fsync = _fatal(os.fsync, write, lambda file: os.ftruncate(file, 100))
    hnnlib.run(**settings)


def _fatal(function, last_call, last_act=None):
    calls = itertools.count(1)

    def wrapper(*arguments):
        if next(calls) == last_call:
            if last_act is not None:
                last_act(*arguments)
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)

    return wrapper
