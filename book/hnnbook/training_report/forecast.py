"""How many models a report will train, and about how long that takes."""

from hnnbook.report.style import arm
from hnnbook.training_report.flat_control import CONTROL
from hnnbook.training_report.launch import Parameters
from hnnlib.experiments.executors.dry_run import duration
from hnnlib.experiments.executors.timing import estimate_seconds
from hnnlib.experiments.planning.devices import resolve_device
from hnnlib.experiments.planning.plan import Plan, Sources
from hnnlib.experiments.runner import checked_plan
from hnnlib.experiments.store.results_folder import finished


def forecast(given: Parameters, sources: Sources) -> str:
    """Return a sentence on the models that have no record. It times a few steps of each."""
    seconds = {name: estimate_seconds(plan) for name, plan in _untrained(given, sources).items()}
    if not seconds:
        return "This report trains no model, since all of its runs are recorded."
    count = "1 model" if len(seconds) == 1 else f"{len(seconds)} models"
    each = ", ".join(f"{name} ({duration(own)})" for name, own in seconds.items())
    total, device = duration(sum(seconds.values())), resolve_device(given.device)
    return f"This report trains {count}, in about {total} on {device}: {each}."


def _untrained(given: Parameters, sources: Sources) -> dict[str, Plan]:
    wanted = [given.settings(), *([given.twin_settings()] if given.compare else [])]
    plans = [checked_plan(settings, sources) for settings in wanted]
    untrained = {arm(dict(plan.settings)): plan for plan in plans if not finished(plan)}
    curved = checked_plan(given.curved_settings(), sources)
    record = finished(curved)
    if (settings := given.control_settings(curved, record)) is not None:
        control = checked_plan(settings, sources)
        if record is None or not finished(control):  # its id depends on that record
            untrained[CONTROL] = control
    return untrained
