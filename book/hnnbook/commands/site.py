"""Building a whole site from a reproduction's records, in its own folder."""

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from hnnbook.commands.notebooks import BOOK, execute_all
from hnnbook.experiments import ITEMS
from hnnbook.listing import Parameters
from hnnlib.errors import SettingsError

#: The pages that show runs. The lessons and the manual are the same in every edition.
PAGES = ("index", *dict.fromkeys(item.chapter for item in ITEMS.values()))


def build_site(given: Parameters, items: Sequence[str], out: Path) -> Path:
    """Execute the chapters in `out/notebooks`, which exports their items, and build `out/html`."""
    if not (BOOK / "_toc.yml").exists():
        raise SettingsError(
            "The runs are kept, but the site can be built only in a clone of hnnlib."
        )
    source, html = out / "notebooks", out / "html"
    unwanted = shutil.ignore_patterns("_build", "hnnbook", "__pycache__", ".*")
    shutil.copytree(BOOK, source, ignore=unwanted, dirs_exist_ok=True)
    shutil.copy(BOOK.parent / "CITATION.cff", out)  # the references link to it
    # An earlier call's items and site stay until the new ones are whole.
    with TemporaryDirectory(dir=out) as scratch:
        parameters = given.model_dump(mode="json") | {"train": False, "out": scratch}
        execute_all([source / f"{name}.ipynb" for name in PAGES], parameters, Path.cwd())
        _replace_exports(Path(scratch), items, out)
        build = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build"]
        options = ["--quiet", "--path-output", scratch]
        subprocess.run([*build, source, *options], check=True, stdout=subprocess.DEVNULL)
        shutil.rmtree(html, ignore_errors=True)
        Path(scratch, "_build", "html").rename(html)
    return html / "index.html"


def _replace_exports(new: Path, items: Sequence[str], out: Path) -> None:
    """Keep the items of this call and of earlier ones, all under this call's parameters."""
    earlier = _exports(out)
    for path in earlier:
        path.unlink()
    for path, item in _exports(new).items():
        if item in items or item in earlier.values():
            path.rename(out / path.name)


def _exports(folder: Path) -> dict[Path, str]:
    form = re.compile(rf"({'|'.join(ITEMS)})(_controls|_part)?(_\d)?(_runs)?\.(csv|tex|pdf)")
    return {path: found[1] for path in folder.iterdir() if (found := form.fullmatch(path.name))}
