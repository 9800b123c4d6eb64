"""Installing the package as a user does, with no network and away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
USERS_SCRIPT = """
import json, sys
import hnnlib
extras = {"pydantic", "torchvision", "timm", "pandas", "matplotlib", "hnnbook"}
extras = {*extras, "lightning", "transformers"} & set(sys.modules)
import numpy as np

y = np.arange(120) % 2
x = np.random.default_rng(0).normal(size=(120, 4)) + 8 * y[:, None]
np.savez("birds.npz", x=x, y=np.array(["robin", "wren"])[y])
run = hnnlib.run(dataset="birds.npz", epochs=5, save_model=True)
predicted = hnnlib.load(run.model_path).predict([[0] * 4, [8] * 4])
from hnnbook import published

assert len(published.rows(3)) == 35
print(json.dumps([hnnlib.__file__, sorted(extras), run.id, predicted]))
"""


def call(*command, cwd):
    return subprocess.check_output([str(part) for part in command], cwd=cwd, text=True)


def package_files(folder, name):
    found = (path for path in (folder / name).rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in found if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A scratch one, since the checkout may be a plain export, and building litters it."""
    folder = tmp_path_factory.mktemp("repository")
    for package in ("hnnlib", "book/hnnbook"):
        shutil.copytree(ROOT / package, folder / package)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for action in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-nm", "Export"]):
        call(*git, *action, cwd=folder)
    return folder


def wheel(repository, folder):
    """Built from the source archive, so that it is checked too."""
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=repository)
    (path,) = folder.glob("hnnlib-*-py3-none-any.whl")
    return path


def git_url(repository, _):
    return f"git+{repository.as_uri()}"


def make_environment(folder):
    """Its Python and site-packages. It borrows our packages, but not our editable hnnlib."""
    venv.create(folder, symlinks=True)
    site, scripts = (
        Path(sysconfig.get_path(name, "venv", {"base": folder})) for name in ("purelib", "scripts")
    )
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return scripts / "python", site


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_is_whole_and_trains_and_predicts(repository, tmp_path, source):
    python, site = make_environment(tmp_path / "environment")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    install = [python, "-m", "pip", "install", "--ignore-installed", "--no-cache-dir", *offline]
    call(*install, source(repository, tmp_path), cwd=tmp_path)
    assert package_files(site, "hnnlib") == package_files(repository, "hnnlib")
    assert package_files(site, "hnnbook") == package_files(repository / "book", "hnnbook")
    assert (site / "hnnlib" / "py.typed").exists()

    output = call(python, "-I", "-c", USERS_SCRIPT, cwd=tmp_path)
    imported, extras, run_id, predicted = json.loads(output)
    assert Path(imported).is_relative_to(site) and extras == []
    assert predicted == ["robin", "wren"]
    assert (tmp_path / "data" / "local" / f"{run_id}.json").exists()
