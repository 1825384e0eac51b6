import ctypes
import functools
import itertools
import math
import re

import numpy as np
import pytest
from llvmlite import binding, ir

from fastffnn_kernels import expression, native, target, vector_math, vectors

DTYPES = [np.float32, np.float64]
ULP_LIMIT = 4
COUNT = 2**16
EXACT = {
    **{op: getattr(np, op) for op in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "power", "logaddexp")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=[float]),
}
FLOAT_OPS = [op for op, masks in expression.OPERAND_IS_MASK.items() if not any(masks) and op not in expression.MASK_OPS]


def emit(module, name, root, itemsize):
    """Define `name(a, b, out, count)`."""
    pointer, lanes = vectors.float_type(itemsize).as_pointer(), target.lanes(itemsize)
    with (
        vectors.function(module, name, pointer, pointer, pointer, vectors.INT64) as (a, b, out, count),
        vectors.loop(0, count, lanes) as i,
    ):
        inputs, values = {"a": (a + i).load(lanes), "b": (b + i).load(lanes)}, {}
        for node in expression.walk(root):
            if node.operands:
                values[node] = vector_math.apply(node.op, *(values[operand] for operand in node.operands))
            else:
                values[node] = inputs[node.value] if node.op == "variable" else inputs["a"].like(node.value)
        (out + i).store(values[root])


@functools.cache
def compiled(root, itemsize):
    name = f"vector_math_test_{id(root)}_{itemsize}"
    address = native.compile_module(name, lambda module: emit(module, name, root, itemsize))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)(address)


def run(root, a, b=None):
    padded = [np.resize(x, len(a) + 16) for x in (a, a if b is None else b, a)]
    compiled(root, a.itemsize)(*(x.ctypes.data for x in padded), len(a))
    return padded[2][: len(a)]


def primitive(op):
    return expression.build(op, *map(expression.variable, "ab"[: len(expression.OPERAND_IS_MASK[op])]))


def samples(op, dtype, count=COUNT):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    log_max = math.log(info.max)

    def spread(low, high):
        return np.exp(random.uniform(math.log(low), math.log(high), count)) * random.choice([-1, 1], count)

    largest = (1e5 if dtype is np.float32 else 1e9) if op in ("sin", "cos") else info.max / 2
    parts = [random.uniform(-limit, limit, count) for limit in (1, 6, 20, 1.05 * log_max)]
    parts += [spread(8 * info.tiny, largest), 1 + spread(info.eps, 1)]
    if op in ("sin", "cos"):
        parts.append(np.rint(spread(1, largest / 2)) * (np.pi / 2))  # where the reduction cancels most
    x = np.concatenate(parts).astype(dtype)
    if op == "power":  # exponents that take the result over its whole range
        x = x[abs(x) != 1]
        exponents = random.uniform(-log_max, log_max, len(x)) * random.choice([1, 0.01], len(x)) / np.log(abs(x))
        return x, np.where(x < 0, np.rint(exponents), exponents).astype(dtype)
    if op == "logaddexp":  # below 0, the sum can cancel and no relative bound holds
        return x, random.choice([0, 0, 0.3, 7], len(x)).astype(dtype)
    return (x,)


def ulp_error(op, *operands):
    info = np.finfo(operands[0].dtype)
    with np.errstate(all="ignore"):
        exact = EXACT[op](*(x.astype(np.longdouble) for x in operands))
        rounded, result = exact.astype(info.dtype), run(primitive(op), *operands)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(result[~finite], rounded[~finite])
        underflows = abs(exact) < 1.5 * info.tiny
        assert (abs(result[underflows]) <= 1.5 * info.tiny).all()
        return (abs(result - exact) / np.spacing(abs(rounded)))[finite & ~underflows].max()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", EXACT)
def test_accuracy(op, dtype):
    assert ulp_error(op, *samples(op, dtype)) <= ULP_LIMIT


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", FLOAT_OPS)
def test_special_values(op, dtype):
    values = [0.0, 0.5, 1, 2, 3, 1000, 1001, np.inf, np.nan] + ([] if op in ("sin", "cos") else [np.finfo(dtype).max])
    a, b = np.array(list(itertools.product(values + [-x for x in values], repeat=2)), dtype).T
    expected, info = expression.evaluate(primitive(op), a=a, b=b), np.finfo(dtype)
    tolerance = info.eps if op == "logaddexp" else 1.5 * info.tiny
    np.testing.assert_allclose(run(primitive(op), a, b), expected, rtol=ULP_LIMIT * info.eps, atol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("op", "expected"),
    [("tanh", [-1, 0, 1]), ("erf", [-1, 0, 1]), ("sigmoid", [0, 0.5, 1]), ("exp", [0, 1, np.inf])],
)
def test_limits_are_exact(op, expected, dtype):
    assert run(primitive(op), np.array([-1000, 0, 1000], dtype)).tolist() == expected


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["sin", "cos", "tanh", "erf", "sigmoid"])
def test_bounded_functions_stay_bounded(op, dtype):
    assert (abs(run(primitive(op), *samples("exp", dtype))) <= 1).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_masks(dtype):
    x, y = expression.variable("a"), expression.variable("b")
    root = np.where((x < y) | (x == 2), 1, 0) + np.where((x >= 0) & ~(y <= 0), 2, 0) + 4 * (x != y)
    a, b = np.array(list(itertools.product([-1, 0, 2, np.inf, np.nan], repeat=2)), dtype).T
    np.testing.assert_array_equal(run(root, a, b), expression.evaluate(root, a=a, b=b))


@pytest.mark.parametrize("itemsize", [4, 8])
def test_nothing_calls_a_library_or_works_lane_by_lane(itemsize):
    module = ir.Module()
    for op in FLOAT_OPS:
        emit(module, f"vector_{op}", primitive(op), itemsize)
    machine = binding.Target.from_triple(native.TRIPLE).create_target_machine(native.PROCESSOR, native.FEATURES)
    assembly = machine.emit_assembly(binding.parse_assembly(str(module)))
    assert not re.findall(r"^\s+(?:callq?|bl|v?(?:add|mul|div|cvt\w+)s[sd])\s.*", assembly, re.MULTILINE)
