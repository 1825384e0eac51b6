"""Every form of `X` gives what a clean array gives, and a bad one is refused."""

import copy
from decimal import Decimal

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import fastffnn
from problems import assert_close, assert_same_parameters, classifier, refused, regression, regressor, trained

X = np.random.default_rng(0).integers(0, 4, (40, 4)).astype(np.float64)  # every dtype holds these exactly
y = regression()[1]
NAMES = list("abcd")


def unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


def tensor(values, dtype, **options):
    torch = pytest.importorskip("torch")
    return torch.tensor(values, dtype=getattr(torch, dtype), **options)


class OtherFrame:
    """As much of a Polars DataFrame as the library may rely on."""

    def __init__(self, values, columns):
        self._values, self.columns = values, columns

    def to_numpy(self, dtype=None, copy=None):
        return self._values

    __array__ = to_numpy

    def __getitem__(self, index):
        return OtherFrame(self._values[index], [self.columns[i] for i in index[1]])


DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "q", "u8", "f2", "f4", "g", ">f4", ">f8", ">i2", "O"]
FORMS = {
    **{code: lambda X, code=code: X.astype(code) for code in DTYPES},
    "bfloat16": lambda X: X.astype(ml_dtypes.bfloat16),
    "a float8 with the letter of uint64": lambda X: X.astype(ml_dtypes.float8_e4m3b11fnuz),
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "read-only": lambda X: np.broadcast_to(X, X.shape),
    "matrix": lambda X: X.view(np.matrix),
    "nothing masked": np.ma.masked_invalid,
    "lists": lambda X: X.tolist(),
    "tuple of rows": tuple,
    "decimals": lambda X: [[Decimal(value) for value in row] for row in X.tolist()],
    "frame": lambda X: pd.DataFrame(X, index=range(len(X), 0, -1)),
    "integer frame": lambda X: pd.DataFrame(X.astype(int)),
    "mixed frame": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "float32[pyarrow]"}),
    "categorical frame": lambda X: pd.DataFrame(X).astype({0: "category", 1: object}),
    "tensor": lambda X: tensor(X, "float32", requires_grad=True),
    "bfloat16 tensor": lambda X: tensor(X, "bfloat16"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("standardize", [False, True])
def test_dense_forms_equal_the_clean_array(ffnn, dtype, form, standardize):
    targets = X[:, 1:3]
    given, given_targets = form(X.copy()), form(targets.copy())
    before = repr((given, given_targets))
    net, clean = (regressor(ffnn, dtype=dtype, standardize=standardize) for _ in range(2))
    assert_same_parameters(trained(net, given, given_targets), trained(clean, X, targets))
    np.testing.assert_array_equal(net.predict(given), clean.predict(X), strict=True)
    assert_close(net.predict(form(X[:1])), clean.predict(X[:1]), dtype)
    assert net.evaluate(given, given_targets) == clean.evaluate(X, targets)
    assert repr((given, given_targets)) == before


def test_booleans_and_huge_integers(ffnn):
    net = regressor(ffnn)
    assert_close(net.predict(X > 1), net.predict((X > 1) * 1.0))
    assert_close(net.logits([10**30, 1, 2, 3]), net.logits([1e30, 1, 2, 3]))


@pytest.mark.parametrize("name", ["frame", "mixed frame", "categorical frame", "O", "fortran"])
def test_tables_larger_than_a_chunk(ffnn, name, monkeypatch):
    monkeypatch.setattr("fastffnn.rows.CHUNK_VALUES", 28)
    given, labels = FORMS[name](X), np.arange(40) % 3
    net, clean = (classifier(ffnn, standardize=True) for _ in range(2))
    assert net.fit(given, labels, epochs=2, validation=(given, labels)) == clean.fit(
        X, labels, epochs=2, validation=(X, labels)
    )
    assert (net.predict_classes(given) == clean.predict(X).argmax(axis=1)).all()


@pytest.mark.parametrize("code", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2"])
@pytest.mark.parametrize("order", "CF")
def test_the_whole_range_of_each_type_is_read(ffnn, code, order):
    limits = np.finfo(code) if code == "f2" else np.iinfo(code)
    values = np.array([[limits.min, limits.max, getattr(limits, "smallest_subnormal", 1)]] * 2, code, order=order)
    net = ffnn.Network([3, 3], dtype="float64")
    net.weights[0] = np.eye(3)
    for form in np.asarray, *[sparse.csr_array] * (code != "f2"):
        np.testing.assert_array_equal(net.predict(form(values)), values.astype(float))


def many_types(X):
    codes = ["f8", "i1", "Float32", "u2", "int64[pyarrow]", "f2", "i4"]
    return pd.DataFrame(X).astype({column: codes[column % 7] for column in range(X.shape[1])})


@pytest.mark.parametrize("form", [np.asfortranarray, many_types, lambda X: X.astype(">f4", order="F")])
@pytest.mark.parametrize(
    ("window", "batch_size"), [(1 << 30, 50), (40_000, 50), (1, 7), (200_000, None), (40_000, 1300)]
)
@pytest.mark.parametrize("standardize", [False, True])
def test_windows_over_columns_change_no_bit(monkeypatch, dtype, form, window, batch_size, standardize):
    monkeypatch.setattr("fastffnn.compiled.sources._WINDOW_BYTES", window)
    monkeypatch.setattr("fastffnn_kernels.cuts.SLAB_ROWS", 300)  # so that a short last batch has empty slabs
    monkeypatch.setattr("fastffnn.compiled.sources.CHUNK_VALUES", 5000)
    monkeypatch.setattr("fastffnn.rows.CHUNK_VALUES", 5000)
    values = np.random.default_rng(0).integers(0, 4, (1500, 40)).astype(float)
    inputs, targets = values[:, :37].copy(), values[:, 33:].copy()
    net, clean = (regressor(fastffnn, [37, 9, 7], dtype=dtype, standardize=standardize) for _ in range(2))
    options = {"epochs": 2, "batch_size": batch_size, "validation": 0.1}
    assert net.fit(form(inputs), form(targets), **options) == clean.fit(inputs, targets, **options)
    assert_same_parameters(net, clean)
    np.testing.assert_array_equal(net.predict(form(inputs)), clean.predict(inputs))
    inputs[1234, 7] = np.inf
    with refused(net, ValueError, "^X .*infinity.*row 1234, column 7", values[:, :37], targets):
        net.fit(form(inputs), targets, **options)


def test_more_rows_than_fit_can_number_are_refused(ffnn):
    zeros = np.broadcast_to(np.float32(0), 1 << 31)
    with pytest.raises(ValueError, match=r"^X must have at most 2,147,483,647 rows.*Dask"):
        ffnn.Network([1, 1]).fit(zeros, zeros, epochs=1)


def duplicated(X):
    """A CSR matrix that stores each value as two halves, with unsorted indices."""
    whole = sparse.csr_array(X[:, ::-1])
    return sparse.csr_array((whole.data.repeat(2) / 2, 3 - whole.indices.repeat(2), 2 * whole.indptr), X.shape)


SPARSE = [getattr(sparse, f"{name}_array") for name in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")]


@pytest.mark.parametrize("form", [*SPARSE, sparse.csr_matrix, lambda X: sparse.csr_array(X.astype("i1")), duplicated])
@pytest.mark.parametrize("standardize", [False, True])
def test_sparse_equals_dense(ffnn, form, standardize):
    dense, labels = X * [1, 1, 0, 0] + [0, 0, 0, 3 * standardize], np.arange(40) % 3
    given = form(dense)
    stored = given.nnz
    net, clean = (classifier(ffnn, standardize=standardize) for _ in range(2))
    history, expected = (
        n.fit(x, labels, epochs=2, batch_size=8, validation=0.2) for n, x in [(net, given), (clean, dense)]
    )
    assert history.validation_accuracy == expected.validation_accuracy
    assert_close(net.parameters, clean.parameters)
    for method in "predict", "predict_classes", "jacobian":
        assert_close(getattr(net, method)(given), getattr(clean, method)(dense))
    assert_close(net.loss_and_gradient(given, labels)[1], clean.loss_and_gradient(dense, labels)[1])
    assert given.nnz == stored and (given.toarray() == dense).all()


@pytest.mark.parametrize(("row", "place"), [([0, 1e35], "row 1, column 1"), ([0, 0], "row 1, column 0")])
def test_a_sparse_value_that_scaling_makes_too_large_is_refused(ffnn, row, place):
    mean = 0 if row[1] else 1e40  # then it is a zero that lies too far out
    net = trained(regressor(ffnn, [2, 1], dtype="float32", standardize=True), [[mean, 0], [mean, 1e-5]], [0, 1])
    with pytest.raises(ValueError, match=f"^X .*too large in {place}"):
        net.predict(sparse.csr_array(np.array([[mean, 0], row])))


@pytest.mark.parametrize(
    ("inputs", "outputs", "given", "expected"),
    [
        (4, 2, (4,), (2,)),
        (4, 2, (1, 4), (1, 2)),
        (4, 2, (0, 4), (0, 2)),
        (4, 2, (0,), (0, 2)),
        (4, 1, (4,), (1,)),
        (4, 1, (4, 4), (4, 1)),
        (1, 2, (1,), (1, 2)),
        (1, 2, (5,), (5, 2)),
        (1, 1, (1, 1), (1, 1)),
    ],
)
def test_shapes_of_results(ffnn, inputs, outputs, given, expected):
    net, zeros = classifier(ffnn, [inputs, 3, outputs]), np.zeros(given)
    assert net.predict(zeros).shape == net.predict(zeros.tolist()).shape == net.logits(zeros).shape == expected
    assert net.forward(zeros)[0].shape == (*expected[:-1], 3)
    assert net.jacobian(zeros).shape == (*expected, inputs)
    assert np.shape(net.predict_classes(zeros)) == expected[:-1]


def with_last(value, dtype=float):
    changed = X.astype(dtype)
    changed[-1, -1] = value
    return changed


BAD = {
    "nan": (with_last(np.nan), ValueError, "NaN.*row 39, column 3"),
    "infinity": (with_last(-np.inf), ValueError, "infinity.*row 39"),
    "too large": (with_last(1e39), ValueError, "too large"),
    "huge integer": (with_last(10**400, object), ValueError, "too large"),
    "sparse nan": (sparse.csc_array(with_last(np.nan)), ValueError, "NaN.*row 39, column 3"),
    "none": (with_last(None, object).tolist(), ValueError, "missing"),
    "nullable": (pd.DataFrame(with_last(np.nan)).astype("Int64"), ValueError, "missing"),
    "masked": (np.ma.masked_equal(X, 1), ValueError, "masked"),
    "masked rows": (list(np.ma.masked_equal(X, 1)), ValueError, "masked"),
    "complex": (X + 0j, TypeError, "complex"),
    "sparse complex": (sparse.csr_array(X + 0j), TypeError, "complex"),
    "text": (X.astype(str), TypeError, "text"),
    "text in a list": (with_last("1", object).tolist(), ValueError, "text"),
    "text in a frame": (pd.DataFrame(with_last("1", object)), TypeError, "text"),
    "dates": (X.astype(int).astype("M8[D]"), TypeError, "datetime"),
    "narrow": (X[:, :3], ValueError, r"\(n, 4\).*\(40, 3\)"),
    "3-D": (X[None], ValueError, r"\(1, 40, 4\)"),
    "scalar": (1.0, ValueError, r"shape \(\)"),
    "ragged": ([[1, 2, 3, 4], [1]], ValueError, "equal length"),
    "generator": (iter(X), TypeError, "iterator"),
    "path": ("data.csv", TypeError, "str"),
    "nothing": (None, TypeError, "None"),
}


@pytest.mark.parametrize(("bad", "error", "cause"), BAD.values(), ids=BAD)
@pytest.mark.parametrize("is_new", [True, False], ids=["new", "trained"])
def test_bad_inputs_are_refused_and_change_nothing(ffnn, bad, error, cause, is_new):
    net, labels = classifier(ffnn, dtype="float32", standardize=not is_new), np.array(list("abcab") * 8)
    if not is_new:
        trained(net, X / 2, labels, optimizer=ffnn.SGD(0.1, 0.9))
    for method in net.predict, net.predict_classes, net.forward, net.jacobian:
        with pytest.raises(error, match=f"^X .*{cause}"):
            method(bad)
    for method in net.evaluate, net.loss_and_gradient, net.residuals:
        with pytest.raises(error, match=f"^X .*{cause}"):
            method(bad, labels)
    for optimizer in ffnn.Adam(), ffnn.LBFGS():
        with refused(net, error, f"^X .*{cause}", X, labels):
            trained(net, bad, labels, shuffle=False, optimizer=optimizer)
    with refused(net, error, f"^validation X .*{cause}", X, labels):
        trained(net, X, labels, validation=(bad, labels), patience=1)


@pytest.mark.parametrize("standardize", [False, True])
def test_nan_is_found_in_any_row_and_teaches_the_network_nothing(ffnn, standardize):
    for row in range(5):
        for name in "X", "y":
            data = {"X": 7 * X[:5], "y": 7 * y[:5]}
            data[name][row, 0] = np.nan
            net = regressor(ffnn, standardize=standardize)
            with refused(net, ValueError, f"^{name} .*NaN.*row {row}", X, y):
                trained(net, **data, validation=0.4, sample_weight=np.arange(5) != row)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e39])
def test_one_bad_row_is_refused_even_where_its_weights_are_zero(ffnn, value):
    net = regressor(ffnn, dtype="float32", activation="relu")
    net.weights[0][:, 1] = 0
    with pytest.raises(ValueError, match=r"^X .*column 1"):
        net.predict(np.array([0, value, 0, 0]))


FRAMES = {
    "pandas": lambda values, names: pd.DataFrame(values, columns=names),
    "arrow": lambda values, names: pa.table(list(values.T), names=names),
    "other": OtherFrame,
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize("few_values", [0, 1000])
def test_frames_are_matched_by_name(ffnn, frame, few_values, monkeypatch):
    monkeypatch.setattr("fastffnn.frames._FEW_VALUES", few_values)
    net = copy.deepcopy(trained(regressor(ffnn), frame(X, NAMES), frame(y, ["u", "v"])))
    shuffled = frame(np.c_[X[:, ::-1], X[:, 0] * np.nan], [*NAMES[::-1], "extra"])
    assert_close(net.predict(shuffled), net.predict(X))
    assert_close(net.evaluate(shuffled, frame(y[:, ::-1], ["v", "u"])), net.evaluate(X, y))
    with pytest.raises(ValueError, match=r"X lacks the columns \['d'\]"):
        net.predict(frame(X, list("abce")))
    with pytest.raises(ValueError, match="twice"):
        net.predict(frame(np.c_[X, X], NAMES * 2))


def test_a_row_of_a_frame_is_matched_by_name(ffnn):
    frame = pd.DataFrame(X + np.arange(4), columns=NAMES)
    net = trained(regressor(ffnn), frame, y)
    assert_close(net.predict(frame[NAMES[::-1]].iloc[0]), net.predict(frame)[0])
    assert_close(net.predict(pd.Series(X[0], index=[3, 2, 1, 0])), net.predict(X[0]))


def test_validation_frames_are_matched_on_the_first_fit(ffnn):
    frame, net = pd.DataFrame(X, columns=NAMES), regressor(ffnn)
    history = net.fit(frame, y, epochs=1, validation=(frame[NAMES[::-1]], y))
    assert history.validation_loss == [net.evaluate(X, y)]


def test_images_are_refused_with_advice(ffnn):
    with pytest.raises(ValueError, match=r"got shape \(5, 2, 2\); flatten each sample with X.reshape"):
        ffnn.Network([4, 1]).predict(np.zeros((5, 2, 2), np.uint8))
