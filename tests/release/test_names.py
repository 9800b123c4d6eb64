"""What programs written against commit 7b7a666 import and call. Never edit the JSON files."""

import inspect
import json
import pickle
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest

import hnnlib

NAMES = json.loads(Path(__file__).with_name("names.json").read_bytes())
#: The released learner lost to a fixed c, and these defaults changed with its correction.
NEW_DEFAULTS = {"hnnlib:CurvatureLearner": ["every", "sharpness_weight"]}
SIGNATURES = json.loads(Path(__file__).with_name("signatures.json").read_bytes())


@pytest.mark.parametrize("path", NAMES)
def test_a_module_has_its_public_names(path):
    module = import_module(path)
    assert [name for name in NAMES[path] if not hasattr(module, name)] == []


def described(parameter):
    default = parameter.default
    text = None if default is parameter.empty else getattr(default, "__name__", repr(default))
    return [parameter.name, parameter.kind.name, text]


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_call_keeps_its_arguments_and_needs_no_more(name):
    parameters = inspect.signature(resolve_name(name)).parameters.values()
    now, released = list(map(described, parameters)), SIGNATURES[name]
    positional = [each for each in released if each[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(positional)] == positional
    changed = [each[0] for each in released if each not in now]
    assert changed == NEW_DEFAULTS.get(name, [])
    assert set(changed) <= {each[0] for each in now if each[2] is not None}
    assert [each for each in now if each not in released and each[2] is None] == []


def test_a_pickle_finds_its_class():
    assert pickle.loads(b"chnnlib.head\nHyperbolicHead\n.") is hnnlib.HyperbolicHead


def test_a_function_that_hid_its_module_still_does():
    import_module("hnnlib.report.training.comparison")
    assert inspect.isfunction(import_module("hnnlib.report.training").comparison)


def test_a_star_import_gives_the_public_names():
    for path in ("hnnlib.hessian", "hnnlib.report", "hnnlib.experiments.studies.arms"):
        names = {}
        exec(f"from {path} import *", names)
        assert set(NAMES[path]) <= set(names)


@pytest.mark.slow
def test_a_module_that_was_loaded_with_its_package_is_still_an_attribute():
    script = """
import hnnlib
assert hnnlib.hessian.top_eigenvalues is hnnlib.top_eigenvalues
hnnlib.run_grid
print(hnnlib.experiments.grids.product(c=[1]), hnnlib.errors.DataError.__name__)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "[{'c': 1}] DataError\n"


@pytest.mark.slow
def test_the_studies_command_runs(tmp_path):
    command = ["-m", "hnnlib.experiments.studies", "ablation", "--data-dir", tmp_path]
    printed = subprocess.check_output([sys.executable, *command], text=True)
    assert printed == "141 of 141 runs are recorded.\n"
