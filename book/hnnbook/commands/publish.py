"""`publish`: add a reproduction's records to those that the book shows."""

from contextlib import suppress
from pathlib import Path

from hnnbook import costs
from hnnbook.archive import Archive, loose_records, with_fingerprint
from hnnbook.experiments import COSTS, ITEMS
from hnnbook.listing import PRECISIONS, Parameters, list_runs
from hnnlib.errors import MissingDataError, RecordError
from hnnlib.experiments.folders import published_benchmarks, published_results
from hnnlib.experiments.store.records import Run, find_record, pack_records, read_record


def publish(out: Path) -> None:
    """Publish the runs that the `cpu` and `paper` profiles list, and no others.

    A published run is replaced only by a record with its status and all of its diagnostics.
    """
    folder = out.expanduser().resolve() / "records"
    runs = [read_record(path) for path in loose_records(folder)]
    measured = costs.read(folder)
    if not runs and not measured:
        raise RecordError(f"{folder} holds no records. Give the OUT of a reproduction.")
    listed = listed_ids({run.settings["dataset"]: run.data["fingerprint"] for run in runs})
    kept = [run for run in runs if run.id in listed and _loses_nothing(run)]
    replaced = sum(find_record(run.id, [published_results()]) not in (None, run) for run in kept)
    pack_records(kept, published_results())
    if timings := {key: each for key, each in measured.items() if key in listed}:
        costs.add(timings, published_benchmarks())
    print(f"Published {len(kept)} runs, of which {replaced} replace an earlier record,")
    print(f"and {len(timings)} timings. Now run `make book`.")
    if len(kept) < len(runs):
        print(
            f"{len(runs) - len(kept)} runs stay where they are. They have other data, settings or "
            "seeds than the book's, or would replace a published record that holds more."
        )


def listed_ids(fingerprints: dict[str, str]) -> set[str]:
    """Return the ids of all that the book could show. `fingerprints` stand in for data files."""
    ids = set()
    for given in (Parameters(profile="cpu"), Parameters(profile="paper")):
        archive, precisions = (
            Archive(given),
            PRECISIONS if given.profile == "paper" else ["float32"],
        )
        for name, item in ITEMS.items():
            if name in COSTS:
                ids |= {costs.key(name, case, archive) for case in costs.cases(name, archive)}
                continue
            for entry in (e for p in precisions for e in list_runs(item.experiment, given, p)):
                plan = archive.plan(entry)
                if plan.source.streams and plan.settings.dataset in fingerprints:
                    plan = with_fingerprint(plan, fingerprints[plan.settings.dataset])
                with suppress(MissingDataError):
                    ids.add(plan.id)
    return ids


def _loses_nothing(run: Run) -> bool:
    old = find_record(run.id, [published_results()])
    return old is None or (
        old.status == run.status and old.diagnostics.keys() <= run.diagnostics.keys()
    )
