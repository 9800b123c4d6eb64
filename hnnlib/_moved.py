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


def _recipes(experiment: str) -> Callable[[], Iterator[Any]]:
    return lambda: iter(resolve_name("hnnbook.studies.paper:recipes")(experiment))


def _paper_tasks(experiment: str, detail: object) -> list[Any]:
    return list(resolve_name("hnnbook.studies.paper:EXPERIMENTS")[experiment][0].paper)


def _long_tail_tasks(chapter: Any) -> list[Any]:
    return chapter.tasks(resolve_name("hnnbook.studies.long_tail_study:TABLE_4"))


def _expanded(table: dict[str, Any]) -> dict[str, Any]:
    """A row for each word in a key's braces, which also fills the braces of its value."""
    rows = {}
    for key, place in table.items():
        start, _, words = key.removesuffix("}").partition("{")
        for word in words.split() or [""]:
            rows[start + word] = place.format(word) if isinstance(place, str) else place(word)
    return rows


#: A module leads to the one that holds its names now, or to several. A "module:name" that did not
#: go with the others leads to its own place, or to a function that makes its stand-in.
_TABLE: dict[str, str | Callable[[str], Any]] = {
    # The method
    "hnnlib.{charts geometry head layers mlr ratios}": "hnnlib.nn.{}",
    "hnnlib.{bilevel curvature cycle hypergradients normalised_steps}": "hnnlib.optim.{}",
    "hnnlib.{sam sharpness solvers}": "hnnlib.optim.{}",
    "hnnlib.{attacks hessian hyperbolicity lanczos landscape loss_probe ood}": "hnnlib.measure.{}",
    "hnnlib.{derivatives distributed files precision}": "hnnlib._utils.{}",
    "hnnlib.{model_state model_wrappers}": "hnnlib._utils.{}",
    "hnnlib.curvature:{MIN_REACH}": "hnnlib.optim.step_rules:{}",
    "hnnlib.curvature:{SAFE_START RESTART_REACH}": "hnnlib.optim.hyperparameters:{}",
    "hnnlib.curvature:{FAILURES_BEFORE_WARNING}": "hnnlib.optim.tally:{}",
    "hnnlib.sam:{ADAPTIVE_FLOOR}": "hnnlib.optim.second_pass:{}",
    "hnnlib.hypergradients:Estimator": "hnnlib.optim.estimators:EstimatorName",
    "hnnlib.hypergradients:{check_estimator}": "hnnlib.optim.estimators:{}",
    # Data, backbones and baselines
    "hnnlib.backbones.few_shot": "hnnlib.backbones.few_shot_networks",
    "hnnlib.backbones.imagenet": "hnnlib.backbones.timm_networks",
    "hnnlib.datasets.layouts.few_shot": "hnnlib.datasets.layouts.few_shot_sets",
    "hnnlib.datasets.user.assembly": "hnnlib.datasets.user.numbering",
    "hnnlib.datasets.user.folders": "hnnlib.datasets.user.image_folders",
    "hnnlib.datasets.user.table:{MAX_BYTES MAX_COLUMNS}": "hnnlib.datasets.user.table_files:{}",
    "hnnlib.datasets.user.source": "hnnlib.datasets.user.reading",
    "hnnlib.datasets.user.source:Source": "hnnlib.datasets.user.reading:Reading",
    "hnnlib.objectives.emlc:StudentStage": "hnnlib.objectives.emlc:CorrectedStage",
    "hnnlib.objectives.few_shot": "hnnlib.objectives.episodic",
    "hnnlib.objectives.task:Task": "hnnlib.objectives.task:TrainingTask",
    # Experiments
    "hnnlib.experiments.{defaults devices label_sets}": "hnnlib.experiments.planning.{}",
    "hnnlib.experiments.{plan settings validation}": "hnnlib.experiments.planning.{}",
    "hnnlib.experiments.{assembly methods monitor ranks}": "hnnlib.experiments.training.{}",
    "hnnlib.experiments.data": "hnnlib.experiments.training.views",
    "hnnlib.experiments.loop": (
        "hnnlib.experiments.training.loop hnnlib.experiments.training.trainer"
    ),
    "hnnlib.experiments.joint": "hnnlib.optim.joint",
    "hnnlib.experiments.{checkpoints formats model_inputs}": "hnnlib.experiments.store.{}",
    "hnnlib.experiments.{predictor provenance records storage}": "hnnlib.experiments.store.{}",
    "hnnlib.experiments.{results_folder saved_models}": "hnnlib.experiments.store.{}",
    "hnnlib.experiments.{state_trees tensor_files}": "hnnlib.experiments.store.{}",
    "hnnlib.experiments.{dry_run grids jobs pool slurm timing}": "hnnlib.experiments.executors.{}",
    "hnnlib.experiments.devices:{autocast}": "hnnlib.experiments.training.mixed_precision:{}",
    "hnnlib.experiments.methods:{LearnerOptions}": "hnnlib.experiments.planning.settings:{}",
    "hnnlib.experiments.plan:{ALGORITHM_VERSION}": "hnnlib.experiments.planning.versions:{}",
    "hnnlib.experiments.runner:{recorded}": "hnnlib.experiments.store.results_folder:{}",
    "hnnlib.experiments.diagnostics.base": "hnnlib.experiments.diagnostics.diagnostic",
    "hnnlib.experiments.diagnostics.features": "hnnlib.experiments.diagnostics.embeddings",
    "hnnlib.experiments.diagnostics.features:Hyperbolicity": (
        "hnnlib.experiments.diagnostics.embeddings:FeatureHyperbolicity"
    ),
    # The book
    "hnnlib.experiments.{profiles studies}": "hnnbook.studies",
    "hnnlib.experiments.profiles.{paper recipe}": "hnnbook.studies.{}",
    "hnnlib.experiments.profiles.fan": (
        "hnnbook.studies.long_tail_study hnnbook.studies.few_shot_study "
        "hnnbook.studies.sensitivity_study"
    ),
    "hnnlib.experiments.profiles.guo": "hnnbook.studies.poster_study",
    "hnnlib.experiments.profiles.guo:DIMENSIONS": (
        "hnnbook.studies.poster_study:PUBLISHED_DIMENSIONS"
    ),
    "hnnlib.experiments.profiles.fan:{classification few_shot long_tail noisy_labels}": _recipes,
    "hnnlib.experiments.profiles.fan:{fixed_curvature inner_iterations sam_radius}": _recipes,
    "hnnlib.experiments.profiles.fan:{printed}": "hnnbook.studies.controls:{}",
    "hnnlib.experiments.profiles.guo:{clipping_radius dimension gradients robustness}": _recipes,
    "hnnlib.experiments.studies.{__main__}": "hnnbook.studies.{}",
    "hnnlib.experiments.studies.arms": "hnnbook.studies.arms hnnbook.studies.tasks",
    "hnnlib.experiments.studies.comparison": "hnnbook.studies.controls",
    "hnnlib.experiments.studies.comparison:{swept}": "hnnbook.studies.tuned_arms:{}",
    "hnnlib.experiments.studies.comparison:STARTS": (
        "hnnlib.experiments.planning.defaults:STARTING_C"
    ),
    "hnnlib.experiments.studies.comparison:paper_tasks": lambda _: _paper_tasks,
    "hnnlib.experiments.studies.{ablation classification few_shot}": "hnnbook.studies.{}_study",
    "hnnlib.experiments.studies.{long_tail noisy_labels poster}": "hnnbook.studies.{}_study",
    "hnnlib.experiments.studies.{sensitivity sweeps variants}": "hnnbook.studies.{}_study",
    "hnnlib.report": "hnnbook.report",
    "hnnlib.report.{frames intervals markup style}": "hnnbook.report.{}",
    "hnnlib.report.{chapters parameters progress published}": "hnnbook.{}",
    "hnnlib.report.{verdicts}": "hnnbook.evidence.{}",
    "hnnlib.report:{read_parameters}": "hnnbook.parameters:{}",
    "hnnlib.report:{visible_progress}": "hnnbook.progress:{}",
    "hnnlib.report:{claims_table}": "hnnbook.evidence.verdicts:{}",
    "hnnlib.report.curves": "hnnbook.training_report.epochs",
    "hnnlib.report:{curve_panel training_curves}": "hnnbook.training_report.epochs:{}",
    "hnnlib.report:{accuracy_gap}": "hnnbook.training_report.twins:{}",
    "hnnlib.report.intervals:{accuracy_gap}": "hnnbook.training_report.twins:{}",
    "hnnlib.report.style:{drawable}": "hnnbook.training_report.classes:{}",
    "hnnlib.report.style:{legend}": "hnnbook.evidence.landscapes:{}",
    "hnnlib.report.chapters.{animation classification clipping curvature}": "hnnbook.chapters.{}",
    "hnnlib.report.chapters.{cross_references differences estimators}": "hnnbook.chapters.{}",
    "hnnlib.report.chapters.{few_shot front geometry long_tail overhead}": "hnnbook.chapters.{}",
    "hnnlib.report.chapters.{noisy_labels poster_claims scoreboard speed}": "hnnbook.chapters.{}",
    "hnnlib.report.chapters.{sensitivity sharpness sweep theorems}": "hnnbook.chapters.{}",
    "hnnlib.report.chapters.{chapter contrasts landscapes}": "hnnbook.evidence.{}",
    "hnnlib.report.chapters.comparison": (
        "hnnbook.evidence.comparison hnnbook.evidence.roles hnnbook.evidence.paired "
        "hnnbook.evidence.cells"
    ),
    "hnnlib.report.chapters.{measures results unrecorded}": "hnnbook.evidence.{}",
    "hnnlib.report.chapters.{disk}": "hnnbook.{}",
    "hnnlib.report.chapters.chapter:{QUICK}": "hnnbook.studies.profiles:{}",
    "hnnlib.report.chapters.long_tail:tasks": lambda _: _long_tail_tasks,
    "hnnlib.report.training": "hnnbook.training_report",
    "hnnlib.report.training.{classes launch overview}": "hnnbook.training_report.{}",
    "hnnlib.report.training.comparison": "hnnbook.training_report.twins",
    "hnnlib.report.training:{comparison}": "hnnbook.training_report:{}",
    "hnnlib.theory": "hnnbook.theory",
    "hnnlib.theory.{approximation checks constants convergence examples}": "hnnbook.theory.{}",
    "hnnlib.theory.{generalisation ground_truth lipschitz rescaling}": "hnnbook.theory.{}",
}
MOVED = _expanded(_TABLE)


def find(module: str, name: str) -> Any:
    """What `name` stood for in `module`."""
    if (place := MOVED.get(f"{module}:{name}")) is not None:
        return resolve_name(place) if isinstance(place, str) else place
    if f"{module}.{name}" in MOVED:
        return import_module(f"{module}.{name}")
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
        for name in names:
            if {f"{old}.{name}", f"{old}:{name}"} <= MOVED.keys():  # a function hid its module
                import_module(f"{old}.{name}")
                setattr(module, name, find(old, name))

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
