"""What `book/train.ipynb` does and shows. Every sentence is worked out from its runs."""

from hnnbook.training_report.classes import embedding, hyperbolicity, per_class
from hnnbook.training_report.document import TrainingReport
from hnnbook.training_report.launch import Parameters, obtain
from hnnbook.training_report.overview import curves, data, saved_model, summary
from hnnbook.training_report.twins import comparison

__all__ = [
    "Parameters",
    "TrainingReport",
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
