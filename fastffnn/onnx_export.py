"""A network as an ONNX graph that gives what `predict` gives."""

import json
import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
import onnx
from numpy.polynomial import Chebyshev, Polynomial
from onnx import helper, numpy_helper

from fastffnn_kernels import rules
from fastffnn_kernels.expression import Expression, walk

from .architecture import Rule
from .engine import Engine
from .form import Form

_OPSET, _IR_VERSION = 13, 7  # those of ONNX 1.8, which has every operator needed here
_OPERATORS = {
    **{op: op.capitalize() for op in ("abs", "sqrt", "exp", "log", "tanh", "sin", "cos", "erf", "less", "equal")},
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "negative": "Neg"},
    **{"maximum": "Max", "minimum": "Min", "less_equal": "LessOrEqual", "where": "Where"},
    **{"logical_and": "And", "logical_or": "Or", "logical_not": "Not"},
}
# Activations that are one operator. In float64, ONNX Runtime lacks some of them, and its Sigmoid has no lower tail.
_FLOAT64_LAYERS = {"relu": "Relu", "softmax": "Softmax"}
_FLOAT32_LAYERS = _FLOAT64_LAYERS | {
    "sigmoid": "Sigmoid",
    "leaky_relu": "LeakyRelu",
    "elu": "Elu",
    "softplus": "Softplus",
}
_ERF_SERIES_END, _ERF_SATURATION = 0.5, 6.0
_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(12)]
_ERF_TAIL_DEGREE = 18  # a higher one only fits the rounding errors


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def constant(self, value: Any, dtype: Any, name: str = "") -> "_Tensor":
        with np.errstate(over="ignore"):  # as in `predict`, a constant beyond float32 is infinite
            array = np.asarray(value, dtype)
        self.initializers.append(numpy_helper.from_array(array, name or f"constant_{len(self.initializers)}"))
        return _Tensor(self, self.initializers[-1].name, array.dtype)


def _operator(op: str, *, reflected: bool = False) -> Callable[..., "_Tensor"]:
    return lambda *operands: _apply(op, *(operands[::-1] if reflected else operands))


class _Tensor:
    """A value in the graph; arithmetic on it adds nodes. A mask keeps the `dtype` of the numbers that it compares."""

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __neg__, __abs__, __lt__ = _operator("Neg"), _operator("Abs"), _operator("Less")

    def __init__(self, graph: _Graph, name: str, dtype: np.dtype) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype

    def operand(self, value: Any) -> "_Tensor":
        """A constant to combine with this tensor."""
        constant = self.graph.constant(value, self.dtype)
        # ONNX Runtime drops `+ c` and `* c` if a lone `c` is 0 or 1 in float32. It cannot see into a broadcast one.
        if self.dtype == np.float64 and np.size(value) == 1:
            number = np.asarray(value).item()
            if 0 < abs(number) < 1e-37 or 0 < abs(number - 1) < 1e-7:
                return constant.broadcast_to(self)
        return constant

    def broadcast_to(self, other: "_Tensor") -> "_Tensor":
        return _apply("Expand", self, _apply("Shape", other))

    def cast(self, dtype: np.dtype) -> "_Tensor":
        if dtype == self.dtype:
            return self
        return _Tensor(self.graph, _apply("Cast", self, to=helper.np_dtype_to_tensor_dtype(dtype)).name, dtype)


def _apply(op: str, *operands: Any, **attributes: Any) -> _Tensor:
    """Add a node. Numbers and arrays among its operands take the type of the first tensor."""
    first = next(x for x in operands if isinstance(x, _Tensor))
    graph, inputs = first.graph, [(x if isinstance(x, _Tensor) else first.operand(x)).name for x in operands]
    name = f"{op}_{len(graph.nodes)}"
    graph.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
    return _Tensor(graph, name, first.dtype)


_where, _equal, _exp, _log = map(_operator, ("Where", "Equal", "Exp", "Log"))


def _expm1(x: _Tensor) -> _Tensor:
    """Kahan's form: the logarithm carries the same rounding error as `u - 1`, and the two cancel."""
    u = _exp(x)
    return _where(_equal(u, 1), x, _where(abs(x) < 1, (u - 1) * (x / _log(u)), u - 1))


def _log1p(x: _Tensor) -> _Tensor:
    u = 1 + x
    logarithm = _log(u)
    return _where(_equal(u, 1), x, _where(x < 1, logarithm * (x / (u - 1)), logarithm))


def _logaddexp(a: _Tensor, b: _Tensor) -> _Tensor:
    gap = _where(_equal(a, b), 0, abs(a - b))  # equal infinities have no difference
    return _apply("Max", a, b) + _log1p(_exp(-gap))


def _cos(x: _Tensor) -> _Tensor:
    """`sin(x + π/2)` would round its argument. Each of these identities is used where it magnifies no error."""
    half, sine, double = (_apply("Sin", angle) for angle in (x * 0.5, x, x + x))
    size = _apply("Sqrt", 1 - sine * sine)
    return _where(abs(sine) < 0.7, _where(abs(half) < 0.7, size, -size), double / (sine + sine))


def _polynomial(coefficients: Iterable[float], x: _Tensor) -> _Tensor:
    total: Any
    total, *lower = list(coefficients)[::-1]
    for coefficient in lower:
        total = x * total + coefficient
    return total


@cache
def _erf_tail() -> Polynomial:
    """`erfc(x) * exp(x²)` is close to a polynomial of `1 / (x + 3)`."""
    scaled = np.vectorize(lambda u: math.erfc(1 / u - 3) * math.exp((1 / u - 3) ** 2))
    domain = 1 / (_ERF_SATURATION + 3), 1 / (_ERF_SERIES_END + 3)
    return Chebyshev.interpolate(scaled, _ERF_TAIL_DEGREE, domain).convert(domain, Polynomial)


def _erf(x: _Tensor) -> _Tensor:
    size, square, tail = abs(x), x * x, _erf_tail()
    offset, scale = map(float, tail.mapparms())
    far = 1 - _exp(-square) * _polynomial(tail.coef, scale / (size + 3) + offset)
    return _where(size < _ERF_SERIES_END, x * _polynomial(_ERF_SERIES, square), _where(x < 0, -far, far))


# Primitives that ONNX lacks, or whose kernels in ONNX Runtime are missing in float64 or round small results to zero.
_FLOAT32_FORMULAS: dict[str, Callable[..., _Tensor]] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "logaddexp": _logaddexp,
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
}
_FLOAT64_FORMULAS = _FLOAT32_FORMULAS | {"cos": _cos, "erf": _erf}


def _activate(rule: Rule, z: _Tensor) -> _Tensor:
    is_float32 = z.dtype == np.float32
    layers, formulas = (_FLOAT32_LAYERS, _FLOAT32_FORMULAS) if is_float32 else (_FLOAT64_LAYERS, _FLOAT64_FORMULAS)
    if isinstance(rule, str) and rule in layers:
        return _apply(layers[rule], z)  # ONNX's defaults are ours
    root = rules.activation(rule)
    values: dict[Expression, _Tensor] = {}
    for node in walk(root):
        if node.operands:
            build = formulas.get(node.op) or _operator(_OPERATORS[node.op])
            values[node] = build(*(values[operand] for operand in node.operands))
        else:
            values[node] = z if node is rules.Z else z.operand(node.value)
    return values[root] if rules.Z in values else values[root].broadcast_to(z)


def _outputs(engine: Engine, X: _Tensor) -> _Tensor:
    architecture, form, graph = engine.architecture, engine.form, X.graph
    a = (X - form.input_scaling.mean) / form.input_scaling.scale if form.input_scaling else X
    a = a.cast(architecture.dtype)
    for layer, (W, b, rule) in enumerate(zip(engine.weights, engine.biases, architecture.activations, strict=True)):
        parameters = graph.constant(W, a.dtype, f"weights_{layer}"), graph.constant(b, a.dtype, f"biases_{layer}")
        a = _activate(rule, _apply("Gemm", a, *parameters, transB=1))
    a = a.cast(engine.output_dtype)
    if form.target_scaling:
        a = a * form.target_scaling.scale + form.target_scaling.mean
    return _apply("Squeeze", a, graph.constant([1], np.int64)) if form.flat_targets else a


def _metadata(form: Form) -> dict[str, str]:
    classes = None if form.classes is None else form.classes.tolist()
    lists = {"classes": classes, "columns": form.columns, "target_columns": form.target_columns}
    return {key: json.dumps(names, default=_plain_label) for key, names in lists.items() if names is not None}


def _plain_label(label: Any) -> str | float:
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else float(label)


def _described(name: str, dtype: np.dtype, *widths: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), ["batch", *widths])


def to_onnx(engine: Engine) -> onnx.ModelProto:
    architecture, form, graph = engine.architecture, engine.form, _Graph()
    # float32 could not hold inputs such as 1e7 ± 1 until they are scaled.
    X = _Tensor(graph, "X", np.dtype(np.float64) if architecture.standardize else architecture.dtype)
    dtype = _outputs(engine, X).dtype
    graph.nodes[-1].output[0] = "Y"
    inputs = [_described(X.name, X.dtype, architecture.sizes[0])]
    outputs = [_described("Y", dtype, *(() if form.flat_targets else architecture.sizes[-1:]))]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "network", inputs, outputs, graph.initializers),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fastffnn",
    )
    helper.set_model_props(model, _metadata(form))
    return model
