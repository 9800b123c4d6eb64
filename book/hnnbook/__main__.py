"""Reproduce the papers' tables and figures, and keep the published book up to date."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from hnnlib.errors import HnnlibError


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser("python -m hnnbook", description=__doc__)
    commands = main.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )

    reproduce = command("reproduce", "Train the items' runs, export them and build a site.")
    add = reproduce.add_argument
    add("items", nargs="*", help="such as table3, or all (default: those of the two papers)")
    add("--profile", help="cpu (the default), quick or paper")
    add("--dataset", help="a name or a path, in place of the papers' data")
    add("--only", help="a regular expression for the tasks to keep")
    add("--seeds", help="such as 0,1, in place of each task's own")
    add("--settings", help="settings for every run, as JSON")
    add("--dry-run", action="store_true", help="list the runs and their time, and train nothing")
    add("--minutes", type=float, help="train only the most valuable runs that fit")
    add("--fresh", action="store_true", help="use none of the published records")
    add("--no-site", action="store_true", help="train, but export and build nothing")
    add("--no-train", dest="train", action="store_false", help="only show what is recorded")
    add("--slurm", metavar="JSON", help="train as Slurm jobs with these parameters, or {}")
    add("--capture", help="off, auto (the paper profile's default), graph or compiled")
    add("--winograd", action="store_true", help="train ResNet-32 faster on a CPU")

    tune = command("tune", "Choose the learning rates that rates.csv lacks, and add them to it.")
    tune.add_argument("items", nargs="*", help="default: all")
    for each in (reproduce, tune):
        each.add_argument("--workers", type=int, help="processes to train on")
        each.add_argument("--device", help="default: CUDA if it is usable, else the CPU")
        each.add_argument("--data-dir", help="default: data/raw")

    publish = command("publish", "Add a reproduction's records to the published ones.")
    for each in (reproduce, tune, publish):
        each.add_argument("--out", type=Path, default=Path("out"), help="default: out")

    notebooks = command("notebooks", "Execute the book's notebooks, and keep their outputs.")
    notebooks.add_argument("pages", nargs="*", help="default: all")
    return main


def main(arguments: Sequence[str]) -> int:
    options = vars(parser().parse_args(arguments))
    name = options.pop("command")
    try:
        # Imported late, so that training needs none of the packages that draw and build.
        return resolve_name(f"hnnbook.commands.{name}:{name}")(**options) or 0
    except HnnlibError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
