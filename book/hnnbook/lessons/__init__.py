"""What the six lessons share: their parameters and their drawing. The method is in their cells."""

from hnnbook.lessons.lesson_parameters import (
    BallLesson,
    ClippingLesson,
    HypergradientLesson,
    MethodLesson,
    SamLesson,
)

__all__ = [
    "BallLesson",
    "ClippingLesson",
    "HypergradientLesson",
    "MethodLesson",
    "SamLesson",
]
