"""Fixtures that run one test on both `Network` classes and in both float types."""

import importlib
import os
from unittest import mock

import pytest


@pytest.fixture(autouse=True, scope="module")
def environment():
    """A Dask cluster leaves OMP_NUM_THREADS=1 behind, which later tests' processes would inherit."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(params=["fastffnn", "fastffnn.reference"], ids=["compiled", "reference"], scope="session")
def ffnn(request):
    """The module that a program would import `Network` from."""
    return importlib.import_module(request.param)


@pytest.fixture(params=["float32", "float64"], scope="session")
def dtype(request):
    return request.param
