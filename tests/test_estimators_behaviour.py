"""Where the estimators differ from scikit-learn's on purpose, what they add, and any order of calls."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from fastffnn import SGD, MLPClassifier, MLPRegressor, Network, load, reference

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, y = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versicolor", "virginica"], object)
FRAME = pd.DataFrame(X, columns=list("abcd"))
SMALL = {"hidden_layer_sizes": (6,), "max_iter": 4, "random_state": 0}
DIVERGING = {"activation": "identity", "solver": "sgd", "learning_rate_init": 1, "random_state": 0}


def flat(model):
    return np.concatenate([np.ravel(part) for part in model.coefs_ + model.intercepts_])


def test_divergence_with_early_stopping_warns_and_restores_the_best():
    model = MLPRegressor(**DIVERGING, early_stopping=True)
    with pytest.warns(ConvergenceWarning, match="diverged"):
        model.fit(X, y)
    *finite, last = model.validation_scores_
    assert np.isnan(last) and np.isfinite(finite).all()
    assert_array_equal(flat(model), flat(clone(model).set_params(max_iter=np.argmax(finite) + 1).fit(X, y)))


@pytest.mark.parametrize("early_stopping", [False, True])
def test_divergence_from_the_start_raises(early_stopping):
    model = MLPRegressor(**DIVERGING, batch_size=2, early_stopping=early_stopping)
    with pytest.raises(ValueError, match=r"diverged|non-finite"):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_partial_fit_continues_from_an_early_stopped_fit():
    model = MLPClassifier(**SMALL, early_stopping=True).fit(X, y)
    before = log_loss(y, model.predict_proba(X))
    model.set_params(early_stopping=False, alpha=0).partial_fit(X, y)
    assert model.loss_ == model.best_loss_ == pytest.approx(before)


def test_predict_works_in_blocks():
    model, rows = MLPClassifier(1000, max_iter=1).fit(X, y), np.tile(X, (200, 1))
    model.predict(X)
    tracemalloc.start()
    model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(rows) * 1000 * 8 / 4


@pytest.mark.parametrize("settings", [{"n_iter_no_change": 1}, {"early_stopping": True}, {"solver": "lbfgs"}])
def test_an_interrupt_is_raised_and_keeps_the_progress(settings, monkeypatch):
    engine, calls = type(Network([1, 1])._engine), iter(range(5))
    name = "gradient" if "solver" in settings else "train"
    original = getattr(engine, name)

    def interrupted(*arguments, **keywords):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return original(*arguments, **keywords)

    model = MLPClassifier(6, random_state=0, **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine, name, interrupted)
        model.fit(X, y)
    assert_array_equal(flat(model), flat(clone(model).set_params(max_iter=model.n_iter_).fit(X, y)))
    assert model.set_params(warm_start=True, max_iter=2).fit(X, y).predict(X).shape == y.shape


def test_batches_without_weight_are_skipped():
    weights = np.ones(150)
    weights[20:60] = 0
    model = MLPClassifier(**SMALL, batch_size=20, shuffle=False).fit(X, y, weights)
    twin = clone(model).fit(X[weights > 0], y[weights > 0])
    assert_allclose(flat(model), flat(twin))
    assert_allclose(model.loss_curve_, twin.loss_curve_)


def spoilt(array, value):
    array = array.astype(float)
    array[-1] = value
    return array


@pytest.mark.parametrize("method", ["fit", "warm", "partial_fit"])
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((X, y, spoilt(y, -1)), "sample_weight"),
        ((X, y, 0 * y), "sample_weight"),
        ((X, spoilt(y, -1)), "Poisson"),
        ((spoilt(X, np.nan), y), "Input X contains NaN"),
        ((spoilt(X, np.nan), y, np.arange(150) < 10), "Input X contains NaN"),
        ((X, spoilt(y, np.inf)), "Input y contains infinity"),
        ((X * 1e300, y), "non-finite"),
        ((X, y[:-1]), "inconsistent"),
    ],
)
def test_a_failed_call_loses_nothing(method, arguments, words):
    model = MLPRegressor("poisson", **SMALL, batch_size=16, warm_start=method == "warm").fit(X, y)
    twin = copy.deepcopy(model)
    with pytest.raises(ValueError, match=words):
        (model.partial_fit if method == "partial_fit" else model.fit)(*arguments)
    assert_array_equal(flat(model.partial_fit(X, y)), flat(twin.partial_fit(X, y)))
    assert (model.loss_curve_, model.t_) == (twin.loss_curve_, twin.t_)


@pytest.mark.parametrize("name", sorted(MLPClassifier().get_params() | MLPRegressor().get_params()))
@pytest.mark.parametrize("value", ["nonsense", -1])
def test_every_parameter_is_checked_in_every_call(name, value):
    model = (MLPRegressor if name == "loss" else MLPClassifier)(**SMALL).fit(X, y).set_params(**{name: value})
    for method in model.fit, model.partial_fit:
        with pytest.raises(ValueError, match=name):
            method(X, y)


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_calls(seed):
    """A twin that is pickled and given copies of its weights at every turn must stay the same as one left alone."""
    rng = np.random.default_rng(seed)
    changes = {
        "solver": ["adam", "sgd", "lbfgs"],
        "warm_start": [True, True, False],
        "early_stopping": [True, False],
        "learning_rate": ["constant", "invscaling", "adaptive"],
        "learning_rate_init": [1e-3, 3e-3],
        "momentum": [0, 0.9],
        "activation": ["relu", "tanh"],
    }
    model = [MLPClassifier, MLPRegressor][seed % 2](**SMALL, batch_size=50, n_iter_no_change=2).fit(X, y)
    twin = copy.deepcopy(model)
    for _ in range(12):
        change = {name: values[rng.integers(len(values))] for name, values in changes.items() if rng.random() < 0.3}
        model.set_params(**change)
        twin = pickle.loads(pickle.dumps(twin.set_params(**change)))
        if rng.random() < 0.5:
            twin.coefs_ = [W.copy() for W in twin.coefs_]
        is_partial = model.solver != "lbfgs" and not model.early_stopping and rng.random() < 0.6
        for each in model, twin:
            (each.partial_fit if is_partial else each.fit)(X, y)
        assert_array_equal(flat(model), flat(twin))
        assert getattr(model, "loss_curve_", None) == getattr(twin, "loss_curve_", None)
        if not is_partial and not model.warm_start:
            fresh = clone(model).fit(X, y)
            assert_array_equal(flat(model), flat(fresh))
            assert {name for name in vars(model) if name[0] != "_"} == {name for name in vars(fresh) if name[0] != "_"}


def test_partial_fit_follows_changed_parameters():
    model = MLPRegressor(**SMALL).fit(X, y).set_params(solver="sgd", momentum=0, alpha=0)
    for rate in 0.01, 0.002:
        network = Network.from_sklearn(model)
        network.fit(X, y, epochs=1, batch_size=None, optimizer=SGD(rate))
        model.set_params(learning_rate_init=rate).partial_fit(X, y)
        assert_allclose(model.network_.parameters, network.parameters)
    with pytest.raises(ValueError, match="hidden_layer_sizes"):
        model.set_params(hidden_layer_sizes=9).partial_fit(X, y)


def test_partial_fit_with_warm_start_takes_a_batch_that_lacks_classes():
    model = MLPClassifier(**SMALL, warm_start=True).partial_fit(X[:9], NAMES[y[:9]], classes=NAMES)
    for labels in np.array(["rose"] * 9), y[:9]:
        with pytest.raises(ValueError, match="labels"):
            model.partial_fit(X[:9], labels)
    assert model.t_ == 9


def test_replaced_and_edited_weights_are_the_model():
    ours, theirs = (kind(**SMALL).fit(X, y) for kind in (MLPClassifier, neural_network.MLPClassifier))
    kept = {}

    def replace_item(model):
        kept[model] = list(model.coefs_)
        model.coefs_[0] = model.coefs_[0] * 2

    def write_in_place(model):
        model.coefs_[0][0] += 1
        model.intercepts_[1][0] -= 1

    def put_back(model):
        model.coefs_ = kept[model]

    def prune(model):
        model.coefs_ = [model.coefs_[0][:, :4], model.coefs_[1][:4]]
        model.intercepts_[0] = model.intercepts_[0][:4]

    for edit in write_in_place, replace_item, write_in_place, put_back, prune:
        edit(ours), edit(theirs)
        before = dict(vars(ours))
        for rows in X, X[:1]:
            assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows))
        assert vars(ours).keys() == before.keys() and all(vars(ours)[name] is before[name] for name in before)
    assert_allclose(ours.network_.predict(X), theirs.predict_proba(X))
    assert_allclose(*(flat(model.set_params(warm_start=True).fit(X, y)) for model in (ours, theirs)))


def test_a_model_put_together_from_attributes():
    theirs, ours = neural_network.MLPClassifier(**SMALL).fit(X, y), MLPClassifier(**SMALL)
    vars(ours).update({name: value for name, value in vars(theirs).items() if name.endswith("_")})
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    assert ours.partial_fit(X, y).t_ == theirs.t_ + len(X)


def test_feature_names_are_checked():
    model = MLPClassifier(**SMALL).fit(FRAME, y)
    with pytest.warns(UserWarning, match="feature names"):
        assert_array_equal(model.predict(X[:1]), model.predict(FRAME[:1]))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(FRAME[list("dcba")])
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("labels", [y[30:], np.minimum(y[30:], 1)])
@pytest.mark.parametrize("class_weight", ["balanced", {0: 3.0}])
def test_class_weight_multiplies_sample_weight(labels, class_weight):
    weights = np.linspace(1, 2, len(labels))
    ours = MLPClassifier(**SMALL, class_weight=class_weight).fit(X[30:], labels, weights)
    product = weights * compute_sample_weight(class_weight, labels)
    assert_allclose(flat(ours), flat(neural_network.MLPClassifier(**SMALL).fit(X[30:], labels, product)))


def test_dropout_is_that_of_the_reference_and_only_in_training():
    model = MLPRegressor(**SMALL, solver="sgd", momentum=0, alpha=0, shuffle=False, dropout=0.4).fit(X, y)
    twin = reference.Network([4, 6, 1], dropout=0.4, dtype="float64")
    twin.parameters, twin._life = model.network_.parameters, copy.copy(model.network_._life)
    twin.fit(X, y, epochs=1, batch_size=None, optimizer=SGD(1e-3))
    assert_allclose(model.partial_fit(X, y).predict(X), twin.predict(X))
    with pytest.raises(ValueError, match="dropout"):
        model.set_params(solver="lbfgs").fit(X, y)


@pytest.mark.parametrize("activation", [lambda z: np.maximum(z, 0), ["relu"]])
def test_other_spellings_of_an_activation(activation):
    ours = MLPClassifier(**SMALL, activation=activation).fit(X, y)
    assert_allclose(flat(ours), flat(neural_network.MLPClassifier(**SMALL).fit(X, y)))


def test_an_activation_that_scikit_learn_lacks():
    model = MLPRegressor(**SMALL, activation="sin").fit(X, y)
    (W, V), (b, c) = model.coefs_, model.intercepts_
    assert_allclose(model.predict(X), (np.sin(X @ W + b) @ V + c)[:, 0])


@pytest.mark.parametrize(
    ("loss", "centre"), [("absolute_error", 2), ("huber", 2), (lambda p, y: (p - y) ** 2, 21.2), ("poisson", 21.2)]
)
def test_each_loss_finds_its_own_centre(loss, centre):
    model = MLPRegressor(loss, (), solver="lbfgs", random_state=0).fit(np.zeros((5, 1)), [0, 1, 2, 3, 100])
    assert model.predict([[0]]) == pytest.approx(centre, abs=0.01)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_a_validation_set_of_ones_own(kind):
    weights = np.linspace(1, 2, 75)
    given = {"X_val": X[1::2], "y_val": y[1::2], "sample_weight_val": weights}
    model = kind(**SMALL, early_stopping=True, learning_rate_init=0.05).fit(X[::2], y[::2], **given)
    plain = clone(model).set_params(early_stopping=False)
    scores = [plain.set_params(max_iter=n).fit(X[::2], y[::2]).score(*given.values()) for n in range(1, 5)]
    assert_allclose(model.validation_scores_, scores)
    assert model.score(*given.values()) == pytest.approx(max(scores))
    with pytest.raises(ValueError, match="early_stopping"):
        plain.fit(X, y, **given)
    with pytest.raises(ValueError, match="y_val"):
        model.fit(X, y, X_val=X)


@pytest.mark.parametrize("labels", [NAMES[y], y > 0, y * 2.0])
def test_the_network_is_live_and_knows_its_data(labels, tmp_path):
    model = MLPClassifier(**SMALL).fit(FRAME, labels)
    network = model.network_
    network.weights[0] *= 0.5
    assert model.partial_fit(FRAME, labels).network_ is network
    network.save(tmp_path / "model.npz")
    for each in network, load(tmp_path / "model.npz"):
        assert_array_equal(each.predict_classes(FRAME[list("dcba")]), model.predict(FRAME))
        assert each.evaluate(FRAME, labels) == pytest.approx(log_loss(labels, model.predict_proba(FRAME)))


@pytest.mark.parametrize("cls", [Network, reference.Network])
@pytest.mark.parametrize("classifier", [MLPClassifier, neural_network.MLPClassifier])
def test_from_sklearn(cls, classifier):
    model = classifier(**SMALL, activation="logistic").fit(FRAME, NAMES[y])
    network = cls.from_sklearn(model)
    assert type(network) is cls
    assert_allclose(network.predict(FRAME[list("dcba")]), model.predict_proba(FRAME))
    assert_array_equal(network.predict_classes(FRAME), model.predict(FRAME))
    assert not np.shares_memory(network.weights[0], model.coefs_[0])
    counts = neural_network.MLPRegressor("poisson", **SMALL).fit(X.astype(np.float32), y)
    assert_allclose(cls.from_sklearn(counts).predict(X), counts.predict(X.astype(np.float32)), rtol=1e-5, strict=True)
    with pytest.raises(NotFittedError):
        cls.from_sklearn(classifier())
    with pytest.raises(TypeError, match="MLPClassifier"):
        cls.from_sklearn("model")
