"""Derivatives of expressions.

Slopes are carried forward from the variable. So `where` selects between finished slopes, and a NaN in the branch that
is not taken is dropped, where reverse mode would multiply it by zero.
"""

import math
from collections.abc import Callable

from .expression import MASK_OPS, ONE, ZERO, Expression, build, sigmoid, walk

# The partial derivative for each operand, from the node `f` and its operands. Using `f` saves computing it again.
_PARTIALS: dict[str, tuple[Callable[..., Expression], ...]] = {
    "add": (lambda f, a, b: ONE, lambda f, a, b: ONE),
    "subtract": (lambda f, a, b: ONE, lambda f, a, b: -ONE),
    "multiply": (lambda f, a, b: b, lambda f, a, b: a),
    "divide": (lambda f, a, b: 1 / b, lambda f, a, b: -(f / b)),
    "power": (lambda f, a, b: b * a ** (b - 1), lambda f, a, b: build("where", f == 0, 0, f * build("log", a))),
    "logaddexp": (lambda f, a, b: sigmoid(a - b), lambda f, a, b: sigmoid(b - a)),
    "negative": (lambda f, x: -ONE,),
    "sqrt": (lambda f, x: 0.5 / f,),
    "exp": (lambda f, x: f,),
    "expm1": (lambda f, x: f + 1,),
    "log": (lambda f, x: 1 / x,),
    "log1p": (lambda f, x: 1 / (1 + x),),
    "tanh": (lambda f, x: 1 - f * f,),
    "sigmoid": (lambda f, x: f * (1 - f),),
    "erf": (lambda f, x: build("exp", -(x * x)) * (2 / math.sqrt(math.pi)),),
    "sin": (lambda f, x: build("cos", x),),
    "cos": (lambda f, x: -build("sin", x),),
}
# These can have an infinite slope where their value is finite.
_STEEP = ("sqrt", "power")
# These level off, so they stay finite where an operand and its slope have overflowed, as in `tanh(exp(z))`.
_SATURATING = ("tanh", "sigmoid", "erf", "exp", "expm1", "divide")


def derivative(root: Expression, variable: Expression) -> Expression:
    slopes = {variable: ONE}
    exponential: set[Expression] = set()
    for node in walk(root):
        may_overflow = not exponential.isdisjoint(node.operands)
        if may_overflow or node.op in ("exp", "expm1"):
            exponential.add(node)
        if node is not variable:
            slopes[node] = _slope(node, [slopes[operand] for operand in node.operands], may_overflow)
    return slopes[root]


def _slope(node: Expression, slopes: list[Expression], may_overflow: bool) -> Expression:
    if node.op in MASK_OPS or all(slope is ZERO for slope in slopes):
        return ZERO
    a, b = node.operands[0], node.operands[-1]
    if node.op == "where":
        return build("where", a, *slopes[1:])
    if node.op in ("maximum", "minimum"):  # a tie goes to the second operand, which is where a constant is kept
        return build("where", a > b if node.op == "maximum" else a < b, *slopes)
    if node.op == "abs":
        return build("where", a == 0, 0, build("where", a < 0, -slopes[0], slopes[0]))
    if node.op == "multiply" and a is b:
        return _chain(a * 2, slopes[0])
    hides_operand = node.op == "power" or (may_overflow and node.op in _SATURATING)  # 1 ** x is 1, even for NaN
    total = ZERO
    for rule, slope in zip(_PARTIALS[node.op], slopes, strict=True):
        partial = rule(node, *node.operands)
        term = _chain(partial, slope, steep=node.op in _STEEP)
        total += build("where", partial == 0, 0, term) if hides_operand else term
    return total


def _chain(partial: Expression, slope: Expression, *, steep: bool = False) -> Expression:
    """`partial * slope`, but zero on a flat branch even if `partial` is infinite there, as in `sqrt(maximum(z, 0))`."""
    if partial is ZERO or slope is ZERO:
        return ZERO
    if slope.op == "where" and any(branch is ZERO for branch in slope.operands):
        mask, *branches = slope.operands
        return build("where", mask, *(_chain(partial, branch, steep=steep) for branch in branches))
    is_reciprocal = partial.op == "divide" and partial.operands[0] is ONE
    product = slope / partial.operands[1] if is_reciprocal else partial * slope
    return build("where", slope == 0, 0, product) if steep and slope.op != "constant" else product
