"""Training that diverges, is interrupted, or is started twice."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastffnn import LBFGS, SGD, Adam
from problems import assert_same_parameters, regression, regressor, trained

X, y = regression()


@pytest.mark.parametrize("options", [{}, {"callback": lambda *_: None}, {"validation": 0.2, "patience": 50}], ids=len)
@pytest.mark.parametrize(
    ("optimizer", "epochs", "batch_size"),
    [(SGD(50, 0.9), 30, 4), (SGD(0.9), 30, None), (SGD(1e30), 1, None), (SGD(1e3), 1, None), (Adam(30), 1, None)],
    ids=["infinite", "gradual", "last step infinite", "last step", "last step, modest weights"],
)
def test_divergence_goes_back_to_weights_that_can_train_on(ffnn, dtype, optimizer, epochs, batch_size, options):
    net = regressor(ffnn, [4, 8, 8, 2], activation="identity", dtype=dtype)
    first = net.evaluate(X, y)
    with pytest.raises(FloatingPointError, match="learning_rate"):
        net.fit(X, y, epochs=epochs, batch_size=batch_size, optimizer=optimizer, **options)
    restored = net.evaluate(X, y)
    assert restored <= 10 * max(1, first)
    assert trained(net, X, y, epochs=5, optimizer=type(optimizer)(0.001)).evaluate(X, y) < restored


def test_divergence_restores_the_moments_and_the_optimizer(ffnn):
    net = trained(regressor(ffnn), X, y, optimizer=Adam(0.01))
    twin = copy.deepcopy(net)
    with pytest.raises(FloatingPointError):
        trained(net, X, y, optimizer=SGD(1e9, 0.9))
    assert_same_parameters(trained(net, X, y), trained(twin, X, y))


@pytest.mark.parametrize("good_epochs", [1, 3])
def test_late_divergence_with_patience_keeps_the_best_epoch_and_its_optimizer(ffnn, good_epochs):
    net, twin = regressor(ffnn), trained(regressor(ffnn), X, y, epochs=good_epochs, optimizer=SGD(0.01, 0.5))
    optimizer = SGD(lambda epoch: 0.01 if epoch < good_epochs else 1e9, 0.5)
    with pytest.raises(FloatingPointError):
        trained(net, X, y, epochs=9, optimizer=optimizer, validation=(X, y), patience=9)
    assert_same_parameters(net, twin)
    for each in net, twin:
        trained(each, X, y, optimizer=SGD(0.01, 0.5), shuffle=False)
    assert_same_parameters(net, twin)


@pytest.mark.parametrize(
    "problem",
    [{"y": [0, 0, 1e5, 0]}, {"y": [1e5] * 4, "sample_weight": [0, 1, 1, 1]}],
    ids=["small first target", "weightless first batch"],
)
def test_an_untypical_first_batch_is_not_divergence(ffnn, problem):
    net, twin = regressor(ffnn, [1, 1]), regressor(ffnn, [1, 1])
    trained(net, np.zeros(4), **problem, batch_size=1, shuffle=False)
    for _ in range(2):
        trained(twin, np.zeros(4), **problem, epochs=1, batch_size=1, shuffle=False)
    assert net.biases[0][0] > 0
    assert_same_parameters(net, twin)


@pytest.mark.parametrize("optimizer", [Adam(), LBFGS()])
def test_a_loss_that_starts_infinite_diverges(ffnn, optimizer):
    net = regressor(ffnn, dtype="float32")
    with pytest.raises(FloatingPointError, match="standardize"):
        trained(net, X, y * 1e30, optimizer=optimizer)
    assert_same_parameters(net, regressor(ffnn, dtype="float32"))


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_an_error_in_a_callback_keeps_the_epochs_so_far(ffnn, error):
    def callback(net, history):
        raise error

    net = regressor(ffnn, dropout=0.2)
    with pytest.raises(error):
        trained(net, X, y, callback=callback)
    assert_same_parameters(trained(net, X, y), trained(regressor(ffnn, dropout=0.2), X, y, epochs=3))


def test_an_interrupt_just_after_a_fatal_step_goes_back(ffnn):
    def callback(net, history):
        raise KeyboardInterrupt

    net = regressor(ffnn, dtype="float32")
    with pytest.raises(KeyboardInterrupt):
        trained(net, X, 1e3 * y, batch_size=None, optimizer=SGD(1e38), callback=callback)
    assert_same_parameters(net, regressor(ffnn, dtype="float32"))


def test_a_second_fit_at_the_same_time_is_refused(ffnn):
    def callback(net, history):
        with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="already running"):
            pool.submit(trained, net, X, y).result()

    assert_same_parameters(trained(regressor(ffnn), X, y, callback=callback), trained(regressor(ffnn), X, y))
