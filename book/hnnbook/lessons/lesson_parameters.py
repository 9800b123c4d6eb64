"""The papermill parameters of each lesson, within the ranges that its short code can take."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from hnnbook.report.markup import Html, paragraph
from hnnlib.experiments.planning.validation import Validated
from hnnlib.nn.geometry import MAX_REACH

#: The lessons' formulas divide by √c, as the paper's do.
LessonCurvature = Annotated[float, Field(ge=1e-3, le=10)]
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
    radius: float = Field(1.0, ge=0.01, le=100)
    seed: LessonSeed = 0

    @model_validator(mode="after")
    def _clips_before_the_margin(self) -> Self:
        if self.c**0.5 * self.radius >= MAX_REACH:
            raise ValueError(
                f"√c times radius must be below {MAX_REACH:.1f}. Beyond that, the ball's margin "
                "stops the features before the clipping does."
            )
        return self


class SamLesson(Lesson):
    #: Beyond this, the lesson's steps can overshoot the valley.
    rho: float = Field(0.2, gt=0, le=1)
    order: NonNegativeInt = Field(2, le=20)


class HypergradientLesson(Lesson):
    #: Beyond this, the data is so near the rim that the fit does not reach a minimum.
    c: float = Field(1.0, ge=0.02, le=2)
    seed: LessonSeed = 0


class MethodLesson(Lesson):
    c: float = Field(1e-4, ge=0, le=100)
    rho: float = Field(0.05, ge=0)
    epochs: PositiveInt = 15
    seed: LessonSeed = 0
