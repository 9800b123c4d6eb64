"""Few-shot learning: the ProtoNet, and a distance classifier that is adapted as in MAML."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from hnnlib._utils import distributed
from hnnlib._utils.model_state import preserved
from hnnlib.backbones.classifier import Classifier, Standardize
from hnnlib.backbones.registry import leaves_head_alone
from hnnlib.datasets.batches import Batch, in_order, joined, seeded_generator
from hnnlib.datasets.data import Data, Split, send
from hnnlib.datasets.feeding import Feed
from hnnlib.datasets.few_shot import EpisodeSampler, split_by_class
from hnnlib.errors import SettingsError
from hnnlib.objectives.base import Evaluation, Objective, Options, Stage
from hnnlib.objectives.episode_heads import (
    AdaptedClassifier,
    EuclideanEpisodeHead,
    HyperbolicEpisodeHead,
    PrototypeClassifier,
)
from hnnlib.objectives.task import Architecture, TrainingTask

#: Validation takes this many episodes, or `test_episodes` if that is fewer.
VALIDATION_EPISODES = 500
#: The default `dim` on fixed features, where the projection is all that there is to train.
PROJECTION_DIM = 128
#: Evaluation holds about this many query-to-prototype differences at once.
_EVALUATION_VALUES = 2**22


class ProtoNetOptions(Options):
    #: Distances are divided by this. If it is None, it is learned, starting from 1.
    temperature: PositiveFloat | None = None


class MAMLOptions(ProtoNetOptions):
    inner_steps: PositiveInt = 3
    #: The learning rate of the inner steps at the start of training. It is then learned.
    inner_lr: PositiveFloat = 0.3


class EpisodeSource(Sequence[tuple[Tensor, Tensor]]):
    """A practically endless sequence of batches of a split's episodes, fixed by the seed."""

    def __init__(self, name: str, split: Split, task: TrainingTask) -> None:
        self.split, self.task = split, task
        shape = task.episodes
        self.sampler = EpisodeSampler(
            split.labels,
            task.data.classes,
            name,
            ways=shape.ways,
            shots=shape.shots,
            queries=shape.queries,
        )

    def draw(self, generator: torch.Generator) -> Tensor:
        """Return the indices of this rank's share of one step's episodes."""
        ranks = distributed.world_size()
        episodes = math.ceil(self.task.batch_size / ranks) * ranks
        return self.sampler.draw(episodes, generator)[distributed.rank() :: ranks]

    def targets(self, indices: Tensor) -> Tensor:
        return send(self.sampler.targets(len(indices)), self.task.device)

    def read(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        x = self.split.read(indices.flatten(), device=self.task.device)
        return x.unflatten(0, indices.shape), self.targets(indices)

    def __len__(self) -> int:
        return 2**31

    def __getitem__(self, index: Any) -> Any:
        return self.read(self.draw(seeded_generator(self.task.seed, self.sampler.split, index)))


class EpisodicStage(Stage):
    def __init__(self, model: Classifier, task: TrainingTask, source: EpisodeSource) -> None:
        super().__init__("train", model, task, task.schedule)
        self.source = source

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.task.episodes.per_epoch / self.task.batch_size)

    def batches(self, epoch: int, generator: torch.Generator) -> Iterator[Batch]:
        source, device = self.source, self.task.device
        drawn = (source.draw(generator) for _ in range(self.steps_per_epoch))
        steps = ((self.loader.view(indices.flatten(), generator), indices) for indices in drawn)
        return Feed(lambda x, i: Batch(x.unflatten(0, i.shape), source.targets(i)), steps, device)


class ProtoNet(Objective):
    """The ProtoNet of Snell et al. (2017), and its hyperbolic form (Khrulkov et al., 2020)."""

    options_type = ProtoNetOptions
    episodic = True

    def __init__(self, task: TrainingTask, options: ProtoNetOptions) -> None:
        super().__init__(task, options)
        data = task.data
        splits = {"val": data.validation, "test": data.test, "train": data.train}
        self.sources = {name: EpisodeSource(name, split, task) for name, split in splits.items()}
        self.model.get_buffer("head.classifier.shots").fill_(task.episodes.shots)

    @classmethod
    def make_classifier(cls, dim: int, euclidean: bool, options: Any) -> PrototypeClassifier:
        return PrototypeClassifier(options.temperature, squared=euclidean)

    @classmethod
    def make_model(
        cls, architecture: Architecture, options: Any, pretrained: bool = False
    ) -> Classifier:
        if architecture.rescale_gradient:
            raise SettingsError("Few-shot heads cannot rescale gradients. Omit rescale_gradient.")
        if architecture.logit_scale != 1:
            raise SettingsError("Few-shot heads use a temperature instead. Omit logit_scale.")
        backbone, width = architecture.make_backbone(pretrained)
        dim, euclidean = architecture.dim, architecture.geometry == "euclidean"
        classifier = cls.make_classifier(dim or width, euclidean, options)
        head: nn.Module
        if euclidean:
            head = EuclideanEpisodeHead(width, classifier, dim=dim)
        else:
            c, clip, balls = architecture.c, architecture.clip, architecture.balls
            head = HyperbolicEpisodeHead(width, classifier, dim=dim, c=c, clip=clip, balls=balls)
        return Classifier(Standardize(architecture.input_shape), backbone, head)

    @classmethod
    def default_settings(cls, defaults: dict[str, Any]) -> dict[str, Any]:
        if leaves_head_alone(defaults["backbone"]):
            # The learning rates that suit a linear or an MLR head do not suit a head of distances.
            rate = {} if defaults["optimizer"] == "adam" else {"lr": 0.1}
            return {"batch_size": 4, "epochs": 4, "dim": PROJECTION_DIM, **rate}
        return {"batch_size": 4, "epochs": 30}

    @classmethod
    def prepare(cls, data: Data, split_seed: int) -> Data:
        return split_by_class(data, split_seed)

    def stages(self) -> list[Stage]:
        return [EpisodicStage(self.model, self.task, self.sources["train"])]

    def labels(self) -> tuple[str, ...]:
        return ("learned temperature",) if self.options.temperature is None else ()

    def validation_batches(self) -> Sequence[tuple[Tensor, Tensor]]:
        return self.sources["val"]

    def diagnostic_batches(self, samples: int) -> list[tuple[Tensor, Tensor]]:
        """Return fixed training episodes that hold at least `samples` inputs in all."""
        shape, source = self.task.episodes, self.sources["train"]
        episodes = source.sampler.fixed(
            math.ceil(self.task.limited(samples) / shape.ways / (shape.shots + shape.queries))
        )
        return [source.read(indices) for indices in episodes.split(self.task.batch_size)]

    def evaluation_episodes(self, split: Literal["val", "test"]) -> Tensor:
        count = self.task.episodes.test
        return self.sources[split].sampler.fixed(
            count if split == "test" else min(count, VALIDATION_EPISODES)
        )

    @torch.no_grad()
    def evaluate(self, model: nn.Module, split: Literal["val", "test"]) -> Evaluation:
        """Return the mean accuracy over episodes, and its 95% half-width, 1.96·σ/√episodes."""
        assert isinstance(model, Classifier)
        source, device = self.sources[split], self.task.device
        # In evaluation mode, features do not depend on the batch, so each is computed only once.
        used, episodes = self.evaluation_episodes(split).unique(return_inverse=True)
        losses, hits = [], []
        with preserved(model, training=False):
            batches = in_order(source.split.take(used), device)
            features = joined((model.features(x) for x, _ in batches), len(used))
            values = episodes[0].numel() * source.sampler.ways * features.shape[1]
            for indices in send(episodes, device).split(max(_EVALUATION_VALUES // values, 1)):
                logits, y = model.head(features[indices]), source.targets(indices)
                losses.append(F.cross_entropy(logits, y).expand(len(indices)))
                hits.append((logits.argmax(1) == y).view(len(indices), -1))
        deviation, mean = torch.std_mean(100 * torch.cat(hits).cpu().double().mean(1))
        return Evaluation(
            {
                "accuracy": float(mean),
                "accuracy_ci95": 1.96 * float(deviation) / math.sqrt(len(episodes)),
                "nll": float(torch.cat(losses).cpu().double().sum()) / len(episodes),
            }
        )


class MAML(ProtoNet):
    """The distance classifier, adapted to each episode by inner steps (Finn et al., 2017)."""

    options_type = MAMLOptions

    @classmethod
    def make_classifier(cls, dim: int, euclidean: bool, options: Any) -> PrototypeClassifier:
        return AdaptedClassifier(dim, options.temperature, options.inner_steps, options.inner_lr)

    def labels(self) -> tuple[str, ...]:
        return (*super().labels(), "inner steps adapt the prototypes only")
