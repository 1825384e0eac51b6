"""Targets and labels in all their forms."""

from enum import Enum

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from problems import assert_close, assert_same_parameters, classification, classifier, refused, regressor, trained

X, y = classification()
PETS = ["cat", "dog", "eel"]
names = np.array(PETS)[y]
Pet = Enum("Pet", {name.upper(): name for name in PETS}, type=str)
LABELS = {
    **{code: (y.astype(code), [0, 1, 2]) for code in [*np.typecodes["AllInteger"], ">i4", "f2", "f8", "g", "O"]},
    "list": (y.tolist(), [0, 1, 2]),
    "column": (y[:, None], [0, 1, 2]),
    "strided": (y.repeat(2)[::2], [0, 1, 2]),
    "nullable": (pd.Series(y, dtype="Int8"), [0, 1, 2]),
    "one-hot": (np.eye(3, dtype=bool)[y], [0, 1, 2]),
    "sparse one-hot": (sparse.csr_array(np.eye(3)[y]), [0, 1, 2]),
    "dummies": (pd.get_dummies(names), [0, 1, 2]),
    "from one": (y + 1, [1, 2, 3]),
    "negative": (y - 1, [-1, 0, 1]),
    "halves": (y / 2, [0, 0.5, 1]),
    "large": (y + 2**62, [2**62, 2**62 + 1, 2**62 + 2]),
    "text": (names, PETS),
    "bytes": (names.astype("S"), [name.encode() for name in PETS]),
    "variable-width text": (names.astype("T"), PETS),
    "list of text": (names.tolist(), PETS),
    "enum": ([Pet(name) for name in names], PETS),
    "series": (pd.Series(names, index=y[::-1]), PETS),
    "categorical": (pd.Categorical(names, PETS[::-1]), PETS),
    "frame": (pd.DataFrame({"pet": names}), PETS),
}


@pytest.mark.parametrize(("labels", "classes"), LABELS.values(), ids=LABELS)
def test_forms_of_labels(ffnn, labels, classes):
    net, plain = trained(classifier(ffnn), X, labels, validation=0.2), trained(classifier(ffnn), X, y, validation=0.2)
    assert_close(net.parameters, plain.parameters)
    assert net.classes.tolist() == classes
    assert net.predict_classes(X).tolist() == [classes[i] for i in plain.predict(X).argmax(axis=1)]
    assert_close(net.evaluate(X, labels), plain.evaluate(X, y))


@pytest.mark.parametrize("code", [*np.typecodes["AllInteger"], *np.typecodes["Float"], ">i8"])
def test_labels_and_weights_of_every_type(ffnn, code):
    nets = [
        trained(classifier(ffnn), X, y.astype(kind), sample_weight=(y + 1).astype(kind), class_weight={0: 3})
        for kind in (code, int)
    ]
    assert_same_parameters(*nets)


def test_the_weight_of_an_absent_class_does_not_matter(ffnn):
    net = trained(classifier(ffnn), X, y % 2, class_weight={0: 1e-300, 1: 1e-300, 2: 1e10})
    assert_close(net.parameters, trained(classifier(ffnn), X, y % 2).parameters)


@pytest.mark.parametrize("kind", ["str", "category", "string[pyarrow]"])
@pytest.mark.parametrize("outputs", [1, 2])
def test_long_series_of_labels_are_read_in_chunks(ffnn, monkeypatch, kind, outputs):
    for module in "rows", "targets":
        monkeypatch.setattr(f"fastffnn.{module}.CHUNK_VALUES", 40)
    indices = (np.arange(len(X)) % 11 < 7).astype(int)
    labels = pd.Series(np.array(PETS)[indices], dtype=kind)
    net, plain = (trained(classifier(ffnn, [4, outputs]), X, given) for given in (labels, indices))
    assert_same_parameters(net, plain)
    assert net.classes.tolist() == PETS[:2]
    assert net.evaluate(X, labels.to_frame()) == plain.evaluate(X, indices)
    with refused(net, ValueError, "^y .*missing", X, labels):
        trained(net, X, labels.where(labels.index != 30))


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("classes", [[0, 1], [-1, 1], [1, 2], [False, True], ["no", "yes"]], ids=str)
def test_two_classes(ffnn, outputs, classes):
    labels = np.array(classes)[y % 2]
    net = trained(classifier(ffnn, [4, outputs]), X, labels)
    assert_same_parameters(net, trained(classifier(ffnn, [4, outputs]), X, y % 2))
    second = net.predict(X).reshape(len(X), -1)[:, -1] > 0.5
    np.testing.assert_array_equal(net.predict_classes(X), np.where(second, *classes[::-1]), strict=True)


def test_one_unit_takes_fractions_as_targets(ffnn):
    net, targets = classifier(ffnn, [4, 1]), np.where(y, 0.2, 0.7)
    assert_close(net.residuals(X, targets)[0], net.predict(X) - targets[:, None])


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(
    st.sets(st.integers(-4, 4), min_size=3, max_size=3) | st.sets(st.text("abé ", max_size=3), min_size=3, max_size=3)
)
def test_recorded_labels_are_looked_up_and_never_guessed_again(ffnn, labels):
    classes = np.array(sorted(labels))
    net, plain = trained(classifier(ffnn), X, classes[y]), trained(classifier(ffnn), X, y)
    for present in y == 0, y > 0:
        assert_same_parameters(trained(net, X[present], classes[y[present]]), trained(plain, X[present], y[present]))


def test_indices_need_not_all_occur(ffnn):
    assert trained(classifier(ffnn), X, np.ones(len(X))).classes.tolist() == [0, 1, 2]


def test_only_fit_records_classes_and_users_cannot_change_them(ffnn):
    net = classifier(ffnn)
    net.evaluate(X, names)
    assert net.classes is None
    trained(net, X, names).classes[0] = "ant"
    assert net.classes.tolist() == PETS


def test_one_sample(ffnn):
    net = trained(classifier(ffnn), X, names)
    expected = net.evaluate(X[1:2], ["dog"])
    for sample in (X[1], "dog"), (X[1], ["dog"]), (X[1], [0, 1, 0]), (X[1:2], "dog"), (X[1:2], [[0, 1, 0]]):
        assert net.evaluate(*sample) == expected
    assert net.predict_classes(X[1]) == net.predict_classes(X)[1]


@pytest.mark.parametrize(("form", "tail"), [(list, ()), (pd.Series, ()), (pd.DataFrame, (1,))])
def test_predictions_have_the_shape_of_the_first_targets(ffnn, form, tail):
    net = trained(regressor(ffnn, [4, 1]), X, form(X[:, 0]))
    trained(net, X, X[:, :1])
    assert [np.shape(net.predict(rows)) for rows in (X, X[:1], X[0], list(X[0]))] == [
        (42, *tail),
        (1, *tail),
        tail,
        tail,
    ]


def with_last(values, value):
    return [*values.tolist()[:-1], value]


@pytest.mark.parametrize(
    ("outputs", "bad", "error", "cause"),
    [
        (3, y[:-1], ValueError, r"42 rows.*\(41,\)"),
        (3, y[None], ValueError, r"\(1, 42\)"),
        (3, [0, 1, 0], ValueError, r"\(3,\)"),
        (3, 1, ValueError, r"shape \(\)"),
        (3, np.eye(2)[y % 2], ValueError, r"\(42, 3\).*\(42, 2\)"),
        (3, with_last(y, 3), ValueError, "3 distinct labels, got 4"),
        (3, with_last(y, -1), ValueError, "got 4"),
        (3, with_last(y, 0.5), ValueError, "got 4"),
        (3, with_last(y, 10**30), ValueError, "64 bits"),
        (3, with_last(y % 2, np.nan), ValueError, "NaN"),
        (3, with_last(names, np.nan), ValueError, "missing"),
        (3, with_last(names, None), ValueError, "missing"),
        (3, pd.Series(with_last(names, None), dtype="string"), ValueError, "missing"),
        (3, with_last(names, 1), TypeError, "all numbers or all text"),
        (3, pd.Series(np.eye(3)[y].tolist()), TypeError, "one label per row"),
        (3, y + 1j, TypeError, "complex"),
        (3, iter(y), TypeError, "iterator"),
        (3, 2 * np.eye(3)[y], ValueError, "from 0 to 1"),
        (3, with_last(np.eye(3)[y], [0, 0, np.nan]), ValueError, "NaN"),
        (1, y, ValueError, "2 distinct labels, got 3"),
        (1, with_last(y / 2, np.nan), ValueError, "NaN"),
    ],
)
def test_bad_labels_are_refused(ffnn, outputs, bad, error, cause):
    net = classifier(ffnn, [4, outputs], standardize=True)
    with refused(net, error, f"^y .*{cause}", X, y % 2):
        trained(net, 3 * X, bad)


def test_unknown_labels_are_refused(ffnn):
    net = classifier(ffnn)
    with refused(net, ValueError, r"^validation y .*unknown \['fox'\]", X, y + 1):
        trained(net, X, names, validation=(X[:1], ["fox"]))
    with refused(net, ValueError, r"^y .*\[1, 2, 3\].*unknown \[0\]", X, y + 1):
        trained(net, X, y)


@pytest.mark.parametrize(("outputs", "labels"), [(3, y), (3, names), (1, names)])
def test_labels_need_a_probability_output(ffnn, outputs, labels):
    net = regressor(ffnn, [4, outputs])
    with pytest.raises(ValueError, match=r"^y .*softmax.*sigmoid"):
        trained(net, X, labels)
    with pytest.raises(ValueError, match=r"softmax.*sigmoid"):
        net.predict_classes(X)


def test_multi_label_accuracy_needs_every_label_right(ffnn):
    net, targets = classifier(ffnn, output="sigmoid"), X[:, :3] > 0.5
    history = net.fit(X, targets, epochs=9, validation=(X, targets), optimizer=ffnn.Adam(0.05))
    assert 0 < history.validation_accuracy[-1] == ((net.predict(X) > 0.5) == targets).all(axis=1).mean() < 1
    with pytest.raises(ValueError, match="class_weight"):
        trained(net, X, targets, class_weight="balanced")
