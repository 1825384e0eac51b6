"""Small seeded problems, and comparisons that the tests of the interface share."""

import copy
from contextlib import contextmanager

import numpy as np
import pytest


def regression(rows=40, inputs=4, outputs=2):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(rows, inputs))
    return X, np.sin(X @ rng.normal(size=(inputs, outputs)))


def classification(rows=42, inputs=4, classes=3):
    y = np.arange(rows) % classes
    return np.random.default_rng(2).normal(size=(rows, inputs)) + 2 * np.eye(classes, inputs)[y], y


def regressor(ffnn, sizes=(4, 5, 2), **settings):
    return ffnn.Network(sizes, **{"activation": "tanh", "dtype": "float64", "seed": 0, **settings})


def classifier(ffnn, sizes=(4, 5, 3), **settings):
    return regressor(ffnn, sizes, **{"output": "softmax" if sizes[-1] > 1 else "sigmoid", **settings})


def trained(net, X, y, **settings):
    net.fit(X, y, **{"epochs": 2, "batch_size": 16, **settings})
    return net


def assert_close(actual, expected, dtype="float64"):
    tolerance = 1e-10 if dtype == "float64" else 3e-5
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def assert_same_parameters(first, second):
    np.testing.assert_allclose(first.parameters, second.parameters, rtol=0, atol=0, equal_nan=False)


@contextmanager
def refused(net, error, message, X, y):
    """The body must raise, and `net` must then answer and train on `X` and `y` as if it had never run."""
    twin = copy.deepcopy(net)
    with pytest.raises(error, match=message):
        yield
    assert_same_parameters(net, twin)
    np.testing.assert_array_equal(net.classes, twin.classes)
    np.testing.assert_array_equal(net.predict(X), twin.predict(X), strict=True)
    assert_same_parameters(trained(net, X, y), trained(twin, X, y))
