"""The label-distribution-aware margin loss, with deferred re-weighting (Cao et al., 2019)."""

from pydantic import Field
from torch import Tensor

from hnnlib.backbones.classifier import Classifier
from hnnlib.objectives.base import Objective, Stage
from hnnlib.objectives.cosine import make_cosine_classifier
from hnnlib.objectives.drw import DeferredStage, DRWOptions, Weighted
from hnnlib.objectives.mixing import one_hot
from hnnlib.objectives.rebalancing import training_counts
from hnnlib.objectives.task import Architecture


class LDAMOptions(DRWOptions):
    margin: float = Field(0.5, ge=0, description="The smallest class's margin, in cosine.")
    scale: float = Field(30.0, gt=0, description="Logits are cosines times this.")


class MarginStage(DeferredStage):
    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        counts = training_counts(self.task)
        self.margins = self.options.margin * (counts.min() / counts) ** 0.25

    def criterion(self, logits: Tensor, targets: Weighted) -> Tensor:
        """DRW's loss of s·(cos_j − m_j·[j=y]), with m_j ∝ n_j^(−1/4)."""
        margins = self.margins * one_hot(targets.labels, len(self.margins))
        return super().criterion(logits - self.options.scale * margins, targets)


class LDAM(Objective):
    """A cosine classifier that asks for wider margins of rarer classes."""

    options_type = LDAMOptions

    @classmethod
    def make_model(
        cls, architecture: Architecture, options: LDAMOptions, pretrained: bool = False
    ) -> Classifier:
        return make_cosine_classifier(architecture, options.scale, pretrained)

    def stages(self) -> list[Stage]:
        return [MarginStage(self)]
