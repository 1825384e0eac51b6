"""What a network computes, against formulas written here and against finite differences."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastffnn
import fastffnn.reference
from problems import assert_close, classification, classifier, regression, regressor, trained


def snake(z):
    return z + np.sin(z) ** 2


def pinball(p, y):
    return np.maximum(0.9 * (y - p), 0.1 * (p - y))


ACTIVATIONS = {
    "identity": lambda z: z,
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "tanh": np.tanh,
    "relu": lambda z: z * (z > 0),
    "leaky_relu": lambda z: np.where(z > 0, z, 0.01 * z),
    "elu": lambda z: np.where(z > 0, z, np.exp(z) - 1),
    "softplus": lambda z: np.log(1 + np.exp(z)),
    "silu": lambda z: z / (1 + np.exp(-z)),
    "gelu": lambda z: z * (1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2,
    "sin": np.sin,
    "exp": np.exp,
    snake: snake,
}
OUTPUTS = {**ACTIVATIONS, "softmax": lambda z: np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)}
LOSSES = {
    "squared_error": lambda p, y: (p - y) ** 2 / 2,
    "absolute_error": lambda p, y: abs(p - y),
    "huber": lambda p, y: np.where(abs(p - y) <= 1, (p - y) ** 2 / 2, abs(p - y) - 0.5),
    pinball: pinball,
    "cross_entropy": lambda p, y: -y * np.log(p),
    "binary_cross_entropy": lambda p, y: -y * np.log(p) - (1 - y) * np.log(1 - p),
    "poisson": lambda p, y: y * np.log(y / p) - y + p,
}
LIKELIHOODS = [("softmax", "cross_entropy"), ("sigmoid", "binary_cross_entropy"), ("exp", "poisson")]
ENDINGS = [(output, loss) for output in OUTPUTS for loss in list(LOSSES)[:4]] + LIKELIHOODS


def differences(function, point, step=1e-6):
    shifts = step * np.eye(point.shape[-1])
    return np.stack([(function(point + shift) - function(point - shift)) / (2 * step) for shift in shifts], axis=-1)


def check_against_formulas(ffnn, dtype, activation, output, loss):
    rng = np.random.default_rng(0)
    net = ffnn.Network([2, 3, 2], activation=activation, output=output, loss=loss, l2=0.1, dtype=dtype)
    net.parameters = rng.normal(0, 0.6, 17)
    X, y = rng.normal(size=(6, 2)), rng.uniform(0, 1 if "entropy" in str(loss) else 3, (6, 2))
    theta = net.parameters.astype(np.float64)

    def layers(theta, X):
        hidden = ACTIVATIONS[activation](X @ theta[:6].reshape(3, 2).T + theta[6:9])
        z = hidden @ theta[9:15].reshape(2, 3).T + theta[15:]
        return hidden, z, OUTPUTS[output](z)

    def mean_loss(theta):
        return LOSSES[loss](layers(theta, X)[2], y).sum() / len(X)

    def objective(theta):
        return mean_loss(theta) + 0.05 * (theta[:6] @ theta[:6] + theta[9:15] @ theta[9:15])

    hidden, z, p = layers(theta, X)
    actual = [*net.forward(X), net.logits(X), net.predict(X), net.predict(X[0])]
    for result, expected in zip(actual, [hidden, p, z, p, p[0]], strict=True):
        assert result.dtype == dtype
        assert_close(result, expected, dtype)
    value, gradient = net.loss_and_gradient(X, y)
    assert_close([net.evaluate(X, y), value], [mean_loss(theta), objective(theta)], dtype)
    tolerance = dict.fromkeys(["rtol", "atol"], 1e-7 if dtype == "float64" else 3e-5)
    np.testing.assert_allclose(gradient, differences(objective, theta), **tolerance)
    np.testing.assert_allclose(net.jacobian(X), differences(lambda X: layers(theta, X)[2], X), **tolerance)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_hidden_activations(ffnn, dtype, activation):
    for output, loss in [("identity", "squared_error"), *LIKELIHOODS[:2]]:
        check_against_formulas(ffnn, dtype, activation, output, loss)


@pytest.mark.parametrize(("output", "loss"), ENDINGS)
def test_outputs_and_losses(ffnn, output, loss):
    check_against_formulas(ffnn, "float64", "tanh", output, loss)


def test_a_worked_example(ffnn, dtype):
    net = ffnn.Network([2, 2, 1], dtype=dtype)
    net.weights, net.biases = [[[1, 2], [-3, 1]], [[2, 5]]], [[1, 0], [-1]]
    assert net.parameters.tolist() == [1, 2, -3, 1, 1, 0, 2, 5, -1]
    assert [a.tolist() for a in net.forward([1, 1])] == [[4, 0], [7]]
    assert [delta.tolist() for delta in net.residuals([1, 1], 4)] == [[6, 0], [3]]
    assert net.jacobian([1, 1]).tolist() == [[2, 4]]
    loss, gradient = net.loss_and_gradient([1, 1], 4)
    assert (loss, gradient.tolist()) == (4.5, [6, 6, 0, 0, 6, 0, 12, 0, 3])


def test_residuals_make_the_gradient(ffnn):
    X, y = classification()
    net = classifier(ffnn, [4, 6, 5, 3], activation=["silu", "relu"])
    parts = []
    for below, delta in zip([X, *net.forward(X)[:-1]], net.residuals(X, y), strict=True):
        parts += [(delta.T @ below).ravel(), delta.sum(axis=0)]
    assert_close(net.loss_and_gradient(X, y)[1], np.concatenate(parts) / len(X))


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
def test_saturated_cross_entropies_are_exact(ffnn, dtype, output):
    net = ffnn.Network([1, 2], output=output, dtype=dtype)
    net.weights[0] = [[1e4], [-1e4]]
    assert_close(net.predict([[1]]), [[1, 0]])
    assert_close([net.evaluate([[1]], [0]), net.evaluate([[1]], [1])], [0, 2e4], dtype)
    assert_close(net.residuals([[1]], [1])[0], [[1, -1]])


def test_classes_are_told_apart_where_probabilities_saturate(ffnn):
    net = ffnn.Network([1, 2], output="sigmoid")
    net.weights[0] = [[100], [200]]
    assert net.predict_classes([1, -1]).tolist() == [1, 0]


@pytest.mark.parametrize(("activation", "variance"), [("relu", 2 / 300), ("gelu", 2 / 300), ("tanh", 2 / 400)])
def test_initial_scale(ffnn, activation, variance):
    net = ffnn.Network([300, 100, 1], activation=activation, seed=0)
    assert net.weights[0].var() == pytest.approx(variance, rel=0.03)
    assert not net.biases[0].any()


def test_seed_fixes_the_weights(ffnn):
    first, again, other, *unseeded = (regressor(ffnn, seed=seed).parameters.tolist() for seed in (0, 0, 1, None, None))
    assert first == again != other
    assert unseeded[0] != unseeded[1]


def test_weights_are_live(ffnn):
    net, x = regressor(ffnn, [2, 1]), np.ones(2)
    W, b = net.weights[0], net.biases[0]
    net.weights[0] = [[1, 2]]
    assert net.predict(x) == 3
    net.weights[0] -= 1
    assert net.predict(x) == 1
    trained(net, *regression(inputs=2, outputs=1))
    W[...], b[0] = 5, 1
    assert net.predict(x) == net.predict([x, x])[0] == 11
    net.parameters[:] = 0
    assert net.predict(x) == 11
    net.parameters = [1, 2, 3]
    assert (W.tolist(), b.tolist()) == ([[1, 2]], [3])


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    sizes=st.lists(st.integers(1, 35), min_size=2, max_size=5),
    rows=st.integers(1, 40),
    batch_size=st.none() | st.integers(1, 20),
    activation=st.sampled_from(["relu", "tanh", "sigmoid"]),
    dropout=st.sampled_from([0, 0.3]),
    standardize=st.booleans(),
)
def test_changing_the_import_changes_only_rounding(sizes, rows, batch_size, activation, dropout, standardize):
    X, y = regression(rows, sizes[0], sizes[-1])
    results = []
    for module in fastffnn, fastffnn.reference:
        net = regressor(module, sizes, activation=activation, dropout=dropout, standardize=standardize, l2=0.01)
        history = net.fit(X, y, epochs=2, batch_size=batch_size, optimizer=module.SGD(0.002, 0.5))
        results.append(np.concatenate([history.loss, net.parameters, net.predict(X).ravel()]))
    assert_close(*results)
