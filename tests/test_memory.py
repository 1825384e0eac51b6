"""What a call allocates does not grow with the data, beyond an index per row."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastffnn
from problems import classifier, regressor, trained


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("code", "order", "standardize"), [("u1", "C", True), ("f2", "F", False), (">f4", "C", False)])
def test_a_memory_map_is_never_copied_whole(ffnn, tmp_path, code, order, standardize):
    mapped = np.memmap(tmp_path / "X", code, "w+", shape=(20_000, 1000), order=order)  # 80 MB as float32
    labels = np.arange(len(mapped)) % 2

    def work(rows):
        net = classifier(ffnn, [1000, 2], dtype="float32", standardize=standardize)
        net.fit(mapped[:rows], labels[:rows], epochs=1, batch_size=None)
        net.predict_classes(mapped[:rows])

    work(9)  # compiling allocates too
    assert peak_bytes(lambda: work(None)) < 64 << 20


def test_a_huge_batch_needs_little_scratch(ffnn):
    net, inputs = regressor(ffnn, [1, 128, 1], activation="relu", dtype="float32"), np.zeros(300_000, np.float32)
    trained(net, inputs[:9], inputs[:9])
    assert peak_bytes(lambda: trained(net, inputs, inputs, epochs=1, batch_size=None).predict(inputs)) < 64 << 20


def test_sparse_input_is_never_made_dense(ffnn):
    inputs, labels = sparse.eye_array(2000, 100_000, format="csr"), np.arange(2000) % 2  # 800 MB if dense
    net = trained(classifier(ffnn, [100_000, 2], dtype="float32"), inputs[:4], labels[:4])
    assert peak_bytes(lambda: trained(net, inputs, labels, batch_size=None, validation=0.5).predict(inputs)) < 64 << 20


def test_standardising_leaves_sparse_input_sparse(monkeypatch):
    inputs, labels = sparse.eye_array(2000, 100_000, format="csr", dtype=int), np.arange(2000) % 2
    net = trained(classifier(fastffnn, [100_000, 2], standardize=True), inputs, labels, batch_size=None)
    monkeypatch.setattr(sparse.csr_array, "toarray", None)
    trained(net, inputs, labels, batch_size=500, validation=0.5)
    assert (net.predict_classes(inputs) == labels).mean() > 0.9


BY_COLUMNS = {
    "fortran": lambda X: X,
    "frame": lambda X: pd.DataFrame(X, copy=False),
    "Arrow booleans": lambda X: pd.DataFrame(X[:, :40] > 0, dtype="bool[pyarrow]"),
    "mixed frame": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "float32[pyarrow]", 2: bool, 3: "category"}),
}


@pytest.mark.parametrize("form", BY_COLUMNS.values(), ids=BY_COLUMNS)
@pytest.mark.parametrize("standardize", [False, True])
def test_a_large_table_of_columns_is_not_copied(form, standardize):
    inputs, labels = form(np.ones((200, 150_000), np.uint8).T), np.arange(150_000) % 2  # 120 MB as float32

    def work(rows):
        net = classifier(fastffnn, [inputs.shape[1], 2], dtype="float32", standardize=standardize)
        net.fit(inputs[:rows], labels[:rows], epochs=2, validation=0.1)
        net.predict_classes(inputs[:rows])

    work(20)
    assert peak_bytes(lambda: work(None)) < 64 << 20


def test_matching_columns_by_name_copies_nothing():
    frame = pd.DataFrame(np.random.default_rng(0).random((50_000, 40)), index=np.zeros(50_000))
    net = trained(regressor(fastffnn, [40, 1]), frame[:9], np.arange(9))
    mixed_up = frame.iloc[:, np.random.default_rng(0).permutation(40)].copy()
    np.testing.assert_array_equal(net.predict(mixed_up), net.predict(frame))
    assert peak_bytes(lambda: net.predict(mixed_up)) < frame.size


def test_a_window_leaves_room_for_the_scratch_of_very_wide_rows():
    inputs, labels = np.ones((20_000, 1500), np.uint8).T, np.arange(1500) % 3
    net = trained(classifier(fastffnn, [20_000, 4, 3]), inputs[:9], labels[:9])
    assert peak_bytes(lambda: trained(net, inputs, labels, batch_size=None, validation=0.1, threads=2)) < 64 << 20


@pytest.mark.parametrize("form", [np.float32, np.int32, lambda y: pd.Series(np.array(["ant", "bee", "fly"])[y])])
def test_labels_and_weights_take_less_than_a_number_per_row(form):
    def peak(rows):
        inputs, labels, weights = np.ones(rows), form(np.arange(rows) % 3), np.ones(rows)
        net = classifier(fastffnn, [1, 3])
        options = {"sample_weight": weights, "class_weight": "balanced", "validation": 0.2, "batch_size": 1000}
        return peak_bytes(lambda: net.fit(inputs, labels, epochs=1, **options))

    peak(30)
    assert peak(4_000_000) - peak(2_000_000) < 2_000_000 * 13
