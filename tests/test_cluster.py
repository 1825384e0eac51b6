"""Dask collections on the local schedulers, against the same rows in memory."""

import copy
import gc
import subprocess
import sys
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastffnn import LBFGS, SGD, Adam, Network
from fastffnn.cluster import data, dealing
from fastffnn.cluster.order import permuted

NAMES = np.array(["ant", "bee", "cicada"])
rng = np.random.default_rng(0)
y = np.repeat(np.arange(3), [120, 50, 130])  # sorted, so that most chunks hold one class
X = rng.normal(size=(300, 4)) + 2 * np.eye(3, 4)[y]
WEIGHTS = rng.random(300) * (1 + y)


def classifier(kind=Network, **settings):
    return kind([4, 6, 3], activation="tanh", output="softmax", dtype="float64", seed=0, **settings)


def lazy(values, rows=70):
    return da.from_array(values, (rows, *values.shape[1:]))


def unknown(values, rows):
    return lazy(values, rows)[da.ones(len(values), dtype=bool, chunks=rows)]


def frame(values, partitions):
    return dd.from_pandas(pd.DataFrame(values) if values.ndim > 1 else pd.Series(values), npartitions=partitions)


COLLECTIONS = {
    "even": lambda: (lazy(X), lazy(y), lazy(WEIGHTS)),
    "uneven and empty": lambda: (lazy(X, (0, 1, 200, 0, 99, 0)), lazy(y, (30, 0, 0, 270)), lazy(WEIGHTS, 7)),
    "unknown": lambda: (unknown(X, 70), unknown(y, 45), unknown(WEIGHTS, 300)),
    "split columns": lambda: (da.from_array(X, (70, 3)), da.from_array(np.eye(3)[y], (50, 1)), WEIGHTS),
    "y in memory": lambda: (unknown(X, 70), y.tolist(), pd.Series(WEIGHTS)),
    "X in memory": lambda: (X, lazy(y), WEIGHTS),
    "frames": lambda: (frame(X, 4), frame(y, 7), frame(WEIGHTS, 2)),
    "sparse": lambda: (lazy(X).map_blocks(sparse.csr_array), lazy(y[:, None]), lazy(WEIGHTS)),
}


@pytest.fixture(params=COLLECTIONS)
def collections(request):
    return COLLECTIONS[request.param]()


@pytest.fixture
def two_workers():
    with dask.config.set(num_workers=2):
        yield


def test_nothing_imports_dask_before_a_collection_arrives():
    program = "import sys, fastffnn.reference as r; r.Network([1, 1]).fit([1], [1], epochs=1); print(*sys.modules)"
    assert "dask" not in subprocess.check_output([sys.executable, "-c", program], text=True).split()


def test_scores_and_predictions_are_those_in_memory(ffnn, collections):
    net, (inputs, labels, weights) = classifier(ffnn.Network, l2=0.1), collections
    assert net.evaluate(inputs, labels) == pytest.approx(net.evaluate(X, y), rel=1e-12)
    found = net.loss_and_gradient(inputs, labels, sample_weight=weights)
    assert_allclose(np.hstack(found), np.hstack(net.loss_and_gradient(X, y, sample_weight=WEIGHTS)), atol=1e-13)
    assert_allclose(net.predict(inputs), net.predict(X), atol=1e-13)
    assert_array_equal(np.asarray(net.predict_classes(inputs)), net.predict_classes(X))


def test_chunks_do_not_change_training(collections, two_workers):
    net, expected = classifier(), classifier()
    settings = {"epochs": 2, "batch_size": 32, "validation": 0.2, "class_weight": "balanced"}
    history = net.fit(*collections[:2], sample_weight=collections[2], **settings)
    wanted = expected.fit(lazy(X, 300), y, sample_weight=WEIGHTS, **settings)
    assert_allclose(net.parameters, expected.parameters, atol=1e-10)
    assert_allclose(history.validation_loss, wanted.validation_loss)


@pytest.mark.parametrize("optimizer", [SGD(0.1, 0.9, True), Adam(lambda epoch: 0.1 / (1 + epoch), 0.8), LBFGS()])
def test_full_batches_take_the_same_steps(ffnn, optimizer, two_workers):
    net, expected = (classifier(ffnn.Network, l2=0.01, standardize=True) for _ in range(2))
    settings = {"epochs": 5, "batch_size": None, "optimizer": optimizer, "class_weight": {"bee": 3}}
    history = net.fit(
        lazy(X), lazy(NAMES[y], 40), sample_weight=lazy(WEIGHTS), validation=(lazy(X[::3]), NAMES[y[::3]]), **settings
    )
    wanted = expected.fit(X, NAMES[y], sample_weight=WEIGHTS, validation=(X[::3], NAMES[y[::3]]), **settings)
    assert_allclose(net.parameters, expected.parameters, atol=1e-9)
    for curve in "loss", "validation_loss", "validation_accuracy":
        assert_allclose(getattr(history, curve), getattr(wanted, curve))


@pytest.mark.parametrize("validation", ["set", "fraction"])
def test_targets_are_multi_label_if_any_chunk_is(validation):
    targets = np.tile([1.0, 0, 0], (300, 1))
    targets[0] = 1

    def accuracy(kind):
        net = Network([4, 3], output="sigmoid")
        net.weights[0], net.biases[0] = np.zeros((3, 4)), [-1, -2, -2]  # the right class leads, but no label is on
        held = (kind(X), kind(targets)) if validation == "set" else 0.2
        return net.fit(kind(X), kind(targets), epochs=1, optimizer=SGD(1e-9), validation=held).validation_accuracy

    assert accuracy(lazy) == accuracy(np.asarray) == [0]


@pytest.mark.parametrize("labels", [y, NAMES[y], np.eye(3)[y], np.minimum(np.arange(300), 2)])
@pytest.mark.parametrize("fraction", [0.1, 0.37, 0.999])
def test_a_fraction_holds_out_as_many_of_each_class_as_in_memory(labels, fraction):
    def losses(kind):
        net = Network([4, 3], output="softmax", dtype="float64")
        net.weights[0], net.biases[0] = np.zeros((3, 4)), [0, 1, np.pi]  # so a loss depends on the class alone
        history = net.fit(kind(X), kind(labels), epochs=1, optimizer=SGD(lambda epoch: 0.0), validation=fraction)
        return history.loss + history.validation_loss

    assert_allclose(losses(lazy), losses(np.asarray), rtol=1e-12)


def test_a_full_batch_has_dropout():
    net, expected = classifier(dropout=0.5), classifier(dropout=0.5)
    net.fit(lazy(X, 300), y, epochs=3, batch_size=None)  # one chunk draws the same masks
    expected.fit(X, y, epochs=3, batch_size=None)
    assert_allclose(net.parameters, expected.parameters, atol=1e-12)


@pytest.mark.parametrize("piece_bytes", [400, 5000, 1 << 20])
def test_one_worker_without_shuffling_takes_the_same_steps(monkeypatch, piece_bytes):
    monkeypatch.setattr(data, "PIECE_BYTES", piece_bytes)
    net, expected = classifier(l2=0.1), classifier(l2=0.1)
    history = net.fit(lazy(X), y, epochs=2, batch_size=7, shuffle=False)
    assert_allclose(history.loss, expected.fit(X, y, epochs=2, batch_size=7, shuffle=False).loss)
    assert_array_equal(net.parameters, expected.parameters)


@pytest.mark.parametrize(("workers", "batch_size"), [(1, 64), (2, 1), (3, 7), (4, 64), (8, 100), (8, 299)])
@pytest.mark.parametrize("kind", [SGD, Adam])
def test_an_epoch_visits_every_row_once(monkeypatch, workers, batch_size, kind):
    monkeypatch.setattr(data, "PIECE_BYTES", 2000)
    monkeypatch.setattr(dealing, "_FAN_OUT", 4)
    net = classifier()
    with dask.config.set(num_workers=workers):
        standing_still = kind(lambda epoch: 0.0)
        history = net.fit(lazy(X), y, sample_weight=WEIGHTS, epochs=1, batch_size=batch_size, optimizer=standing_still)
    assert history.loss[0] == pytest.approx(net.evaluate(X, y, sample_weight=WEIGHTS), rel=1e-12)


@pytest.mark.parametrize("count", [1, 2, 3, 17, 100, 1001])
def test_a_permutation_is_the_same_in_parts(count):
    places = permuted(np.arange(count), count, (1, 2))
    assert sorted(places) == list(range(count))
    assert_array_equal(permuted(np.arange(count // 2, count), count, (1, 2)), places[count // 2 :])


def test_two_calls_equal_one(two_workers):
    net, expected = classifier(dropout=0.2), classifier(dropout=0.2)
    for _ in range(2):
        net.fit(lazy(X), y, epochs=2, batch_size=16, validation=0.1)
    expected.fit(lazy(X), y, epochs=4, batch_size=16, validation=0.1)
    assert_array_equal(net.parameters, expected.parameters)


@pytest.mark.parametrize(("optimizer", "points"), [(Adam(), 1), (Adam(0.01), 2), (SGD(), 1), (SGD(0.1), 2)])
def test_accuracy_on_rows_sorted_by_class(optimizer, points):
    rng = np.random.default_rng(1)
    clouds = rng.integers(40, size=50_000)
    inputs = (rng.normal(size=(40, 16))[clouds] + rng.normal(size=(50_000, 16))).astype(np.float32)
    labels, rows = clouds % 10, np.argsort(clouds[:40_000] % 10)

    def accuracy(training_inputs):
        net = Network([16, 64, 10], output="softmax", seed=0)
        net.fit(training_inputs, labels[rows], epochs=3, optimizer=optimizer)
        return 100 * np.mean(net.predict_classes(inputs[40_000:]) == labels[40_000:])

    in_memory = accuracy(inputs[rows])
    for workers in 2, 4:
        with dask.config.set(num_workers=workers):
            assert accuracy(lazy(inputs[rows], 4000)) >= in_memory - points


@pytest.mark.parametrize(
    ("outputs", "labels"),
    [(3, y + 1), (3, y * 1.0), (3, y // 2), (3, NAMES[y].astype(object)), (1, y > 0), (1, y // 2 * 2 - 1), (1, y / 2)],
)
def test_labels_are_settled_over_all_chunks(outputs, labels):
    net, expected = (Network([4, outputs], output="sigmoid", dtype="float64", seed=0) for _ in range(2))
    assert net.evaluate(lazy(X), lazy(labels)) == pytest.approx(expected.evaluate(X, labels))
    net.fit(lazy(X), lazy(labels), epochs=1, batch_size=None)
    expected.fit(X, labels, epochs=1, batch_size=None)
    assert_array_equal(net.classes, expected.classes, strict=True)
    assert_allclose(net.predict(lazy(X)).compute(), expected.predict(X), strict=True)


@pytest.mark.parametrize("label_type", ["string", "category"])
def test_parquet_columns_are_matched_by_name(tmp_path, label_type, two_workers):
    table = pd.DataFrame(X, columns=list("abcd")).assign(d=X[:, 3] > 0, label=pd.array(NAMES[y], label_type))
    dd.from_pandas(table, npartitions=5).to_parquet(tmp_path)
    stored, table = dd.read_parquet(tmp_path), table[(table.index < 60) | (table.index >= 120)]
    stored = stored.map_partitions(lambda part: part[(part.index < 60) | (part.index >= 120)])  # empties one
    net = classifier(standardize=True)
    net.fit(stored[list("abcd")], stored.label, epochs=3, batch_size=16, optimizer=Adam(0.03))
    found = net.predict_classes(stored[["label", "d", "c", "b", "a"]]).compute()
    assert_array_equal(found, net.predict_classes(table))
    assert np.mean(found == table.label.to_numpy()) > 0.8
    assert net.evaluate(stored, stored.label) == pytest.approx(net.evaluate(table, table.label))
    with pytest.raises(ValueError, match=r"lacks the columns \['c'\]"):
        net.predict(stored[["a", "b", "d"]])


def test_regression_is_standardised_over_all_chunks():
    inputs, targets = X * 100 + 1e7, pd.DataFrame({"p": X[:, 0] + 1e7, "q": X[:, 1] * 1e-3})
    net, expected = (Network([4, 5, 2], standardize=True, seed=0) for _ in range(2))
    net.fit(lazy(inputs), dd.from_pandas(targets, npartitions=3), epochs=3, batch_size=None)
    expected.fit(inputs, targets, epochs=3, batch_size=None)
    assert_allclose(net.parameters, expected.parameters, atol=1e-5)
    swapped = dd.from_pandas(targets[["q", "p"]], npartitions=2)
    assert net.evaluate(lazy(inputs), swapped) == pytest.approx(net.evaluate(inputs, targets))
    assert net.predict(lazy(inputs)).dtype == np.float64


def test_one_dimensional_inputs():
    net, narrow = classifier(), Network([1, 2], seed=0)
    assert_allclose(net.predict(lazy(X[0], 2)).compute(), net.predict(X[0]), strict=True)
    assert net.evaluate(lazy(X[0], 2), 1) == pytest.approx(net.evaluate(X[0], 1))
    assert_allclose(narrow.predict(lazy(X[:, 0])).compute(), narrow.predict(X[:, 0]), strict=True)


def test_predictions_are_lazy_and_keep_their_weights():
    net, computed = classifier(), []
    inputs = lazy(X).map_blocks(lambda chunk: computed.append(chunk) or chunk, meta=X[:0])
    predictions, expected = net.predict(inputs), net.predict(X)
    net.parameters = np.zeros_like(net.parameters)
    assert not computed
    assert predictions.chunks == (inputs.chunks[0], (3,))
    assert_allclose(predictions.compute(), expected)


@pytest.mark.parametrize("inputs", [X, lazy(X)], ids=["in memory", "lazy"])
@pytest.mark.parametrize("held", [X, lazy(X)], ids=["in memory", "lazy"])
def test_early_stopping_callbacks_and_progress(inputs, held, two_workers, capsys):
    net, seen, wrong = classifier(), [], (y + 1) % 3
    settings = {"optimizer": Adam(0.05), "patience": 2, "callback": lambda *_: seen.append(1), "progress": True}
    history = net.fit(inputs, y, epochs=20, validation=(held, wrong, WEIGHTS), **settings)
    assert len(seen) == len(history.loss) == history.best_epoch + 3
    assert net.evaluate(X, wrong, sample_weight=WEIGHTS) == pytest.approx(min(history.validation_loss))
    assert "/20" in capsys.readouterr().err


def spoiled(values, value):
    values = values.astype(type(value))
    values[215] = value
    return lazy(values)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": spoiled(X, np.nan)}, "X must hold finite .* NaN .* in row 215, column 0"),
        ({"X": spoiled(X, np.inf), "batch_size": None}, "infinity .* in row 215"),
        ({"validation": (spoiled(X, np.nan), y)}, "validation X must hold finite"),
        ({"y": spoiled(y, np.nan)}, "y must have a label for every row"),
        ({"y": spoiled(y, 7)}, "exactly 3 distinct labels, got 4"),
        ({"y": unknown(y[1:], 70)}, r"300 rows of X, got shape \(299,\)"),
        ({"X": lazy(X[:, :3])}, r"X must have shape \(n, 4\).*\(300, 3\)"),
        ({"X": lazy(X[:0])}, "at least one row"),
        ({"sample_weight": spoiled(WEIGHTS, -1.0)}, "not negative"),
        ({"sample_weight": lazy(0 * WEIGHTS)}, "all zeros"),
        ({"class_weight": {5: 1}}, "unknown"),
        ({"validation": 0.001}, "at least one row"),
    ],
)
def test_bad_data_changes_nothing(changes, message, standardize):
    net = classifier(standardize=standardize)
    before = copy.copy(net)
    with pytest.raises(ValueError, match=message):
        net.fit(**{"X": lazy(X), "y": lazy(y), "epochs": 2, **changes})
    assert net.classes is None
    assert_array_equal(net.predict(X), before.predict(X))


def test_a_prediction_names_the_bad_row():
    with pytest.raises(ValueError, match="in row 215, column 0"):
        classifier().predict(spoiled(X, np.nan)).compute()
    with pytest.raises(ValueError, match="in row 5 of chunk 3, column 0"):
        classifier().predict(unknown(spoiled(X, np.nan).compute(), 70)).compute()


def test_divergence_goes_back(two_workers):
    net = Network([4, 8, 1], seed=0)
    with pytest.raises(FloatingPointError):
        net.fit(lazy(X), X[:, 0], epochs=2, batch_size=8, optimizer=SGD(100.0))
    assert np.isfinite(net.parameters).all()


def test_a_local_scheduler_keeps_rows_on_disk(monkeypatch, tmp_path, two_workers):
    monkeypatch.setattr(data, "PIECE_BYTES", 2 << 20)
    inputs = da.random.default_rng(0).random((200_000, 128), np.float32, chunks=(4000, -1))
    targets, net, sizes = inputs[:, 0], Network([128, 1], seed=0), []
    net.fit(inputs[:500], targets[:500], epochs=1)  # loads the compiled code

    def note_files(*_):
        sizes.append(sum(file.stat().st_size for file in tmp_path.glob("*/*")))

    tracemalloc.start()
    try:
        with dask.config.set(temporary_directory=str(tmp_path)):
            net.fit(inputs, targets, epochs=1, callback=note_files)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    gc.collect()
    assert peak < inputs.nbytes / 4
    assert inputs.nbytes < sizes[0] < 1.1 * inputs.nbytes
    assert not list(tmp_path.iterdir())
