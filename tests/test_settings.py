"""Meaningless settings are refused by name, and meaningful ones are taken in any numeric type."""

import subprocess
import sys

import numpy as np
import pytest

from fastffnn import LBFGS, SGD, Adam
from problems import assert_same_parameters, classification, classifier, refused, trained

X, y = classification()


def cases(values, types):
    """From the wrong values and the wrong types of each argument."""
    groups = (values, ValueError), (types, TypeError)
    return [(name, value, error) for group, error in groups for name, wrong in group.items() for value in wrong]


@pytest.mark.parametrize(
    ("name", "value", "error"),
    cases(
        {
            "sizes": [[], [3], [3, 0], [3, -1, 2]],
            "activation": ["Relu", "softmax", ["relu", "relu"], []],
            "output": ["linear", "softmax"],
            "loss": ["mse", "cross_entropy", "binary_cross_entropy"],
            "l2": [-1, np.nan, np.inf, 10**400],
            "dropout": [1, -0.1, [0.1, 0.1]],
            "dtype": ["float16", int, "nonsense", None, ">f4"],
            "seed": [-1],
        },
        {
            "sizes": [3, "32", [3, 2.0], [3, True], {3, 2}, None],
            "activation": [None, 3, lambda z: z if z > 0 else 0],
            "loss": [3, lambda p: p],
            "l2": ["0.1", None],
            "dropout": [True],
            "standardize": ["no"],
            "seed": [0.5, np.random.default_rng(0)],
        },
    ),
    ids=lambda value: repr(value)[:12] if isinstance(value, str | list | float) else type(value).__name__,
)
def test_constructor_refuses(ffnn, name, value, error):
    with pytest.raises(error, match=name):
        ffnn.Network(**{"sizes": [3, 2, 1], name: value})


@pytest.mark.parametrize(
    ("name", "value", "error"),
    cases(
        {
            "epochs": [0, -1],
            "batch_size": [0],
            "threads": [0, -1],
            "patience": [0, 3],
            "validation": [0, 1, 0.001, np.nan, (X,), (X, y[:5]), (X[:0], y[:0]), (X, y, 0 * y)],
            "sample_weight": [y[:5], -y, 0 * y, y * np.nan, y + np.inf, 2.0],
            "class_weight": ["auto", {7: 1}, {0: -1}, {0: np.nan}, {0: 0, 1: 0, 2: 0}],
        },
        {
            "epochs": [2.0, None, True],
            "batch_size": ["auto"],
            "optimizer": ["adam", Adam],
            "validation": [True, X],
            "sample_weight": [y.astype(str)],
            "class_weight": [[1, 2, 3]],
            "shuffle": ["no"],
            "callback": [[print]],
            "progress": ["yes"],
        },
    ),
)
def test_fit_refuses(ffnn, name, value, error):
    net = classifier(ffnn, standardize=True)
    with refused(net, error, name, X, y + 1):
        trained(net, 2 * X, y, **{"optimizer": SGD(), name: value})


@pytest.mark.parametrize("options", [{}, {"validation": 0.2, "patience": 9}], ids=len)
def test_a_schedule_that_goes_wrong_changes_nothing(ffnn, options):
    net = trained(classifier(ffnn), X, y)
    with refused(net, ValueError, r"learning_rate\(4\)", X, y):
        trained(net, X, y, epochs=5, optimizer=SGD(lambda epoch: 0.35 - epoch / 10), **options)


def test_lbfgs_refuses_dropout(ffnn):
    with pytest.raises(ValueError, match="dropout"):
        trained(classifier(ffnn, dropout=0.1), X, y, optimizer=LBFGS())


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        *[(kind, "learning_rate", value) for kind in (SGD, Adam) for value in (0, -1, np.nan, np.inf)],
        *[(SGD, "momentum", 1), (SGD, "momentum", -0.1), (SGD, "nesterov", True)],
        *[(Adam, "beta1", 1), (Adam, "beta2", 1), (Adam, "epsilon", 0), (Adam, "weight_decay", -1)],
    ],
)
def test_optimizers_refuse(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value})


def test_bad_weights_are_refused_whole(ffnn):
    net = classifier(ffnn, dtype="float32")
    zeros = [0 * W for W in net.weights]
    for name, value in [
        ("weights", zeros[:1]),
        ("weights", [zeros[0], zeros[1].T]),
        ("weights", [zeros[0], np.full((3, 5), 1e39)]),
        ("biases", [1, 1]),
        ("parameters", np.zeros(5)),
        ("parameters", net.parameters * np.nan),
    ]:
        with refused(net, ValueError, name, X, y):
            setattr(net, name, value)
    for change in net.weights.pop, lambda: setattr(net, "weights", 0):
        with refused(net, TypeError, "weights", X, y):
            change()


def test_numpy_scalars_and_huge_limits_are_settings_too(ffnn):
    given = classifier(
        ffnn,
        np.array([4, 5, 3], np.uint8),
        l2=np.float32(0.5),
        dropout=np.array(0.25),
        seed=np.int8(3),
        dtype=np.float64,
    )
    plain = classifier(ffnn, l2=0.5, dropout=0.25, seed=3)
    trained(given, X, y, epochs=np.uint8(2), batch_size=10**30, threads=10**30, optimizer=SGD(np.float16(0.5)))
    assert_same_parameters(given, trained(plain, X, y, batch_size=None, optimizer=SGD(0.5)))


def test_repr_shows_the_architecture_and_the_parameter_count(ffnn):
    assert repr(ffnn.Network([784, 128, 10], output="softmax", dropout=0.1)) == (
        "<Network([784, 128, 10], activation='relu', output='softmax', loss='cross_entropy', dropout=0.1, "
        "dtype='float32') with 101,770 parameters>"
    )


def test_the_reference_never_imports_numba_and_leaves_the_process_alone():
    program = """
import multiprocessing, pickle, sys, threading
from fastffnn.reference import SGD, Adam, LBFGS, Network, check_gradient, load
net = Network([1, 3, 1], activation=lambda z: z * z, dropout=0.1, standardize=True)
net.fit([1, 2], [3, 4], epochs=2, progress=True)
check_gradient(pickle.loads(pickle.dumps(net)), [1], [3])
assert not {"numba", "llvmlite"} & set(sys.modules)
assert multiprocessing.get_start_method(allow_none=True) is None and threading.active_count() == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("name", ["activation", "output", "loss", "dropout", "standardize", "l2", "dtype", "weigths"])
def test_an_assignment_is_never_ignored(ffnn, name):
    with pytest.raises(AttributeError, match=name):
        setattr(ffnn.Network([2, 3, 1]), name, 0.5)


def test_settings_read_as_they_were_given(ffnn):
    net = ffnn.Network([2, 3, 3, 2], activation="tanh", output="softmax", dropout=[0.1, 0.2], standardize=True)
    assert (net.activation, net.output, net.loss) == ("tanh", "softmax", "cross_entropy")
    assert (net.dropout, net.standardize) == ([0.1, 0.2], True)


@pytest.mark.parametrize(("sizes", "activation"), [([2, 1], "relu"), ([2, 3, 3, 1], ["elu", lambda z: z * np.sin(z)])])
def test_settings_build_the_same_network(ffnn, sizes, activation):
    net = ffnn.Network(sizes, activation=activation, output=np.tanh, loss=lambda p, y: (p - y) ** 4, seed=0)
    names = "activation", "output", "loss", "l2", "dropout", "standardize", "dtype"
    twin = ffnn.Network(net.sizes, **{name: getattr(net, name) for name in names}, seed=0)
    assert twin.evaluate([[1, 2]], [3]) == net.evaluate([[1, 2]], [3])
    assert net.loss(3.0, 1.0) == 16
