"""Fixtures that run one test on both `Network` classes and in both float types."""

import importlib

import pytest


@pytest.fixture(params=["fastffnn", "fastffnn.reference"], ids=["compiled", "reference"], scope="session")
def ffnn(request):
    """The module that a program would import `Network` from."""
    return importlib.import_module(request.param)


@pytest.fixture(params=["float32", "float64"], scope="session")
def dtype(request):
    return request.param
