"""Runs in processes of their own, which get SIGKILL or a full disk at a chosen moment."""

import itertools
import multiprocessing
import os
import resource
import signal
import warnings
from concurrent.futures import ProcessPoolExecutor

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


def on_full_disk(size, function, *arguments, from_start=False, **settings):
    """Its result and warnings, if no file can exceed `size` bytes once training has begun."""
    with ProcessPoolExecutor(1, _CONTEXT) as pool:
        return pool.submit(_limited, size, from_start, function, arguments, settings).result()


def _limited(size, from_start, function, arguments, settings):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    step = loop.StageTrainer.step
    loop.StageTrainer.step = lambda *given: limit() or step(*given)
    if from_start:
        limit()
    with warnings.catch_warnings(record=True, action="always") as caught:
        return function(*arguments, **settings), [str(warning.message) for warning in caught]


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
