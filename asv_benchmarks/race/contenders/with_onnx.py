"""ONNX Runtime, on a graph of Gemm nodes that is built here, so that our exporter cannot slow it."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from ...benchmarks.workloads import Workload
from . import Trial, in_chunks, repeating, sample

OPSET, IR_VERSION = 20, 9  # the first with Gelu


def _model(workload: Workload) -> bytes:
    nodes: list[Any] = []
    constants: list[Any] = []

    def node(operator: str, *inputs: str) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"value{len(nodes)}"]))
        return nodes[-1].output[0]

    def constant(array: np.ndarray) -> str:
        constants.append(numpy_helper.from_array(array, f"constant{len(constants)}"))
        return constants[-1].name

    layers, a = workload.initial_layers(), "X"
    for (W, b), activation in zip(layers, [workload.activation] * (len(layers) - 1) + [workload.output], strict=True):
        a = node("Gemm", a, constant(W), constant(b))
        if activation == "silu":
            a = node("Mul", a, node("Sigmoid", a))
        elif activation != "identity":
            a = node(activation.title().replace("_", ""), a)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(workload.dtype))
    X = helper.make_tensor_value_info("X", element, ["rows", workload.sizes[0]])
    result = helper.make_tensor_value_info(a, element, ["rows", workload.sizes[-1]])
    graph = helper.make_graph(nodes, workload.name, [X], [result], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    return model.SerializeToString()


def _with_bound_buffers(session: Any, X: np.ndarray, result: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """I/O binding, which saves about a fifth of a small network's call, even with the copies in and out."""
    binding, inputs, outputs = session.io_binding(), np.zeros_like(X), np.zeros_like(result)
    binding.bind_cpu_input("X", inputs)
    binding.bind_ortvalue_output(session.get_outputs()[0].name, onnxruntime.OrtValue.ortvalue_from_numpy(outputs))

    def predict(X: np.ndarray) -> np.ndarray:
        inputs[...] = X
        session.run_with_iobinding(binding)
        return outputs.copy()

    return predict


def _predict(workload: Workload, rows: int) -> Trial | None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])  # by itself it counts the machine's cores
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    try:
        session = onnxruntime.InferenceSession(_model(workload), options, providers=["CPUExecutionProvider"])
    except NoKernel:  # several activations have none for float64
        return None
    X, outputs = workload.inputs(rows), [session.get_outputs()[0].name]

    def predict(X: np.ndarray) -> np.ndarray:
        return session.run(outputs, {"X": X})[0]

    tuned = partial(in_chunks, predict) if rows > 1 else _with_bound_buffers(session, X, predict(X))
    return Trial([repeating(session.run, outputs, {"X": X}), repeating(tuned, X)], sample([tuned(X)]))


def row(workload: Workload) -> Trial | None:
    return _predict(workload, 1)


def bulk(workload: Workload) -> Trial | None:
    return _predict(workload, workload.bulk_rows)
