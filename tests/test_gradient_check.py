"""`check_gradient` passes what is right and catches what is wrong."""

import numpy as np
import pytest
from scipy import sparse

from fastffnn import LBFGS, check_gradient
from problems import classification, classifier, refused, regression, regressor, trained


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "relu", "l2": 0.1},
        {"activation": "leaky_relu", "loss": "absolute_error", "dropout": 0.5},
        {"activation": lambda z: np.clip(z, 0, 1), "loss": "huber", "standardize": True},
    ],
)
def test_correct_gradients_pass_and_the_network_is_unchanged(ffnn, dtype, settings):
    X, y = regression(8)
    net = trained(regressor(ffnn, dtype=dtype, **settings), X, y)
    before = net.parameters
    assert check_gradient(net, X, y) < 1e-6
    assert check_gradient(net, sparse.csr_array(X), y, gradient=net.loss_and_gradient(X, y)[1]) < 1e-5
    assert (net.parameters == before).all()


def test_units_that_sit_on_a_kink_pass(ffnn):
    X, y = classification(6)
    X[0], X[1] = 0, 1e-7
    assert check_gradient(classifier(ffnn, [4, 3, 3, 3], activation="relu"), X, y) < 1e-6


def test_a_gradient_that_vanishes_passes(ffnn):
    X, _ = regression(8)
    net = regressor(ffnn)
    assert check_gradient(net, X, net.predict(X)) < 1e-5
    X, y = classification(6)
    assert check_gradient(trained(classifier(ffnn), X, y, epochs=25, optimizer=LBFGS()), X, y) < 1e-5


@pytest.mark.parametrize("wrong", [slice(None), slice(-2, None), slice(-6, -2), slice(3000, 3002)])
def test_a_mistake_in_one_small_part_of_a_large_network_is_caught(ffnn, wrong):
    X, y = regression(4, 1500)
    net = regressor(ffnn, [1500, 2, 2], activation="identity")
    gradient = net.loss_and_gradient(X, y)[1]
    gradient[wrong] *= 1.02
    assert check_gradient(net, X, y, gradient=gradient) == pytest.approx(0.02 / 2.02, rel=1e-3)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e3])
def test_a_missing_bias_gradient_is_caught_at_any_scale(ffnn, scale):
    X, y = (scale * values for values in regression(8))
    net = regressor(ffnn, [4, 2])
    gradient = net.loss_and_gradient(X, y)[1]
    assert check_gradient(net, X, y, gradient=gradient) < 1e-6
    gradient[-2:] = 0
    assert check_gradient(net, X, y, gradient=gradient) > 1e-3


def test_a_gradient_of_the_wrong_shape_is_refused(ffnn):
    net, (X, y) = regressor(ffnn), regression()
    with refused(net, ValueError, r"gradient must have shape \(37,\)", X, y):
        check_gradient(net, X, y, gradient=np.zeros(36))
