"""scikit-learn's own checks and MLP tests, and its tools, on our estimators."""

import copy
import importlib.util
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastffnn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, y = load_iris(return_X_y=True)
USE_PRIVATE_NAMES = {
    *("test_fit", "test_gradient", "test_learning_rate_warmstart", "test_adaptive_learning_rate"),
    *("test_n_iter_no_change", "test_n_iter_no_change_inf"),
}


def installed_mlp_tests():
    """A separate instance of the installed module, in which the two names mean our classes."""
    spec = importlib.util.find_spec("sklearn.neural_network.tests.test_mlp")
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neural_network, "MLPClassifier", MLPClassifier)
        patch.setattr(neural_network, "MLPRegressor", MLPRegressor)
        spec.loader.exec_module(module)
    assert module.MLPClassifier is MLPClassifier
    names = {name for name in vars(module) if name.startswith("test_")} - USE_PRIVATE_NAMES
    return {name.replace("test_", "test_installed_", 1): getattr(module, name) for name in sorted(names)}


globals().update(installed_mlp_tests())


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture(autouse=True)
def seeded_global_generator():
    """Some of the installed tests leave `random_state` at None."""
    state = np.random.get_state()
    np.random.seed(0)
    yield
    np.random.set_state(state)


@parametrize_with_checks([MLPClassifier(), MLPRegressor()])
def test_check_estimator(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_in_two_processes():
    grid = {"mlpclassifier__alpha": [1e-4, 10.0], "mlpclassifier__activation": ["relu", "tanh"]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), kind(8, max_iter=20, random_state=0)), grid, cv=2, n_jobs=jobs)
        for kind, jobs in [(MLPClassifier, 2), (neural_network.MLPClassifier, 1)]
    )
    assert_allclose(ours.fit(X, y).cv_results_["mean_test_score"], theirs.fit(X, y).cv_results_["mean_test_score"])


def test_clone_keeps_the_parameters_and_nothing_else():
    model = MLPClassifier(3, np.tanh, dropout=0.1, class_weight={0: 2}, max_iter=2).fit(X, y)
    assert clone(model).get_params() == model.get_params()
    assert not hasattr(clone(model), "network_")


@pytest.mark.parametrize("way", ["pickle", "deepcopy", "joblib", "mapped"])
@pytest.mark.parametrize("activation", ["relu", lambda z: z * np.tanh(z)])
def test_copies_are_live_independent_and_train_on(way, activation, tmp_path):
    model = MLPRegressor(hidden_layer_sizes=5, activation=activation, max_iter=3, random_state=0).fit(X, y)
    if way in ("joblib", "mapped"):
        joblib.dump(model, tmp_path / "model")
        twin = joblib.load(tmp_path / "model", mmap_mode="r" if way == "mapped" else None)
    else:
        twin = pickle.loads(pickle.dumps(model)) if way == "pickle" else copy.deepcopy(model)
    expected = model.partial_fit(X, y).predict(X)
    assert_array_equal(twin.partial_fit(X, y).predict(X), expected)
    assert_array_equal(clone(twin).fit(X, y).partial_fit(X, y).predict(X), expected)
    twin.coefs_[1][:] = 0
    assert_array_equal(twin.predict(X), twin.intercepts_[1][0])
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("replace", [False, True])
def test_threads_predict_at_once(replace):
    model = MLPClassifier(max_iter=5, random_state=0).fit(X, y)
    if replace:
        model.coefs_ = [2 * W for W in model.coefs_]
    rows = [row[None] for row in X] * 4
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(model.predict_proba, rows)), list(map(model.predict_proba, rows)))


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(
    ("kind", "targets"), [(MLPClassifier, y), (MLPClassifier, np.where(y, "b", "a")), (MLPRegressor, X[:, 0])]
)
def test_the_network_is_exported(kind, targets, replace):
    model = kind(activation=lambda z: z * np.tanh(z), max_iter=5, random_state=0).fit(X, targets)
    if replace:
        model.coefs_ = [W / 2 for W in model.coefs_]
    expected = model.predict_proba(X) if kind is MLPClassifier else model.predict(X)[:, None]
    expected = expected[:, -model.n_outputs_ :]
    session = onnxruntime.InferenceSession(model.network_.to_onnx().SerializeToString())
    assert_allclose(session.run(None, {"X": X})[0].reshape(expected.shape), expected, rtol=1e-9)
    out = np.empty(model.n_outputs_)
    model.network_.as_numba()(X[0], out)
    assert_allclose(out, expected[0], rtol=1e-9)
