"""What `book/train.ipynb` does and shows. Every sentence is worked out from the run's record."""

from hnnlib.report.training.classes import embedding, hyperbolicity, per_class
from hnnlib.report.training.comparison import comparison
from hnnlib.report.training.launch import Parameters, obtain
from hnnlib.report.training.overview import curves, data, saved_model, summary

__all__ = [
    "Parameters",
    "comparison",
    "curves",
    "data",
    "embedding",
    "hyperbolicity",
    "obtain",
    "per_class",
    "saved_model",
    "summary",
]
