"""The import paths of earlier releases, and where they lead now. New code uses none of them."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import CodeType, ModuleType
from typing import Any


def _recipes(experiment: str) -> Iterator[Any]:
    return iter(resolve_name("hnnbook.studies.paper:recipes")(experiment))


def _paper_tasks(experiment: str, detail: object) -> list[Any]:
    return list(resolve_name("hnnbook.studies.paper:EXPERIMENTS")[experiment][0].paper)


def _long_tail_tasks(chapter: Any) -> list[Any]:
    return chapter.tasks(resolve_name("hnnbook.studies.long_tail_study:TABLE_4"))


#: A module leads to the one that holds its names now, or to several. A "module:name" that did not
#: go with the others leads to its own place, or to a function that stands in for it.
MOVED: dict[str, str | Callable[..., Any]] = {
    "hnnlib.attacks": "hnnlib.measure.attacks",
    "hnnlib.backbones.few_shot": "hnnlib.backbones.few_shot_networks",
    "hnnlib.backbones.imagenet": "hnnlib.backbones.timm_networks",
    "hnnlib.bilevel": "hnnlib.optim.bilevel",
    "hnnlib.charts": "hnnlib.nn.charts",
    "hnnlib.curvature": "hnnlib.optim.curvature",
    "hnnlib.curvature:MIN_REACH": "hnnlib.optim.step_rules:MIN_REACH",
    "hnnlib.cycle": "hnnlib.optim.cycle",
    "hnnlib.datasets.layouts.few_shot": "hnnlib.datasets.layouts.few_shot_sets",
    "hnnlib.datasets.user.assembly": "hnnlib.datasets.user.numbering",
    "hnnlib.datasets.user.folders": "hnnlib.datasets.user.image_folders",
    "hnnlib.datasets.user.source": "hnnlib.datasets.user.reading",
    "hnnlib.datasets.user.source:Source": "hnnlib.datasets.user.reading:Reading",
    "hnnlib.derivatives": "hnnlib._utils.derivatives",
    "hnnlib.distributed": "hnnlib._utils.distributed",
    "hnnlib.experiments.assembly": "hnnlib.experiments.training.assembly",
    "hnnlib.experiments.checkpoints": "hnnlib.experiments.store.checkpoints",
    "hnnlib.experiments.checkpoints:Snapshot": "hnnlib.experiments.training.state:Snapshot",
    "hnnlib.experiments.data": "hnnlib.experiments.training.views",
    "hnnlib.experiments.defaults": "hnnlib.experiments.planning.defaults",
    "hnnlib.experiments.devices": "hnnlib.experiments.training.devices",
    "hnnlib.experiments.devices:autocast": "hnnlib.experiments.training.mixed_precision:autocast",
    "hnnlib.experiments.diagnostics.base": "hnnlib.experiments.diagnostics.diagnostic",
    "hnnlib.experiments.diagnostics.features": "hnnlib.experiments.diagnostics.embeddings",
    "hnnlib.experiments.diagnostics.features:Hyperbolicity": (
        "hnnlib.experiments.diagnostics.embeddings:FeatureHyperbolicity"
    ),
    "hnnlib.experiments.dry_run": "hnnlib.experiments.executors.dry_run",
    "hnnlib.experiments.formats": "hnnlib.experiments.store.formats",
    "hnnlib.experiments.grids": "hnnlib.experiments.executors.grids",
    "hnnlib.experiments.jobs": "hnnlib.experiments.executors.jobs",
    "hnnlib.experiments.joint": "hnnlib.optim.joint",
    "hnnlib.experiments.label_sets": "hnnlib.experiments.planning.label_sets",
    "hnnlib.experiments.loop": (
        "hnnlib.experiments.training.loop hnnlib.experiments.training.trainer"
    ),
    "hnnlib.experiments.loop:History": "hnnlib.experiments.training.state:History",
    "hnnlib.experiments.methods": "hnnlib.experiments.training.methods",
    "hnnlib.experiments.methods:LearnerOptions": (
        "hnnlib.experiments.planning.settings:LearnerOptions"
    ),
    "hnnlib.experiments.model_inputs": "hnnlib.experiments.store.model_inputs",
    "hnnlib.experiments.monitor": "hnnlib.experiments.training.monitor",
    "hnnlib.experiments.plan": "hnnlib.experiments.planning.plan",
    "hnnlib.experiments.plan:ALGORITHM_VERSION": (
        "hnnlib.experiments.planning.versions:ALGORITHM_VERSION"
    ),
    "hnnlib.experiments.pool": "hnnlib.experiments.executors.pool",
    "hnnlib.experiments.predictor": "hnnlib.experiments.store.predictor",
    "hnnlib.experiments.profiles": "hnnbook.studies",
    "hnnlib.experiments.profiles.fan": (
        "hnnbook.studies.long_tail_study hnnbook.studies.few_shot_study "
        "hnnbook.studies.sensitivity_study hnnbook.studies.controls"
    ),
    "hnnlib.experiments.profiles.fan:classification": partial(_recipes, "classification"),
    "hnnlib.experiments.profiles.fan:few_shot": partial(_recipes, "few_shot"),
    "hnnlib.experiments.profiles.fan:fixed_curvature": partial(_recipes, "fixed_curvature"),
    "hnnlib.experiments.profiles.fan:inner_iterations": partial(_recipes, "inner_iterations"),
    "hnnlib.experiments.profiles.fan:long_tail": partial(_recipes, "long_tail"),
    "hnnlib.experiments.profiles.fan:noisy_labels": partial(_recipes, "noisy_labels"),
    "hnnlib.experiments.profiles.fan:sam_radius": partial(_recipes, "sam_radius"),
    "hnnlib.experiments.profiles.guo": "hnnbook.studies.poster_study",
    "hnnlib.experiments.profiles.guo:DIMENSIONS": (
        "hnnbook.studies.poster_study:PUBLISHED_DIMENSIONS"
    ),
    "hnnlib.experiments.profiles.guo:clipping_radius": partial(_recipes, "clipping_radius"),
    "hnnlib.experiments.profiles.guo:dimension": partial(_recipes, "dimension"),
    "hnnlib.experiments.profiles.guo:gradients": partial(_recipes, "gradients"),
    "hnnlib.experiments.profiles.guo:robustness": partial(_recipes, "robustness"),
    "hnnlib.experiments.profiles.paper": "hnnbook.studies.paper",
    "hnnlib.experiments.profiles.recipe": "hnnbook.studies.recipe",
    "hnnlib.experiments.provenance": "hnnlib.experiments.store.provenance",
    "hnnlib.experiments.ranks": "hnnlib.experiments.training.ranks",
    "hnnlib.experiments.records": "hnnlib.experiments.store.records",
    "hnnlib.experiments.results_folder": "hnnlib.experiments.store.results_folder",
    "hnnlib.experiments.runner:recorded": "hnnlib.experiments.store.results_folder:recorded",
    "hnnlib.experiments.saved_models": "hnnlib.experiments.store.saved_models",
    "hnnlib.experiments.settings": "hnnlib.experiments.planning.settings",
    "hnnlib.experiments.slurm": "hnnlib.experiments.executors.slurm",
    "hnnlib.experiments.state_trees": "hnnlib.experiments.store.state_trees",
    "hnnlib.experiments.storage": "hnnlib.experiments.store.storage",
    "hnnlib.experiments.studies": "hnnbook.studies",
    "hnnlib.experiments.studies.__main__": "hnnbook.studies.__main__",
    "hnnlib.experiments.studies.ablation": "hnnbook.studies.ablation_study",
    "hnnlib.experiments.studies.arms": "hnnbook.studies.arms hnnbook.studies.tasks",
    "hnnlib.experiments.studies.classification": "hnnbook.studies.classification_study",
    "hnnlib.experiments.studies.comparison": "hnnbook.studies.controls",
    "hnnlib.experiments.studies.comparison:STARTS": (
        "hnnlib.experiments.planning.defaults:STARTING_C"
    ),
    "hnnlib.experiments.studies.comparison:paper_tasks": _paper_tasks,
    "hnnlib.experiments.studies.few_shot": "hnnbook.studies.few_shot_study",
    "hnnlib.experiments.studies.long_tail": "hnnbook.studies.long_tail_study",
    "hnnlib.experiments.studies.noisy_labels": "hnnbook.studies.noisy_labels_study",
    "hnnlib.experiments.studies.poster": "hnnbook.studies.poster_study",
    "hnnlib.experiments.studies.sensitivity": "hnnbook.studies.sensitivity_study",
    "hnnlib.experiments.studies.sweeps": "hnnbook.studies.sweeps_study",
    "hnnlib.experiments.studies.variants": "hnnbook.studies.variants_study",
    "hnnlib.experiments.tensor_files": "hnnlib.experiments.store.tensor_files",
    "hnnlib.experiments.timing": "hnnlib.experiments.executors.timing",
    "hnnlib.experiments.validation": "hnnlib.experiments.planning.validation",
    "hnnlib.files": "hnnlib._utils.files",
    "hnnlib.geometry": "hnnlib.nn.geometry",
    "hnnlib.head": "hnnlib.nn.head",
    "hnnlib.hessian": "hnnlib.measure.hessian",
    "hnnlib.hyperbolicity": "hnnlib.measure.hyperbolicity",
    "hnnlib.hypergradients": "hnnlib.optim.hypergradients",
    "hnnlib.hypergradients:Estimator": "hnnlib.optim.estimators:EstimatorName",
    "hnnlib.hypergradients:check_estimator": "hnnlib.optim.estimators:check_estimator",
    "hnnlib.lanczos": "hnnlib.measure.lanczos",
    "hnnlib.landscape": "hnnlib.measure.landscape",
    "hnnlib.layers": "hnnlib.nn.layers",
    "hnnlib.loss_probe": "hnnlib.measure.loss_probe",
    "hnnlib.mlr": "hnnlib.nn.mlr",
    "hnnlib.model_state": "hnnlib._utils.model_state",
    "hnnlib.model_wrappers": "hnnlib._utils.model_wrappers",
    "hnnlib.normalised_steps": "hnnlib.optim.normalised_steps",
    "hnnlib.objectives.emlc:StudentStage": "hnnlib.objectives.emlc:CorrectedStage",
    "hnnlib.objectives.few_shot": "hnnlib.objectives.episodic",
    "hnnlib.objectives.task:Task": "hnnlib.objectives.task:TrainingTask",
    "hnnlib.ood": "hnnlib.measure.ood",
    "hnnlib.precision": "hnnlib._utils.precision",
    "hnnlib.ratios": "hnnlib.nn.ratios",
    "hnnlib.report:claims_table": "hnnbook.evidence.verdicts:claims_table",
    "hnnlib.report.chapters": "hnnbook.chapters",
    "hnnlib.report.chapters.animation": "hnnbook.chapters.animation",
    "hnnlib.report.chapters.chapter": "hnnbook.evidence.chapter",
    "hnnlib.report.chapters.chapter:QUICK": "hnnbook.studies.profiles:QUICK",
    "hnnlib.report.chapters.classification": "hnnbook.chapters.classification",
    "hnnlib.report.chapters.clipping": "hnnbook.chapters.clipping",
    "hnnlib.report.chapters.comparison": "hnnbook.evidence.comparison",
    "hnnlib.report.chapters.contrasts": "hnnbook.evidence.contrasts",
    "hnnlib.report.chapters.cross_references": "hnnbook.chapters.cross_references",
    "hnnlib.report.chapters.curvature": "hnnbook.chapters.curvature",
    "hnnlib.report.chapters.differences": "hnnbook.chapters.differences",
    "hnnlib.report.chapters.disk": "hnnbook.disk",
    "hnnlib.report.chapters.estimators": "hnnbook.chapters.estimators",
    "hnnlib.report.chapters.few_shot": "hnnbook.chapters.few_shot",
    "hnnlib.report.chapters.front": "hnnbook.chapters.front",
    "hnnlib.report.chapters.geometry": "hnnbook.chapters.geometry",
    "hnnlib.report.chapters.landscapes": "hnnbook.evidence.landscapes",
    "hnnlib.report.chapters.long_tail": "hnnbook.chapters.long_tail",
    "hnnlib.report.chapters.long_tail:tasks": _long_tail_tasks,
    "hnnlib.report.chapters.measures": "hnnbook.evidence.measures",
    "hnnlib.report.chapters.noisy_labels": "hnnbook.chapters.noisy_labels",
    "hnnlib.report.chapters.overhead": "hnnbook.chapters.overhead",
    "hnnlib.report.chapters.poster_claims": "hnnbook.chapters.poster_claims",
    "hnnlib.report.chapters.results": "hnnbook.evidence.results",
    "hnnlib.report.chapters.scoreboard": "hnnbook.chapters.scoreboard",
    "hnnlib.report.chapters.sensitivity": "hnnbook.chapters.sensitivity",
    "hnnlib.report.chapters.sharpness": "hnnbook.chapters.sharpness",
    "hnnlib.report.chapters.speed": "hnnbook.chapters.speed",
    "hnnlib.report.chapters.sweep": "hnnbook.chapters.sweep",
    "hnnlib.report.chapters.theorems": "hnnbook.chapters.theorems",
    "hnnlib.report.chapters.unrecorded": "hnnbook.evidence.unrecorded",
    "hnnlib.report.published": "hnnbook.published",
    "hnnlib.report.verdicts": "hnnbook.evidence.verdicts",
    "hnnlib.sam": "hnnlib.optim.sam",
    "hnnlib.sharpness": "hnnlib.optim.sharpness",
    "hnnlib.solvers": "hnnlib.optim.solvers",
    "hnnlib.theory": "hnnbook.theory",
    "hnnlib.theory.approximation": "hnnbook.theory.approximation",
    "hnnlib.theory.checks": "hnnbook.theory.checks",
    "hnnlib.theory.constants": "hnnbook.theory.constants",
    "hnnlib.theory.convergence": "hnnbook.theory.convergence",
    "hnnlib.theory.examples": "hnnbook.theory.examples",
    "hnnlib.theory.generalisation": "hnnbook.theory.generalisation",
    "hnnlib.theory.ground_truth": "hnnbook.theory.ground_truth",
    "hnnlib.theory.lipschitz": "hnnbook.theory.lipschitz",
    "hnnlib.theory.rescaling": "hnnbook.theory.rescaling",
}


def find(module: str, name: str) -> Any:
    """What `name` stood for in `module`."""
    if f"{module}.{name}" in MOVED:
        return import_module(f"{module}.{name}")
    if (place := MOVED.get(f"{module}:{name}")) is not None:
        return resolve_name(place) if isinstance(place, str) else place
    for heir in _heirs(module):
        if not name.startswith("__") and hasattr(heir, name):
            return getattr(heir, name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _heirs(module: str) -> list[ModuleType]:
    return [import_module(name) for name in str(MOVED.get(module, "")).split()]


class _GoneLoader(Loader):
    """Makes a stand-in for a module that is no longer there."""

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__
        names = [name for heir in _heirs(old) for name in vars(heir) if not name.startswith("_")]
        names += [key.removeprefix(f"{old}:") for key in MOVED if key.startswith(f"{old}:")]
        vars(module).update(__getattr__=partial(find, old), __all__=names, __dir__=names.copy)

    def get_code(self, name: str) -> CodeType:
        """For `python -m`."""
        source = f"import runpy; runpy.run_module({MOVED[name]!r}, run_name='__main__')"
        return compile(source, name, "exec")


class _StillThereLoader(SourceFileLoader):
    """Loads a module that has lost a name or a submodule, and lets it find them."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(find, module.__name__)
        super().exec_module(module)


class _Finder(MetaPathFinder):
    def __init__(self) -> None:
        self.owners = {key.rpartition(":" if ":" in key else ".")[0] for key in MOVED}
        self.packages = {key.rpartition(".")[0] for key in MOVED if ":" not in key}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in MOVED:
            return ModuleSpec(name, _GoneLoader(), is_package=name in self.packages)
        spec = PathFinder.find_spec(name, path) if path and name in self.owners else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _StillThereLoader(name, spec.loader.path)
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
