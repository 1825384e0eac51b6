"""Element-wise NumPy code as a graph, which can be evaluated, differentiated, compiled and saved."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

# The primitives and their meaning. All else is lowered to these, and every node is either a float or a mask.
_UNARY = ("negative", "abs", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos")
_BINARY = ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "logaddexp")
COMPARISONS = ("less", "less_equal", "equal")
_LOGIC = ("logical_and", "logical_or", "logical_not")
MASK_OPS = frozenset(COMPARISONS + _LOGIC)
ROW_OPS = frozenset({"row_sum", "row_max"})
_MEANINGS: dict[str, Callable[..., Any]] = {
    **{op: getattr(np, op) for op in (*_UNARY, *_BINARY, *COMPARISONS, *_LOGIC, "where")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x),
    "row_sum": lambda x: np.sum(x, axis=-1, keepdims=True),
    "row_max": lambda x: np.max(x, axis=-1, keepdims=True),
}
# For each element-wise primitive, whether each of its operands is a mask.
OPERAND_IS_MASK: dict[str, tuple[bool, ...]] = {
    **dict.fromkeys((*_UNARY, "sigmoid", "erf"), (False,)),
    **dict.fromkeys(_BINARY + COMPARISONS, (False, False)),
    "logical_and": (True, True),
    "logical_or": (True, True),
    "logical_not": (True,),
    "where": (True, False, False),
}
MAX_NODES = 2000  # bounds the compile time that a file can ask for
_LARGEST_MULTIPLIED_POWER = 16

is_tracing = ContextVar("is_tracing", default=False)
_interned: WeakValueDictionary[tuple[object, ...], Expression] = WeakValueDictionary()
_interning = threading.Lock()


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Expression]:
    return lambda *operands: _lower(name, *(operands[::-1] if reflected else operands))


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise TypeError(message)

    return refuse


class Expression:
    """An immutable node. Nodes of equal structure are the same object, so compare them with `is`."""

    __slots__ = ("__weakref__", "op", "operands", "value")
    op: str
    operands: tuple[Expression, ...]
    value: Any  # a constant's float, or a variable's name
    dtype = np.dtype(float)  # for `mask.astype(z.dtype)`

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __pos__, __abs__ = _operator("negative"), _operator("positive"), _operator("abs")
    __invert__ = _operator("logical_not")
    __hash__ = object.__hash__

    __setattr__ = __delattr__ = _refusal("an expression cannot be changed")
    __float__ = __int__ = _refusal("it needs a Python number, as float() and math.exp do; write np.exp, np.tanh, ...")
    __getitem__ = __setitem__ = __len__ = _refusal("it indexes its argument or loops over it; write np.where(...)")
    __array__ = _refusal("it converts its argument, as np.asarray and np.vectorize do; use the argument directly")
    sum = mean = max = min = std = var = any = all = _refusal(
        "it uses a reduction, such as sum or mean; return one value for each element (a loss is summed for you)"
    )

    def __eq__(self, other: object) -> Any:
        return (
            _lower("equal", self, other) if isinstance(other, Expression | int | float | np.number) else NotImplemented
        )

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    def __bool__(self) -> bool:
        # Lists and tuples compare their items with `==`. That is no branch on data, except in a user's function.
        comparison = self.operands[0] if self.op == "logical_not" else self
        if comparison.op == "equal" and not is_tracing.get():
            return (comparison.operands[0] is comparison.operands[1]) == (comparison is self)
        raise TypeError(
            "it branches on its argument, as `if`, `and`, `or`, max() and min() do; "
            "write np.where(z > 0, a, b), &, |, np.maximum or np.minimum"
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: object) -> Expression:
        if method != "__call__":
            self.sum()
        if options:
            raise TypeError(f"it passes {', '.join(options)}= to np.{ufunc.__name__}; use the plain call's result")
        return _lower(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, types: object, operands: Any, options: Any) -> Expression:
        return _lower(function.__name__, *operands, **options)

    def clip(self, min: object = None, max: object = None) -> Expression:
        return _clip(self, min, max)

    def astype(self, dtype: Any, copy: bool = True) -> Expression:
        kind = np.dtype(dtype).kind
        if kind not in "bf" and self.op not in MASK_OPS:
            raise TypeError("it rounds to integers, which leaves no slope; keep the values as floats")
        return _as_mask(self) if kind == "b" else as_number(self)

    def copy(self) -> Expression:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _assemble, (to_json(self),)

    def __repr__(self) -> str:
        return f"Expression({to_json(self)})"


def _intern(op: str, operands: tuple[Expression, ...] = (), value: float | str | None = None) -> Expression:
    key = (op, repr(value), *map(id, operands))  # a node keeps its operands alive, and so their ids
    with _interning:
        node = _interned.get(key)
        if node is None:
            node = _interned[key] = Expression()
            for name, field in ("op", op), ("operands", operands), ("value", value):
                object.__setattr__(node, name, field)
        return node


def variable(name: str) -> Expression:
    return _intern("variable", value=name)


def constant(value: float) -> Expression:
    return _intern("constant", value=float(value))


ZERO, ONE = constant(0), constant(1)


def as_number(x: Any) -> Expression:
    """A float node, from a node of either kind or from a single number."""
    if isinstance(x, Expression):
        return build("where", x, ONE, ZERO) if x.op in MASK_OPS else x
    array = np.asarray(x)
    if array.size != 1:
        raise TypeError("it uses an array of constants; every unit gets the same function, so use single numbers")
    if array.dtype.kind not in "biuf" and not isinstance(x, int):
        raise TypeError(f"it uses {x!r} where a real number is needed")
    return constant(array.item())


def _as_mask(x: object) -> Expression:
    return x if isinstance(x, Expression) and x.op in MASK_OPS else ~build("equal", x, ZERO)


def build(op: str, *arguments: object) -> Expression:
    """Apply a primitive, with constants folded and the result simplified."""
    kinds = zip(arguments, OPERAND_IS_MASK.get(op, (False,)), strict=True)
    operands = tuple(_as_mask(x) if is_mask else as_number(x) for x, is_mask in kinds)
    if op in ("add", "multiply", "maximum", "minimum") and operands[0].op == "constant":
        operands = operands[::-1]
    node = _intern(op, operands)
    if op not in MASK_OPS | ROW_OPS and all(x.op == "constant" for x in operands):
        return constant(evaluate(node).item())
    simpler = _simplify(op, *operands)
    return node if simpler is None else simpler


def _simplify(op: str, *operands: Expression) -> Expression | None:
    """`0 * x` is never dropped, since NaN has to come through it."""
    a, b = operands[0], operands[-1]
    if op in ("negative", "logical_not") and a.op == op:
        return a.operands[0]
    if (op in ("add", "subtract") and b is ZERO) or (op == "multiply" and b is ONE):
        return a
    if op == "subtract" and a is ZERO:
        return -b
    if op == "multiply" and b.value == -1:
        return -a
    if op in ("add", "subtract") and b.op == "negative":
        return build("subtract" if op == "add" else "add", a, b.operands[0])
    if op == "divide" and b.op == "constant" and 1e-30 < abs(b.value) < 1e30:
        return a * (1 / b.value)
    if op == "where" and operands[1] is b:
        return b
    if op == "where" and all(x.op == "constant" for x in a.operands):
        return operands[1] if evaluate(a) else b
    if op == "power":
        return _simplify_power(a, b)
    return _without_overflow(op, a, b)


def _simplify_power(base: Expression, exponent: Expression) -> Expression | None:
    if base.op == "constant" and 0 < base.value < math.inf:
        return build("exp", exponent * math.log(base.value))
    n = exponent.value if exponent.op == "constant" else math.inf
    if abs(n) != 0.5 and not (abs(n) <= _LARGEST_MULTIPLIED_POWER and n.is_integer()):
        return None
    if n < 0:
        return 1 / base**-n
    if n < 2:
        return build("sqrt", base) if n == 0.5 else base if n else ONE
    half = base ** (n // 2)
    return half * half * base ** (n % 2)


def _without_overflow(op: str, a: Expression, b: Expression) -> Expression | None:
    """Textbook forms with a sum of exponentials, such as `1 / (1 + exp(-z))`, overflow in value or in slope."""
    if op == "log" and a.op == "multiply" and a.operands[1].op == "constant" and a.operands[1].value > 0:
        unscaled = _without_overflow(op, a.operands[0], a.operands[0])  # log(cosh(z)) comes this way
        return None if unscaled is None else unscaled + math.log(a.operands[1].value)
    if op == "log1p" and a.op == "exp":
        return build("logaddexp", a.operands[0], ZERO)
    if op not in ("log", "divide") or b.op != "add":
        return None
    if not all(term.op == "exp" or (term.op == "constant" and term.value > 0) for term in b.operands):
        return None
    logs = {term: term.operands[0] if term.op == "exp" else build("log", term) for term in b.operands}
    (p, q), (log_p, log_q) = b.operands, (logs[term] for term in b.operands)
    if op == "log":
        return build("logaddexp", log_p, log_q)
    if a is p or a is q:
        return sigmoid(log_p - log_q if a is p else log_q - log_p)
    if a is p - q or a is q - p:
        return build("tanh", (log_p - log_q if a is p - q else log_q - log_p) / 2)
    return a / q * sigmoid(log_q - log_p) if q.op == "constant" else None


def sigmoid(x: object) -> Expression:
    return build("sigmoid", x)


def erf(x: object) -> Expression:
    return build("erf", x)


def row_sum(x: Expression) -> Expression:
    return build("row_sum", x)


def row_max(x: Expression) -> Expression:
    return build("row_max", x)


def _clip(
    a: object, a_min: object = None, a_max: object = None, *, min: object = None, max: object = None
) -> Expression:
    result = as_number(a)
    for op, limit in ("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max):
        result = result if limit is None else build(op, result, limit)
    return result


_LOWERINGS: dict[str, Callable[..., Expression]] = {
    **dict.fromkeys(("absolute", "fabs"), abs),
    **dict.fromkeys(("positive", "copy"), as_number),
    "greater": lambda a, b: build("less", b, a),
    "greater_equal": lambda a, b: build("less_equal", b, a),
    "not_equal": lambda a, b: ~build("equal", a, b),
    "bitwise_and": _operator("logical_and"),
    "bitwise_or": _operator("logical_or"),
    "invert": _operator("logical_not"),
    "float_power": _operator("power"),
    "sign": lambda x: build("where", x > 0, 1, build("where", x < 0, -1, x * 0)),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: 2**x,
    "log2": lambda x: build("log", x) / math.log(2),
    "log10": lambda x: build("log", x) / math.log(10),
    "sinh": lambda x: (build("expm1", x) - build("expm1", -x)) / 2,
    "cosh": lambda x: (build("exp", x) + build("exp", -x)) / 2,
    "erfc": lambda x: 1 - erf(x),
    "expit": sigmoid,
    "clip": _clip,
    "zeros_like": lambda a, dtype=None: ZERO,
    "ones_like": lambda a, dtype=None: ONE,
    "full_like": lambda a, fill_value, dtype=None: as_number(fill_value),
}


def _lower(name: str, *operands: object, **options: object) -> Expression:
    """Apply the NumPy function of that name."""
    if name == "add" and all(isinstance(x, Expression) and x.op in MASK_OPS for x in operands):
        name = "logical_or"  # as in NumPy
    if name in _LOWERINGS:
        return _LOWERINGS[name](*operands, **options)
    if name in OPERAND_IS_MASK and len(operands) == len(OPERAND_IS_MASK[name]):
        return build(name, *operands)
    if name in ("sum", "mean", "average", "max", "amax", "min", "amin", "std", "var", "any", "all", "norm"):
        ZERO.sum()
    supported = ", ".join(sorted({*OPERAND_IS_MASK, *_LOWERINGS} - {"sigmoid"}))
    raise TypeError(f"it uses {name}, which is not supported in this form; write it with these: {supported}")


def walk(*roots: Expression) -> list[Expression]:
    """Each node once, after its operands."""
    done: dict[Expression, None] = {}
    pending = list(reversed(roots))
    while pending:
        missing = [operand for operand in pending[-1].operands if operand not in done]
        if missing:
            pending.extend(reversed(missing))
        else:
            done[pending.pop()] = None
    return list(done)


def substitute(root: Expression, replacements: Mapping[Expression, Expression]) -> Expression:
    new = dict(replacements)
    for node in walk(root):
        if node not in new:
            new[node] = build(node.op, *(new[operand] for operand in node.operands)) if node.operands else node
    return new[root]


def evaluate(root: Expression, /, **arrays: Any) -> np.ndarray:
    """A new array of the shape that the inputs broadcast to, computed in their float type."""
    inputs = {name: np.asarray(array) for name, array in arrays.items()}
    dtype = np.result_type(*inputs.values(), 1.0)
    values: dict[Expression, Any] = {}
    with np.errstate(all="ignore"):
        for node in walk(root):
            if node.operands:
                values[node] = _MEANINGS[node.op](*(values[operand] for operand in node.operands))
            else:
                values[node] = np.asarray(inputs[node.value] if node.op == "variable" else node.value, dtype)
    return np.broadcast_to(values[root], np.broadcast_shapes(*(array.shape for array in inputs.values()))).copy()


def kinks(root: Expression) -> list[Expression]:
    """Masks that change their truth where the function is not smooth."""
    edges = (node for node in walk(root) if node.op in (*COMPARISONS, "abs", "maximum", "minimum"))
    return list(dict.fromkeys(build("less", *(*node.operands, ZERO)[:2]) for node in edges))


def to_json(root: Expression) -> list[list[Any]]:
    """`[op, index of each operand]`, `["variable", name]` or `["constant", text]` for each node, the root last."""
    index: dict[Expression, Any] = {node: i for i, node in enumerate(walk(root))}
    return [[node.op, *([index[operand] for operand in node.operands] or [str(node.value)])] for node in index]


def _assemble(nodes: list[list[Any]]) -> Expression:
    built: list[Expression] = []
    for op, *fields in nodes:
        if op in ("constant", "variable"):
            built.append(constant(float(fields[0])) if op == "constant" else variable(fields[0]))
        else:
            built.append(_intern(op, tuple(built[i] for i in fields)))
    return built[-1]


def from_json(nodes: object, variable_names: Collection[str]) -> Expression:
    """The inverse of `to_json`, for data that cannot be trusted. Raises `ValueError` if anything is wrong with it."""
    if not isinstance(nodes, list) or not 0 < len(nodes) <= MAX_NODES:
        raise ValueError(f"a stored function must be a list of 1 to {MAX_NODES} nodes")
    for position, node in enumerate(nodes):
        match node:
            case ["constant", str()]:
                valid = True  # `float` judges the text
            case ["variable", str(name)]:
                valid = name in variable_names
            case [str(op), *indices] if all(type(i) is int and 0 <= i < position for i in indices):
                valid = OPERAND_IS_MASK.get(op) == tuple(nodes[i][0] in MASK_OPS for i in indices)
            case _:
                valid = False
        if not valid:
            raise ValueError(f"node {position} of a stored function is not valid")
    if nodes[-1][0] in MASK_OPS:
        raise ValueError("a stored function must give a number, not a mask")
    return _assemble(nodes)
