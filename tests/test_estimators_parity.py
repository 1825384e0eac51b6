"""The estimators give the numbers of the installed scikit-learn."""

import inspect
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network

import fastffnn
from fastffnn.estimators.randomness import Shuffler

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TASKS = ["binary", "multiclass", "text", "multilabel", "regression", "multioutput", "poisson"]
RECORDS = ["loss_", "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"]
FACTS = ["n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_", "classes_"]


def problem(task, rng, rows=90):
    X = rng.normal(size=(rows, 5))
    z = X @ rng.normal(size=(5, 3)) / 2
    targets = {
        "binary": np.where(z[:, 0] > 0, 7, -1),
        "multiclass": z.argmax(axis=1),
        "text": np.array(["pear", "fig", "lime"], object)[z.argmax(axis=1)],
        "multilabel": (z > 0).astype(int),
        "regression": z[:, 0],
        "multioutput": z,
        "poisson": rng.poisson(np.exp(z[:, :2] / 2)),
    }
    return X, targets[task]


def twins(task, **settings):
    name = "MLPClassifier" if task in TASKS[:4] else "MLPRegressor"
    settings |= {"loss": "poisson"} if task == "poisson" else {}
    return getattr(fastffnn, name)(**settings), getattr(neural_network, name)(**settings)


def random_settings(rng):
    choices = {
        "hidden_layer_sizes": [(), 7, (9, 4), (3, 17, 5)],
        "activation": ["identity", "logistic", "tanh", "relu"],
        "solver": ["adam", "sgd", "sgd", "lbfgs"],
        "alpha": [0, 1e-4, 0.5],
        "batch_size": ["auto", 7, 32],
        "learning_rate": ["constant", "invscaling", "adaptive"],
        "learning_rate_init": [1e-3, 1e-2],
        "power_t": [0.5, 0.1],
        "max_iter": [3, 12],
        "shuffle": [True, True, False],
        "tol": [1e-4, 0.03],
        "momentum": [0, 0.5, 0.9],
        "nesterovs_momentum": [True, False],
        "early_stopping": [False, False, True],
        "validation_fraction": [0.1, 0.3],
        "beta_1": [0.9, 0.5],
        "beta_2": [0.999, 0.9],
        "epsilon": [1e-8, 1e-3],
        "n_iter_no_change": [1, 3, np.inf],
        "random_state": range(100),
    }
    return {name: values[rng.integers(len(values))] for name, values in choices.items()}


def assert_same(ours, theirs, X):
    for mine, other in zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True):
        assert_allclose(mine, other, rtol=1e-6, atol=1e-9, strict=True)
    for name in RECORDS + FACTS:
        assert hasattr(ours, name) == hasattr(theirs, name), name
        expected = getattr(theirs, name, None)
        if name in FACTS or expected is None:
            assert_array_equal(getattr(ours, name, None), expected, err_msg=name)
        else:
            assert_allclose(getattr(ours, name), expected, rtol=1e-6, atol=1e-12, err_msg=name)
    for rows in X, X[:1], X[:1].astype(np.float32):
        if hasattr(theirs, "predict_proba"):
            assert_array_equal(ours.predict(rows), theirs.predict(rows), strict=True)
            assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows), rtol=1e-6, atol=1e-9, strict=True)
        else:
            assert_allclose(ours.predict(rows), theirs.predict(rows), rtol=1e-6, atol=1e-9, strict=True)


def warnings_of(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments)
    return sorted(warning.category.__name__ for warning in caught if issubclass(warning.category, UserWarning))


@pytest.mark.parametrize("seed", range(140))
def test_fit_and_warm_start(seed):
    rng, task = np.random.default_rng(seed), TASKS[seed % len(TASKS)]
    X, y = problem(task, rng)
    X = sparse.csc_array(X * (abs(X) > 0.5)) if rng.random() < 0.2 else X
    weights = rng.uniform(0.1, 3, len(y)) if rng.random() < 0.4 else None
    ours, theirs = twins(task, **random_settings(rng), warm_start=seed % 3 == 0)
    for _ in range(1 + ours.warm_start):
        assert warnings_of(ours.fit, X, y, weights) == warnings_of(theirs.fit, X, y, weights)
        assert_same(ours, theirs, X)


@pytest.mark.parametrize("seed", range(28))
def test_partial_fit(seed):
    rng, task = np.random.default_rng(seed), TASKS[seed % len(TASKS)]
    X, y = problem(task, rng)
    settings = random_settings(rng) | {"early_stopping": False, "solver": ["adam", "sgd", "sgd"][seed % 3]}
    ours, theirs = twins(task, **settings)
    classes = {"classes": np.arange(3) if y.ndim == 2 else np.unique(y)} if task in TASKS[:4] else {}
    for model in ours, theirs:
        if seed % 2:
            model.fit(X, y)
        for part in [slice(0, 50), slice(50, 90)] * 3:
            model.partial_fit(X[part], y[part], **classes)
    assert_same(ours, theirs, X)


@pytest.mark.parametrize("rows", [30, 700])
@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.PCG64])
def test_a_shared_generator_ends_where_scikit_learn_leaves_it(rows, bits):
    X, y = problem("multiclass", np.random.default_rng(0), rows)
    ours, theirs = twins("multiclass", hidden_layer_sizes=4, max_iter=30, tol=0.05, n_iter_no_change=3)
    for model in ours, theirs:
        model.set_params(random_state=np.random.RandomState(bits(1))).fit(X, y).fit(X, y)
    assert_same(ours, theirs, X)
    assert ours.random_state.rand() == theirs.random_state.rand()


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 255, 256, 257, 624, 70_000])
def test_compiled_shuffles_are_those_of_numpy(count):
    rng, twin, order = np.random.RandomState(count), np.random.RandomState(count), np.arange(count)
    shuffler = Shuffler(order, rng, most_epochs=10_000)
    for found in [*shuffler.orders(3), *shuffler.orders(1)]:
        order = order[twin.permutation(count)]
        assert_array_equal(found, order)
    shuffler.close()
    assert rng.rand() == twin.rand()


def test_saturated_probabilities_are_clipped_in_the_loss():
    for task in "binary", "multiclass":
        X, y = problem(task, np.random.default_rng(0))
        ours, theirs = twins(task, hidden_layer_sizes=(), max_iter=2, random_state=0)
        assert_allclose(ours.fit(X * 1e6, y).loss_curve_, theirs.fit(X * 1e6, y).loss_curve_, rtol=1e-6)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_float32(solver):
    X, y = problem("regression", np.random.default_rng(0))
    ours, theirs = twins("regression", solver=solver, max_iter=3, random_state=0)
    for model in ours, theirs:
        model.fit(X.astype(np.float32), y)
    assert ours.coefs_[0].dtype == theirs.coefs_[0].dtype
    for dtype in np.float32, np.float64, np.uint8, np.int64:
        for rows in abs(X).astype(dtype), abs(X[:1]).astype(dtype):
            assert_allclose(ours.predict(rows), theirs.predict(rows), atol=1e-4, strict=True)


@pytest.mark.parametrize(
    "relabel",
    [np.zeros_like, lambda y: y > 0, lambda y: y * 2.0, lambda y: y.astype(np.uint8), lambda y: y.astype(str), list],
)
def test_kinds_of_label(relabel):
    X, y = problem("multiclass", np.random.default_rng(0), 1100)
    ours, theirs = twins("multiclass", hidden_layer_sizes=3, max_iter=2, random_state=0)
    assert_same(ours.fit(X, relabel(y)), theirs.fit(X, relabel(y)), X)


def test_sparse_labels_give_sparse_predictions():
    X, y = problem("multilabel", np.random.default_rng(0))
    ours, theirs = (
        model.fit(X, sparse.csr_matrix(y)).predict(X) for model in twins("multilabel", max_iter=2, random_state=0)
    )
    assert_array_equal(ours.toarray(), theirs.toarray())


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_signatures_extend_those_of_scikit_learn(task):
    ours, theirs = twins(task)
    for method in "__init__", "fit", "partial_fit":
        mine, other = (
            [(p.name, p.kind, p.default) for p in inspect.signature(getattr(model, method)).parameters.values()]
            for model in (ours, theirs)
        )
        assert mine[: len(other)] == other
        assert all(kind is inspect.Parameter.KEYWORD_ONLY for _, kind, _ in mine[len(other) :])
