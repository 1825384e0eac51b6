import copy
import gc
import json
import math
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

from fastffnn_kernels import expression
from fastffnn_kernels.calculus import derivative
from fastffnn_kernels.expression import evaluate, from_json, kinks, substitute, to_json, variable, walk
from fastffnn_kernels.tracing import trace

Z, Y = variable("z"), variable("y")
POINTS = np.random.default_rng(0).uniform(-3, 3, 200)
STEP = 1e-6


def in_place(z):
    z *= 2
    z += 1
    return z


FUNCTIONS = [
    *(np.abs, np.fabs, np.sign, np.square, np.reciprocal, np.exp, np.exp2, np.expm1, np.tanh, np.sinh, np.cosh),
    *(np.sin, np.cos, special.erf, special.erfc, special.expit, in_place),
    lambda z: np.log(z * z) + np.log2(abs(z)) * np.log10(z + 4) - np.log1p(z + 3) / np.sqrt(z + 5),
    lambda z: z**2 + z**3 - z**-2 + z**0 + z**7 + (z + 4) ** -0.5,
    lambda z: (z / 3) ** 21 + abs(z) ** 1.7 + 2**z + (z + 4) ** z,
    lambda z: np.float32(2) * z - np.array(3) / (4 - z) - (-z) + (+z),
    lambda z: np.logaddexp(z, 2 * z) + np.logaddexp(0, z),
    lambda z: np.maximum(z, 0.1 * z) + np.minimum(1, z * z),
    lambda z: np.clip(z, -1, 2) + z.clip(min=0) + np.clip(z, None, 1) + np.clip(z, -np.inf, 0),
    lambda z: z * (z > 0) + (z <= 1).astype(z.dtype) + ((z > 0) + (z > 1)) * z,
    lambda z: np.where((z > -1) & ~(z >= 1) | (z == 2), z, np.where(z != 0, z * z, 1)),
    lambda z: np.where((z > 0) * (z < 1), np.ones_like(z), np.zeros_like(z)) + z * np.full_like(z, 3),
    lambda z: z / (3 + np.exp(z)) + np.log(np.exp(2 * z) + 5) + np.exp(z) / (np.exp(z) + np.exp(-z)),
    lambda z: (1 - np.exp(z)) / (1 + np.exp(z)) + np.log(np.cosh(z)),
]


def differences(function):
    """Of fourth order, since some points are near a pole."""
    near, far = (function(POINTS + step) - function(POINTS - step) for step in (STEP / 2, STEP))
    return (8 * near - far) / (6 * STEP)


def slope_of(function, z):
    return evaluate(derivative(trace(function, "z"), Z), z=z)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_values_and_slopes(function):
    root = trace(function, "z")
    np.testing.assert_allclose(evaluate(root, z=POINTS), function(POINTS.copy()), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(slope_of(function, POINTS), differences(function), rtol=1e-6, atol=1e-7)
    assert evaluate(root, z=POINTS.astype(np.float32)).dtype == np.float32
    assert from_json(json.loads(json.dumps(to_json(root), allow_nan=False)), ["z"]) is root


@pytest.mark.parametrize("seed", range(100))
def test_slopes_of_random_graphs(seed):
    random = np.random.default_rng(seed)
    nodes = [Z, Y, Z * 0.7 + 0.3, expression.constant(1.5)]
    for op in random.choice(list(expression.OPERAND_IS_MASK), 8):
        picks = random.integers(len(nodes), size=len(expression.OPERAND_IS_MASK[op]))
        nodes.append(expression.build(op, *(nodes[i] for i in picks)))
    y = random.uniform(0.1, 2, len(POINTS))
    for root in map(expression.as_number, nodes):
        below, value, above = (evaluate(root, z=POINTS + step, y=y) for step in (-STEP, 0, STEP))
        smooth = (abs(below) < 100) & (abs(value) < 100) & (abs(above) < 100)
        for mask in kinks(root):
            smooth &= evaluate(mask, z=POINTS - STEP, y=y) == evaluate(mask, z=POINTS + STEP, y=y)
        slope = evaluate(derivative(root, Z), z=POINTS, y=y)[smooth]
        with np.errstate(all="ignore"):
            expected = differences(lambda z, root=root: evaluate(root, z=z, y=y))[smooth]
        np.testing.assert_allclose(slope, expected, rtol=1e-4, atol=1e-6, err_msg=repr(root))


@pytest.mark.parametrize(
    ("function", "z", "slope"),
    [
        (lambda z: np.where(z > 0, np.sqrt(z), 0), -1, 0),
        (lambda z: np.where(z > 0, np.sqrt(z), 0), 0, 0),
        (lambda z: np.sqrt(np.maximum(z, 0)), -1, 0),
        (lambda z: np.sqrt(np.clip(z, 0, 1)), -1, 0),
        (lambda z: np.sqrt(z * (z > 0)), -1, 0),
        (lambda z: (np.maximum(z, 0) + np.maximum(z - 1, 0)) ** 0.3, -1, 0),
        (lambda z: np.where(z > 0, z, np.exp(z) - 1), 1000, 1),
        (lambda z: np.minimum(np.exp(z), 6), 1000, 0),
        (lambda z: z * np.tanh(np.exp(z)), 1000, 1),
        (lambda z: 1 / np.cosh(z), 1000, 0),
        (lambda z: np.maximum(z, 0), 0, 0),
        (lambda z: np.maximum(0, z), 0, 0),
        (abs, 0, 0),
    ],
)
def test_slopes_at_ties_and_beside_infinite_branches(function, z, slope):
    assert slope_of(function, np.float32(z)) == slope


@pytest.mark.parametrize(
    ("function", "values", "slopes"),
    [
        (lambda z: 1 / (1 + np.exp(-z)), [0, 0, 1, 1], [0, 0, 0, 0]),
        (lambda z: np.exp(z) / (np.exp(z) + 1), [0, 0, 1, 1], [0, 0, 0, 0]),
        (lambda z: (np.exp(z) - np.exp(-z)) / (np.exp(z) + np.exp(-z)), [-1, -1, 1, 1], [0, 0, 0, 0]),
        (lambda z: z / (1 + np.exp(-z)), [0, 0, 100, 1000], [0, 0, 1, 1]),
        (lambda z: np.log(1 + np.exp(z)), [0, 0, 100, 1000], [0, 0, 1, 1]),
        (lambda z: np.log1p(np.exp(z)), [0, 0, 100, 1000], [0, 0, 1, 1]),
        (lambda z: z * np.tanh(np.log1p(np.exp(z))), [0, 0, 100, 1000], [0, 0, 1, 1]),
        (lambda z: np.log(np.cosh(z)) + np.log(2), [1000, 100, 100, 1000], [-1, -1, 1, 1]),
    ],
)
def test_textbook_forms_do_not_overflow(function, values, slopes):
    z = np.float32([-1000, -100, 100, 1000])
    np.testing.assert_allclose(evaluate(trace(function, "z"), z=z), values, rtol=1e-6, atol=1e-30)
    np.testing.assert_allclose(slope_of(function, z), slopes, rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("root", [np.maximum(0, Z), np.minimum(Z, 0), Z * 0, np.sign(Z)])
def test_nan_comes_through(root):
    assert np.isnan(evaluate(root, z=np.nan))


def test_slopes_reuse_the_forward_nodes():
    t, s = np.tanh(Z), expression.sigmoid(Z)
    assert derivative(t, Z) is 1 - t * t
    assert derivative(1 / (1 + np.exp(-Z)), Z) is s * (1 - s)
    assert derivative(np.exp(Z) * 1 + 0, Z) is np.exp(Z)


def test_equal_graphs_are_one_immutable_weakly_held_object():
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: np.sin(Z + 0.123), range(50))
    assert all(other is first for other in [*others, copy.deepcopy(first), pickle.loads(pickle.dumps(first))])
    assert {first: 1, Z: 2}[Z] == 2
    assert [Y, first, Z].index(Z) == 2
    with pytest.raises(TypeError):
        first.op = "cos"
    reference = weakref.ref(np.cos(first))
    gc.collect()
    assert reference() is None


def test_deep_graphs_need_no_recursion():
    root = Z
    for _ in range(1500):
        root = np.sin(root)
    assert len(walk(root, root)) == 1501
    assert pickle.loads(pickle.dumps(root)) is root
    assert evaluate(derivative(root, Z), z=0.0) == 1


def test_substitution_broadcasting_and_rows():
    assert substitute(np.tanh(Z) * Z, {np.tanh(Z): Y}) is Y * Z
    z = POINTS.reshape(20, 10)
    assert evaluate(expression.constant(2), z=z).shape == z.shape
    shifted = np.exp(Z - expression.row_max(Z))
    np.testing.assert_allclose(evaluate(shifted / expression.row_sum(shifted), z=z), special.softmax(z, axis=1))


@pytest.mark.parametrize(
    "nodes",
    [
        *(None, "z", [], [[]], [None], [["variable", "y"]], [["variable", ["z"]]], [["constant", "one"]]),
        *([["constant", None]], [["constant", 0]], [["constant"]], [["variable", "z"]] * (expression.MAX_NODES + 1)),
        *([["variable", "z"], node] for node in (["tan", 0], ["row_sum", 0], ["exp"], ["exp", 0, 0], [["exp"], 0])),
        *([["variable", "z"], ["exp", index]] for index in (1, -1, 0.0, False, "0")),
        [["variable", "z"], ["less", 0, 0]],
        [["variable", "z"], ["where", 0, 0, 0]],
        [["variable", "z"], ["less", 0, 0], ["exp", 1]],
    ],
)
def test_bad_json_is_refused(nodes):
    with pytest.raises(ValueError):
        from_json(nodes, ["z"])


def assigns(z):
    z[z < 0] = 0
    return z


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda z: z if z > 0 else 0, "np.where"),
        (lambda z: 1 if z == 0 else z, "np.where"),
        (lambda z: max(z, 0), "np.maximum"),
        (lambda z: math.exp(z), "np.exp"),
        (lambda z: float(z), "np.exp"),
        (lambda z: z / np.sum(z), "reduction"),
        (lambda z: z - z.mean(), "reduction"),
        (lambda z: np.add.reduce(z), "reduction"),
        (lambda z: z[0], "indexes"),
        (assigns, "np.where"),
        (np.arctan, "arctan.*tanh"),
        (lambda z: z * np.array([1, 2]), "single numbers"),
        (lambda z: z * 1j, "real number"),
        (lambda z: z.astype(int), "integers"),
        (lambda z: z.reshape(-1), "reshape"),
        (lambda z: np.exp(z, out=z), "out="),
        (np.vectorize(math.tanh), "np.vectorize"),
        (lambda p, y: p - y, "argument"),
        (np.maximum, "argument"),
        (lambda z: None, "returned None"),
        (lambda z: z + np.random.default_rng().normal(), "random"),
        (expression.row_sum, "own arguments"),
    ],
)
def test_untraceable_functions_are_refused_with_advice(function, advice):
    with pytest.raises(TypeError, match=advice):
        trace(function, "z")


def test_tracing_imports_no_compiler():
    code = (
        "import sys, fastffnn_kernels.calculus, fastffnn_kernels.tracing;"
        "assert not {'numba', 'llvmlite', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
