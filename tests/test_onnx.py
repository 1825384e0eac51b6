"""Exported graphs, run by ONNX Runtime, against `predict`."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.special

from fastffnn import reference
from fastffnn_kernels.expression import OPERAND_IS_MASK, walk
from fastffnn_kernels.rules import ACTIVATIONS
from fastffnn_kernels.tracing import trace

TOLERANCE = {"float32": 1e-5, "float64": 1e-13}
FUNCTIONS = {
    "mish": lambda z: z * np.tanh(np.log1p(np.exp(z))),
    "waves": lambda z: z + np.sin(z) ** 2 - np.cos(3 * z),
    "powers": lambda z: np.sqrt(abs(z)) + (1 + z * z) ** 0.3 / (2 + z * z) - 2**-z,
    "masks": lambda z: np.where((z > -1) & (z <= 0.5) | ~(z < 2) | (z == 0), np.clip(z, -0.5, 2.5), np.sign(z)),
    "nan_in_the_other_branch": lambda z: np.where(z > 0, np.log(z) + np.log1p(z), np.expm1(z)),
    "special": lambda z: scipy.special.erf(z) * scipy.special.expit(z),
    "nearly_identity": lambda z: np.tanh(z * (1 + 1e-9)),
    "constant": np.ones_like,
}


def exported(net, X):
    model = net.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    (outputs,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"X": X})
    return outputs


def assert_agrees(net, X):
    tolerance = TOLERANCE[net.dtype.name]
    np.testing.assert_allclose(exported(net, X), net.predict(X), rtol=tolerance, atol=tolerance, strict=True)


def inputs(width, dtype, rows=33):
    return np.random.default_rng(0).normal(size=(rows, width)).astype(dtype)


@pytest.mark.parametrize("function", [*ACTIVATIONS, *FUNCTIONS])
def test_every_function_as_activation_and_output(function, dtype):
    function = FUNCTIONS.get(function, function)
    net = reference.Network([4, 9, 3], activation=function, output=function, dtype=dtype, seed=0)
    net.parameters = inputs(net.parameters.size, dtype, 1)[0] / 3
    assert_agrees(net, inputs(4, dtype))


def test_those_functions_use_every_primitive():
    assert {node.op for f in FUNCTIONS.values() for node in walk(trace(f, "z"))} >= set(OPERAND_IS_MASK)


@pytest.mark.parametrize("rows", [0, 1, 100])
def test_any_batch_size(ffnn, dtype, rows):
    net = ffnn.Network([5, 17, 7, 3], activation=["relu", "tanh"], output="softmax", dropout=0.5, dtype=dtype, seed=0)
    assert_agrees(net, inputs(5, dtype, rows))


def test_an_ordinary_network_is_ordinary_operators():
    model = reference.Network([2, 3, 3, 3, 2], activation=["relu", "tanh", "sigmoid"], output="softmax").to_onnx()
    operators = [node.op_type for node in model.graph.node]
    assert operators == ["Gemm", "Relu", "Gemm", "Tanh", "Gemm", "Sigmoid", "Gemm", "Softmax"]
    assert [value.name for value in model.graph.input] == ["X"]
    assert (model.opset_import[0].version, model.ir_version) == (13, 7)


def elementwise(function, x):
    net = reference.Network([1, 1], output=function, dtype=x.dtype)
    net.parameters = [1, 0]
    return exported(net, x[:, None])[:, 0]


@pytest.mark.parametrize(
    "function",
    [np.expm1, np.log1p, np.tanh, scipy.special.erf, scipy.special.expit, lambda z: np.logaddexp(z, 0)],
    ids=["expm1", "log1p", "tanh", "erf", "sigmoid", "logaddexp"],
)
def test_relative_accuracy_from_tiny_to_huge_arguments(function, dtype):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 2001), np.linspace(0, 7, 2001)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = function(x.astype(float)).astype(dtype)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(elementwise(function, x), expected, rtol=16 * limits.eps, atol=2 * limits.tiny)


def test_float64_cosine_of_large_arguments():
    x = np.geomspace(1e-9, 1e15, 2001)
    np.testing.assert_allclose(elementwise(np.cos, x), np.cos(x), rtol=0, atol=1e-15)


@pytest.mark.parametrize(("centre", "spread"), [(1e7, 1.0), (1e-5, 1e-6), (1e-60, 1e-60), (0.0, 1 + 1e-8)])
@pytest.mark.parametrize("width", [1, 3])
def test_standardising_loses_no_precision(ffnn, dtype, centre, spread, width):
    noise = inputs(width, "float64")
    X = centre + spread * (noise - noise.mean(axis=0)) / noise.std(axis=0)
    net = ffnn.Network([width, 8, 1], activation="tanh", standardize=True, dtype=dtype, seed=0)
    net.fit(X, X[::-1, 0], epochs=1)
    tolerance = spread * TOLERANCE[dtype] + np.spacing(centre)
    np.testing.assert_allclose(exported(net, X), net.predict(X), rtol=0, atol=tolerance, strict=True)


def test_a_standardised_classifier_and_its_names(ffnn):
    X = pd.DataFrame(1e7 + inputs(2, "float64"), columns=["größe", 7])
    net = ffnn.Network([2, 4, 3], output="softmax", standardize=True, seed=0)
    net.fit(X, ["c", "a", "b"] * 11, epochs=1)
    assert_agrees(net, X.to_numpy())
    metadata = {entry.key: json.loads(entry.value) for entry in net.to_onnx().metadata_props}
    assert metadata == {"classes": ["a", "b", "c"], "columns": ["größe", 7]}


@pytest.mark.parametrize("shape", [(33,), (33, 1)])
def test_one_output_has_the_shape_of_its_targets(shape):
    net, X = reference.Network([2, 1], seed=0), inputs(2, "float32")
    net.fit(X, X[:, 0].reshape(shape), epochs=1)
    assert exported(net, X).shape == shape
    assert_agrees(net, X[:1])
