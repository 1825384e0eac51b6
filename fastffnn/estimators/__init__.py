"""Replacements for scikit-learn's MLP estimators. They translate its conventions, and the engine does the rest."""

from .classifier import MLPClassifier
from .networks import network_from
from .regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor", "network_from"]
