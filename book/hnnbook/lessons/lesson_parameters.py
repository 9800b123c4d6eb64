"""The papermill parameters of each lesson, within the ranges that its short code can take."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from hnnbook.report.markup import Html, paragraph
from hnnlib.experiments.planning.validation import Validated

#: The lessons' formulas divide by √c, as the paper's do.
LessonCurvature = Annotated[float, Field(ge=1e-6, le=100)]
LessonRadius = Annotated[float, Field(ge=0.01, le=100)]
LessonSeed = Annotated[NonNegativeInt, Field(lt=2**32)]


class Lesson(Validated):
    @property
    def as_published(self) -> bool:
        """Whether these are the values that the lesson's prose describes.

        >>> SamLesson(rho=0.2).as_published, SamLesson(rho=0.1).as_published
        (True, False)
        """
        return self.model_dump() == type(self)().model_dump()

    def caveat(self) -> Html | None:
        """A warning, if the pictures are not those that the prose reads."""
        if self.as_published:
            return None
        return paragraph(
            "The code and the pictures follow them, but the prose describes the defaults.",
            lead="These parameters are not the lesson's own.",
        )


class BallLesson(Lesson):
    curvatures: tuple[LessonCurvature, ...] = Field((0.01, 0.5, 1.0), min_length=1)
    seed: LessonSeed = 0


class ClippingLesson(Lesson):
    c: LessonCurvature = 1.0
    radius: LessonRadius = 1.0
    seed: LessonSeed = 0


class SamLesson(Lesson):
    #: Beyond this, the lesson's steps can overshoot the valley.
    rho: float = Field(0.2, gt=0, le=1)
    order: NonNegativeInt = Field(2, le=20)


class HypergradientLesson(Lesson):
    #: Beyond this, the data is so near the rim that the fit does not reach a minimum.
    c: float = Field(1.0, ge=0.02, le=2)
    seed: LessonSeed = 0


class MethodLesson(Lesson):
    c: LessonCurvature = 1e-4
    rho: float = Field(0.05, ge=0)
    epochs: PositiveInt = 15
    seed: LessonSeed = 0


class EffectsLesson(Lesson):
    c: LessonCurvature = 1.0
    radius: LessonRadius = 1.0
    seed: LessonSeed = 0
