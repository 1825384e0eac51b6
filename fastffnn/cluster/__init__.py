"""Data in Dask collections, behind the same four functions as `dataset`. Dask schedules, moves and recovers it."""

from .prediction import predict, predict_classes
from .survey import for_scoring, for_training

__all__ = ["for_scoring", "for_training", "predict", "predict_classes"]
