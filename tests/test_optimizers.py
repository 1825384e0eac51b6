"""Steps against hand-computed ones and PyTorch's, and what carries over between calls of `fit`."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

from fastffnn import LBFGS, SGD, Adam, lbfgs
from problems import assert_close, assert_same_parameters, classification, classifier, regression, regressor, trained


@pytest.mark.parametrize(
    ("optimizer", "losses", "weight", "bias"),
    [
        (SGD(0.1), [0.5, 0.32], 0.82, -0.18),
        (SGD(0.1, 0.5), [0.5, 0.32], 0.77, -0.23),
        (SGD(0.1, 0.5, nesterov=True), [0.5, 0.245], 0.72, -0.28),
        (Adam(0.1, 0.5, 0, 1e-30), [0.5, 0.32], 0.9 - 0.13 / 1.2, -0.1 - 0.13 / 1.2),
        (Adam(0.1, 0, 0, 1e-30, weight_decay=1), [0.5, 0.245], 0.62, -0.2),
    ],
)
def test_two_steps_by_hand(ffnn, dtype, optimizer, losses, weight, bias):
    net = ffnn.Network([1, 1], dtype=dtype)
    net.parameters = [1, 0]
    assert_close(net.fit([1], [0], epochs=2, optimizer=optimizer).loss, losses, dtype)
    assert_close(net.parameters, [weight, bias], dtype)


@pytest.mark.parametrize(
    "optimizer", [SGD(0.1), SGD(0.05, 0.9), SGD(0.05, 0.9, True), Adam(), Adam(0.02, 0.8, 0.9, 1e-3, 0.5)], ids=repr
)
def test_steps_are_pytorchs(ffnn, optimizer):
    torch = pytest.importorskip("torch")
    X, y = classification()
    net = classifier(ffnn, l2=0.03)
    weights, biases = ([torch.tensor(a, requires_grad=True) for a in arrays] for arrays in (net.weights, net.biases))
    if isinstance(optimizer, SGD):
        rival = torch.optim.SGD(
            weights + biases, optimizer.learning_rate, optimizer.momentum, nesterov=optimizer.nesterov
        )
    else:
        groups = [{"params": weights, "weight_decay": optimizer.weight_decay}, {"params": biases, "weight_decay": 0}]
        rival = torch.optim.AdamW(
            groups, optimizer.learning_rate, (optimizer.beta1, optimizer.beta2), optimizer.epsilon
        )
    losses = np.zeros(3)
    for epoch in range(3):
        for inputs, labels in zip(torch.tensor(X).split(16), torch.tensor(y).split(16), strict=True):
            logits = torch.tanh(inputs @ weights[0].T + biases[0]) @ weights[1].T + biases[1]
            loss = torch.nn.functional.cross_entropy(logits, labels) + 0.015 * sum((W**2).sum() for W in weights)
            rival.zero_grad()
            loss.backward()
            rival.step()
            losses[epoch] += loss.item() * len(labels) / len(y)
    assert_close(net.fit(X, y, epochs=3, batch_size=16, optimizer=optimizer, shuffle=False).loss, losses)
    for ours, theirs in zip([*net.weights, *net.biases], weights + biases, strict=True):
        assert_close(ours, theirs.detach().numpy())


@pytest.mark.parametrize("batch_size", [1, 16, None])
@pytest.mark.parametrize("optimizer", [SGD(0.05), SGD(lambda epoch: 0.05 / (1 + epoch), 0.9), Adam(weight_decay=0.1)])
def test_two_and_two_epochs_are_four(ffnn, dtype, optimizer, batch_size):
    X, y = classification(18)
    whole, halves = (classifier(ffnn, dropout=0.2, l2=0.01, standardize=True, dtype=dtype) for _ in range(2))
    losses = halves.fit(X, y, epochs=2, batch_size=batch_size, optimizer=optimizer).loss
    halves = copy.deepcopy(halves)
    losses += halves.fit(X, y, epochs=2, batch_size=batch_size, threads=1, callback=lambda net, history: None).loss
    assert losses == whole.fit(X, y, epochs=4, batch_size=batch_size, optimizer=optimizer).loss
    assert_same_parameters(whole, halves)


def test_the_first_optimizer_is_adam(ffnn):
    X, y = regression()
    assert_same_parameters(trained(regressor(ffnn), X, y), trained(regressor(ffnn), X, y, optimizer=Adam()))


@pytest.mark.parametrize("second", [SGD(0.02, 0.9), Adam(0.02)])
@pytest.mark.parametrize("first", [SGD(0.01, 0.9), Adam(0.01), LBFGS()])
def test_only_the_same_kind_keeps_the_moments(ffnn, first, second):
    X, y = regression()
    net, fresh = trained(regressor(ffnn), X, y, optimizer=first), regressor(ffnn)
    fresh.parameters = net.parameters
    for each in net, fresh:
        trained(each, X, y, optimizer=second, shuffle=False)
    assert np.array_equal(net.parameters, fresh.parameters) == (type(first) is not type(second))


def test_a_schedule_counts_over_the_networks_life(ffnn):
    X, y = regression()
    scheduled, stepped = regressor(ffnn), regressor(ffnn)
    trained(scheduled, X, y, optimizer=Adam(lambda epoch: np.where(epoch < 3, 0.1, 0.01)))
    trained(scheduled, X, y)
    trained(stepped, X, y, epochs=3, optimizer=Adam(0.1))
    trained(stepped, X, y, epochs=1, optimizer=Adam(0.01))
    assert_same_parameters(scheduled, stepped)


def test_lbfgs_finds_the_ridge_solution(ffnn, dtype):
    X, y = regression()
    net = regressor(ffnn, [4, 2], l2=0.1, dtype=dtype)
    first = net.loss_and_gradient(X, y)[0]
    losses = net.fit(X, y, epochs=200, optimizer=LBFGS()).loss
    centred = X - X.mean(axis=0)
    expected = np.linalg.solve(centred.T @ centred / len(X) + 0.1 * np.eye(4), centred.T @ y / len(X))
    np.testing.assert_allclose(net.weights[0], expected.T, atol=1e-7 if dtype == "float64" else 1e-3)
    assert losses[0] == first and losses == sorted(losses, reverse=True) and len(losses) < 200
    assert len(net.fit(X, y, epochs=200).loss) >= 1


def test_lbfgs_obeys_epochs_callbacks_and_patience(ffnn):
    X, y = regression()
    short, stopped = regressor(ffnn), regressor(ffnn)
    assert len(short.fit(X, y, epochs=3, optimizer=LBFGS()).loss) == 3
    stopped.fit(X, y, epochs=9, optimizer=LBFGS(), callback=lambda net, history: len(history.loss) == 3)
    assert_same_parameters(short, stopped)
    history = short.fit(X, y, epochs=99, validation=(X, -y), patience=2)
    assert len(history.loss) == history.best_epoch + 3
    assert short.evaluate(X, -y) == min(history.validation_loss)


def test_lbfgs_survives_a_trial_step_that_overflows(ffnn):
    X = np.linspace(-300, 300, 20)
    net = ffnn.Network([1, 1], output="exp", loss="poisson")
    net.parameters = [0, 0]
    net.fit(X, np.exp(X / 100), epochs=100, optimizer=LBFGS())
    assert net.weights[0][0, 0] == pytest.approx(0.01, rel=0.01)


def blas_threads():
    return {library["num_threads"] for library in lbfgs._BLAS.info()}


@pytest.fixture
def three_blas_threads():
    """Set from a thread that ends, since threadpoolctl ignores all others while that one lives."""

    def elsewhere(function):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()

    limit = elsewhere(lambda: threadpoolctl.threadpool_limits(3, "blas"))
    try:
        if blas_threads() != {3}:
            pytest.skip("needs a BLAS with one pool of threads for the process")
        yield
    finally:
        elsewhere(limit.restore_original_limits)


def test_lbfgs_puts_the_blas_threads_back(ffnn, three_blas_threads):
    X, y = classification()
    seen = []
    classifier(ffnn).fit(X, y, epochs=1, optimizer=LBFGS(), callback=lambda *_: seen.append(blas_threads()))
    assert (seen, blas_threads()) == ([{1}], {3})
    with pytest.raises(ZeroDivisionError):
        classifier(ffnn).fit(X, y, epochs=1, optimizer=LBFGS(), callback=lambda *_: 1 / 0)
    assert blas_threads() == {3}


@pytest.mark.parametrize("ending", [(0, 1), (1, 0)])
def test_two_searches_at_once_put_the_blas_threads_back(ffnn, three_blas_threads, ending):
    X, y = classification()
    started, may_end = threading.Semaphore(0), [threading.Event(), threading.Event()]
    searches, seen = [], []

    def search(event):
        def wait(net, history):
            seen.append(blas_threads())
            if len(history.loss) == 1:
                started.release()
                assert event.wait(60)

        classifier(ffnn).fit(X, y, epochs=2, optimizer=LBFGS(), callback=wait)

    with ThreadPoolExecutor(2) as pool:
        for event in may_end:
            searches.append(pool.submit(search, event))
            assert started.acquire(timeout=60)
        for i in ending:
            may_end[i].set()
            searches[i].result()
        assert (seen, blas_threads()) == ([{1}] * 4, {3})
        with threadpoolctl.threadpool_limits(2, "blas"):  # the pool's threads are alive, and have given up control
            assert blas_threads() == {2}
