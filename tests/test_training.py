"""The options of `fit`: order, weights, standardising, dropout, validation and callbacks."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastffnn import SGD, Adam
from fastffnn.holdout import held_of_each, split
from problems import assert_close, assert_same_parameters, classification, classifier, regression, regressor, trained


def test_learns_digits(ffnn):
    X, y = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    net = ffnn.Network([64, 64, 10], output="softmax", standardize=True, seed=0)
    net.fit(X[::2], y[::2], epochs=20, optimizer=Adam(0.01))
    assert (net.predict_classes(X[1::2]) == y[1::2]).mean() > 0.94


def visits(ffnn, **options):
    """With one-hot inputs, a row's weight moves only if the row is trained on."""
    net = options.pop("net", None) or classifier(ffnn, [40, 2])
    before = net.weights[0][0].copy()
    trained(net, np.eye(40), np.arange(40) < 10, optimizer=SGD(), **options)
    return net.weights[0][0] != before


def test_shuffling_visits_every_row_in_an_order_that_the_seed_fixes(ffnn):
    assert visits(ffnn, epochs=1, batch_size=7).all()
    X, y = regression()
    results = []
    for seed, shuffle in (0, True), (0, True), (1, True), (0, False), (1, False):
        net = regressor(ffnn, seed=seed)
        net.parameters = regressor(ffnn).parameters
        results.append(trained(net, X, y, shuffle=shuffle).parameters.tolist())
    assert results[0] == results[1] != results[2] != results[3] == results[4]


def test_weights_equal_repeated_rows(ffnn):
    X, y = classification()
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    repeated, net = (X.repeat(counts, axis=0), y.repeat(counts)), classifier(ffnn, l2=0.1)
    for weights in counts, counts * 1e307, counts * 1e-300, pd.Series(counts, index=counts), counts[:, None]:
        assert_close(net.evaluate(X, y, sample_weight=weights), net.evaluate(*repeated))
        assert_close(net.loss_and_gradient(X, y, sample_weight=weights)[1], net.loss_and_gradient(*repeated)[1])
    trained(net, X, y, sample_weight=counts, batch_size=None)
    assert_close(net.parameters, trained(classifier(ffnn, l2=0.1), *repeated, batch_size=None).parameters)


def test_weights_are_scaled_over_all_rows_and_not_per_batch(ffnn):
    net = regressor(ffnn, [1, 1])
    net.parameters = [0, 0]
    net.fit([0, 0], [9, 1], epochs=1, batch_size=1, shuffle=False, sample_weight=[0, 5], optimizer=SGD(0.1))
    assert_close(net.biases[0], [0.2])


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("class_weight", ["balanced", {"rare": 3}, pd.Series({"rare": 6, "common": 2})], ids=type)
def test_class_weights_multiply_sample_weights(ffnn, outputs, class_weight):
    X, rare, weights = regression()[0], np.arange(40) < 10, np.linspace(1, 2, 40)
    y = np.where(rare, "rare", "common")
    net = trained(classifier(ffnn, [4, outputs]), X, y, class_weight=class_weight, sample_weight=weights)
    plain = trained(classifier(ffnn, [4, outputs]), X, y, sample_weight=weights * np.where(rare, 3, 1))
    assert_close(net.parameters, plain.parameters)


def test_standardising_solves_the_scaled_problem_in_the_users_units(ffnn, dtype):
    X, y = ((values - values.mean(axis=0)) / values.std(axis=0) for values in regression())
    X[:, 3] = 0
    scale, y_scale, y_mean = np.array([1e-5, 1, 1e3, 1]), np.array([1, 1e-5]), np.array([1e7, 0])
    raw_X, raw_y = X * scale + [0, 1e7, 0, 0.1], y * y_scale + y_mean
    net, plain = regressor(ffnn, standardize=True, dtype=dtype), regressor(ffnn, dtype=dtype)
    assert_close(net.fit(raw_X, raw_y, epochs=3).loss, plain.fit(X, y, epochs=3).loss, "float32")
    pairs = [(net.parameters, plain.parameters), (net.evaluate(raw_X, raw_y), plain.evaluate(X, y))]
    for outputs in net.predict(raw_X), net.logits(raw_X), net.forward(raw_X)[-1], [net.predict(x) for x in raw_X]:
        assert np.asarray(outputs).dtype == np.float64
        pairs.append(((outputs - y_mean) / y_scale, plain.predict(X)))
    pairs.append((net.jacobian(raw_X) * scale / y_scale[:, None], plain.jacobian(X)))
    pairs.append((net.residuals(raw_X, raw_y)[0], plain.residuals(X, y)[0]))
    pairs.append((trained(net, raw_X[:5], raw_y[:5]).parameters, trained(plain, X[:5], y[:5]).parameters))
    for actual, expected in pairs:
        assert_close(actual, expected, "float32")  # 1e7 leaves float64 only nine more digits


def test_standardising_spares_the_targets_of_other_outputs(ffnn):
    X, y = regression()
    net = trained(regressor(ffnn, output="tanh", standardize=True), 5 * X + 3, y)
    plain = trained(regressor(ffnn, output="tanh"), (X - X.mean(axis=0)) / X.std(axis=0), y)
    assert_close(net.predict(5 * X + 3), plain.predict((X - X.mean(axis=0)) / X.std(axis=0)))


def test_standardising_merges_chunks(ffnn, monkeypatch):
    X, y = regression()
    whole = trained(regressor(ffnn, standardize=True), X, y).predict(X)
    monkeypatch.setattr("fastffnn.rows.CHUNK_VALUES", 28)
    assert_close(trained(regressor(ffnn, standardize=True), X, y).predict(X), whole)


def test_dropout_has_its_rate_keeps_the_mean_and_applies_only_in_fit(ffnn):
    net = regressor(ffnn, [1, 4000, 1], activation="relu", dropout=0.25, loss=lambda p, y: p - y)
    masks = []
    for _ in range(2):
        net.weights, net.biases = [np.ones((4000, 1)), np.zeros((1, 4000))], [np.zeros(4000), [0]]
        net.fit([1], [0], epochs=1, optimizer=SGD(1e-3))
        masks.append(net.weights[1][0] * -1e3)  # each unit's step is its activation
    assert_close(np.unique(masks), [0, 4 / 3])
    assert np.mean(masks) == pytest.approx(1, abs=0.02)
    assert np.mean(masks[0] != masks[1]) == pytest.approx(2 * 0.25 * 0.75, abs=0.03)
    X, y = regression()
    dropping, plain = regressor(ffnn, dropout=0.5), regressor(ffnn)
    assert_close(dropping.predict(X), plain.predict(X))
    assert_close(dropping.loss_and_gradient(X, y)[1], plain.loss_and_gradient(X, y)[1])


def test_a_fraction_holds_out_the_same_stratified_rows(ffnn):
    net = classifier(ffnn, [40, 2])
    held = ~visits(ffnn, net=net, validation=0.2)
    assert (held[:10].sum(), held[10:].sum()) == (2, 6)
    assert (held == ~visits(ffnn, net=net, validation=0.2)).all()
    X, y = np.eye(40), np.arange(40) < 10
    history = net.fit(X, y, epochs=1, validation=0.2)
    assert_close(history.validation_loss, [net.evaluate(X[held], y[held])])


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 4), min_size=20, max_size=99), st.floats(0.05, 0.7), st.integers(0, 2**62))
def test_any_split_is_a_stratified_partition(labels, fraction, key):
    y = np.array(labels)
    kept, held = split(len(y), fraction, y, key)
    assert sorted([*kept, *held]) == list(range(len(y)))
    assert set(y[kept]) == set(y)
    assert abs(held_of_each(np.bincount(y, minlength=5), fraction) - np.bincount(y[held], minlength=5)).max() <= 1
    assert held_of_each(np.bincount(y), fraction).sum() == len(held)
    assert abs(len(held) - fraction * len(y)) <= 0.5 + 1e-9
    assert abs(np.bincount(y[held], minlength=5) - fraction * np.bincount(y, minlength=5)).max() < 1.5 + 4 * fraction


def test_validation_curves_are_what_a_callback_sees(ffnn):
    X, y = classification()
    net, seen = classifier(ffnn, l2=0.1, dropout=0.3), []

    def record(given, history):
        assert given is net and len(history.loss) == len(seen) + 1
        seen.append((net.evaluate(X[:9], y[:9]), (net.predict_classes(X[:9]) == y[:9]).mean()))

    history = net.fit(X[9:], y[9:], epochs=4, validation=(X[:9], y[:9]), callback=record, optimizer=Adam(0.1))
    assert list(zip(history.validation_loss, history.validation_accuracy, strict=True)) == seen
    assert history.best_epoch == np.argmin(history.validation_loss)


@pytest.mark.parametrize(("ending", "epochs"), [("patience", 5), ("epochs", 3), ("callback", 3), ("interrupt", 3)])
def test_patience_restores_the_best_however_training_ends(ffnn, ending, epochs):
    net, biases = regressor(ffnn, [1, 1]), []
    net.parameters = [0, 0]

    def callback(net, history):
        biases.append(net.biases[0][0])  # 0.5, 0.75, 0.875, …
        if len(biases) == 3 and ending == "interrupt":
            raise KeyboardInterrupt
        return len(biases) == 3 and ending == "callback"

    options = {"optimizer": SGD(0.5), "validation": ([0], [0.7]), "patience": 3, "callback": callback}
    if ending == "interrupt":
        with pytest.raises(KeyboardInterrupt):
            net.fit([0], [1], epochs=99, **options)
    else:
        assert net.fit([0], [1], epochs=3 if ending == "epochs" else 99, **options).best_epoch == 1
    assert (len(biases), net.biases[0][0]) == (epochs, 0.75)


def test_validation_without_patience_changes_nothing(ffnn):
    X, y = regression()
    assert_same_parameters(trained(regressor(ffnn), X, y, validation=(X, -y)), trained(regressor(ffnn), X, y))


@pytest.mark.parametrize(("answer", "epochs"), [(True, 1), (np.True_, 1), (None, 3), (False, 3), (17, 3)])
def test_only_true_stops_training(ffnn, answer, epochs):
    assert len(regressor(ffnn).fit(*regression(), epochs=3, callback=lambda *_: answer).loss) == epochs
