"""The primitives of `expression` on vectors: a range reduction and a polynomial, where LLVM would call libm per lane.

Results are within 4 ulp. Subnormal numbers are not supported, and a result below 1.5 times the smallest normal number
may be 0. The same code serves both float types and every instruction set.
"""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from . import target
from .vectors import Value, where

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436026")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
_LONGEST_CHAIN = 12  # a longer polynomial, as in float64 erf, waits on its own latency unless it is split in two


class _Format(NamedTuple):
    """A float type and its polynomials, lowest power first.

    Each polynomial minimises the largest relative error of the function it serves. It was fitted to mpmath's values at
    400 Chebyshev nodes by Lawson's reweighted least squares, rounding one coefficient at a time and refitting the rest.
    """

    fraction_bits: int
    bias: int
    turn_bits: int  # sin and cos are accurate for up to 2**turn_bits quarter turns
    erf_limit: float  # erf rounds to 1 from here on
    exp: tuple[float, ...]  # exp(r) = 1 + r P(r) for |r| ≤ ln(2) / 2
    expm1: tuple[float, ...]  # expm1(r) = r P(r), likewise
    log: tuple[float, ...]  # 2 atanh(s) = 2s + s³ P(s²) for |s| ≤ 3 - √8
    wide_log: tuple[float, ...]  # the same for |s| ≤ 1/3
    sin: tuple[float, ...]  # sin(r) = r + r³ P(r²) for |r| ≤ 1.02 π/4
    cos: tuple[float, ...]  # cos(r) = P(r²), likewise
    erf: tuple[float, ...]  # erfc(a) = exp(-a P(a)) for 0 ≤ a ≤ erf_limit


# fmt: off
_SINGLE = _Format(
    fraction_bits=23, bias=127, turn_bits=16, erf_limit=4,
    exp=(0.9999997, 0.49999148, 0.16667649, 0.041898157, 0.00828962),
    expm1=(1.0, 0.49999997, 0.16666546, 0.041667435, 0.00836626, 0.0013870646),
    log=(0.66666776, 0.3997757, 0.2987135),
    wide_log=(0.6666641, 0.40021735, 0.2799863, 0.280267),
    sin=(-0.16666654, 0.008332093, -0.00019505147),
    cos=(1.0, -0.4999987, 0.04165482, -0.00135793),
    erf=(1.1283792, 0.63661516, 0.102829315, -0.019380502, 0.00031066439, 0.001159874, -0.0003427465, 3.46849e-05),
)
_DOUBLE_EXP = (
    1.0, 0.5000000000000006, 0.16666666666666638, 0.04166666666657562, 0.008333333333365112, 0.0013888888931640126,
    0.00019841269762674177, 2.4801505307722757e-05, 2.7557374221588697e-06, 2.7626005492353156e-07,
    2.5063014906300053e-08,
)
_DOUBLE = _Format(
    fraction_bits=52, bias=1023, turn_bits=30, erf_limit=6, exp=_DOUBLE_EXP, expm1=_DOUBLE_EXP,
    log=(0.6666666666666735, 0.39999999999409847, 0.28571428743499583, 0.22222198454398506, 0.18183570760548234,
         0.15313879085591092, 0.14797734107168709),
    wide_log=(0.6666666666666631, 0.4000000000015617, 0.28571428547964606, 0.22222223963838586, 0.18181744107843445,
              0.15386556421977887, 0.13301015481882428, 0.12105780847642926, 0.08341342042464073, 0.17016422510993773),
    sin=(-0.1666666666666662, 0.008333333333319703, -0.0001984126982760964, 2.7557312921909307e-06,
         -2.5050636672717766e-08, 1.5889718019614897e-10),
    cos=(1.0, -0.5, 0.04166666666666658, -0.001388888888887061, 2.4801587287161616e-05, -2.755731365817203e-07,
         2.087562673620245e-09, -1.1354572042724429e-11),
    erf=(1.1283791670955126, 0.6366197723676035, 0.10277260330034883, -0.019128446967818583, -0.00020919518593677785,
         0.0016962102670723125, -0.000590145751283723, 2.595214016062579e-05, 6.429656277305005e-05,
         -2.9334146775629107e-05, 2.8091132601408143e-06, 3.551757239951262e-06, -2.419860659589428e-06,
         8.476712153020476e-07, -1.7118219103567156e-07, 7.263787521673761e-09, 8.11252658910149e-09,
         -3.229152878889766e-09, 6.943344604955908e-10, -9.716474862276639e-11, 8.868053490079587e-12,
         -4.83370618621684e-13, 1.1995528895036586e-14),
)
# fmt: on


def _format(x: Value) -> _Format:
    return _SINGLE if x.itemsize == 4 else _DOUBLE


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    if len(coefficients) > _LONGEST_CHAIN:
        odd, even = (_polynomial(x * x, coefficients[start::2]) for start in (1, 2))
        return even.fma(x, odd).fma(x, coefficients[0])
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.fma(x, coefficient)
    return total


def _pieces(number: Fraction, *widths: int) -> list[float]:
    """Floats with those numbers of significant bits, whose sum is nearest to `number`."""
    pieces = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(number)[1] - width)
        pieces.append(float(round(number / unit) * unit))
        number -= Fraction(pieces[-1])
    return pieces


def _reduce(x: Value, period: Sequence[float], offset: int = 0) -> tuple[Value, Value]:
    """Write x as `n * sum(period) + r`. Returns integers whose low bits are `n + offset`, and r."""
    # The sum is so large that it rounds to a whole number. SSE2 has no instruction to round, nor AVX2 to convert.
    shifter = 1.5 * 2 ** _format(x).fraction_bits + offset
    shifted = x.fma(1 / sum(period), shifter)
    n = shifted - shifter
    for piece in period:
        x = n.fma(-piece, x)
    return shifted.as_integers(), x


def _split_ln2(form: _Format) -> list[float]:
    """The first piece is short, so that its product with any exponent is exact."""
    return _pieces(_LN2, form.fraction_bits - form.bias.bit_length(), form.fraction_bits + 1)


def _exp_parts(x: Value, rate: int, ln2: Sequence[float], shift: int = 0) -> tuple[Value, Value]:
    """`2**(n + shift)` and r with `exp(rate * x) = 2**n * exp(rate * r)`. The lowest exponent, `-bias`, gives 0.

    Folding `rate` into the constants saves a multiplication.
    """
    form = _format(x)
    exponent, r = _reduce(x, [piece / rate for piece in ln2], form.bias + shift)
    return (exponent << form.fraction_bits).as_floats(), r


def _scaled(coefficients: Sequence[float], factor: int, rate: int) -> list[float]:
    """The coefficients of `factor * P(rate * r)`."""
    return [factor * coefficient * rate**power for power, coefficient in enumerate(coefficients)]


def _clamped_exp_parts(x: Value, rate: int = 1) -> tuple[Value, Value]:
    """For any x. The power of two is halved, so that it stays finite and only the final product overflows."""
    form = _format(x)
    lowest, highest = sorted(n * math.log(2) / rate for n in (1 - form.bias, form.bias + 1.25))
    return _exp_parts(x.at_least(lowest).at_most(highest), rate, _split_ln2(form), shift=-1)


def _exp(x: Value, *, rate: int = 1, tail: Value | None = None) -> Value:
    """`exp(rate * (x + tail))`, for a tiny `tail`."""
    half_scale, r = _clamped_exp_parts(x, rate)
    return half_scale * _polynomial(r if tail is None else r + tail, _scaled((1, *_format(x).exp), 2, rate))


def _expm1(x: Value) -> Value:
    half_scale, r = _clamped_exp_parts(x)
    return (half_scale * r).fma(_polynomial(r, _format(x).expm1), half_scale - 0.5) * 2


def _saturating_expm1(x: Value, rate: int) -> Value:
    """`expm1(rate * x)` for a caller that has bounded x and is flat where it is large: one piece of ln 2 will do."""
    scale, r = _exp_parts(x, rate, [math.log(2)])
    return (scale * r).fma(_polynomial(r, _scaled(_format(x).expm1, rate, rate)), scale - 1)


def _sigmoid(x: Value) -> Value:
    return 1 / (_exp(x, rate=-1) + 1)


def _tanh(x: Value) -> Value:
    """A rational function is three instructions shorter in float32, but does not settle at exactly ±1."""
    growth = _saturating_expm1(x.at_least(-20).at_most(20), 2)
    return growth / (growth + 2)


def _erf(x: Value) -> Value:
    a = abs(x).at_most(_format(x).erf_limit)
    return _saturating_expm1(a * _polynomial(a, _format(x).erf), -1).call("copysign", x)


def _log_parts(x: Value) -> tuple[Value, Value]:
    """k and m with `x = 2**k * m` and √½ ≤ m < √2, for a positive, finite x."""
    form = _format(x)
    one, lowest, shifter = (x.like(c).as_integers() for c in (1, math.sqrt(0.5), 2**form.fraction_bits))
    bits = x.as_integers() + (one - lowest)
    k = ((bits >> form.fraction_bits) | shifter).as_floats() - (2**form.fraction_bits + form.bias)
    return k, ((bits & (2**form.fraction_bits - 1)) + lowest).as_floats()


def _small_log1p(f: Value, coefficients: Sequence[float]) -> Value:
    """`2 atanh(s)` for `s = f / (2 + f)`. Writing 2s as `f - s f` keeps the rounding of s out of the leading term."""
    s = f / (f + 2)
    square = s * s
    return s.fma(square.fma(_polynomial(square, coefficients), -f), f)


def _with_log_limits(x: Value, log: Value) -> Value:
    return where(x > 0, where(x < math.inf, log, x), where(x.compare("==", 0), x.like(-math.inf), math.nan))


def _log(x: Value) -> Value:
    k, m = _log_parts(x)
    return _with_log_limits(x, k.fma(math.log(2), _small_log1p(m - 1, _format(x).log)))


def _log1p(x: Value) -> Value:
    k, m = _log_parts(x + 1)
    f = where(k.compare("==", 0), x, m - 1)  # near 0, the sum has lost the digits that matter
    return _with_log_limits(x + 1, k.fma(math.log(2), _small_log1p(f, _format(x).log)))


def _logaddexp(a: Value, b: Value) -> Value:
    same_infinity = a.compare("==", b) & abs(b).compare("==", math.inf)  # folds away for a constant b
    gap = where(same_infinity, 0, abs(a - b))
    return a.at_least(b) + _small_log1p(_exp(gap, rate=-1), _format(a).wide_log)


def _sine(x: Value, quarter_turns: int) -> Value:
    """`sin(x + quarter_turns * π/2)`. Sine and cosine differ in their last steps only, so LLVM merges the rest."""
    form = _format(x)
    full = form.fraction_bits + 1
    short = full - form.turn_bits  # without FMA, only such short pieces have exact products
    widths = [full] * 3 if target.HAS_FMA else [short] * math.ceil((full + form.turn_bits) / short - 1) + [full]
    quadrant, r = _reduce(x, _pieces(_HALF_PI, *widths))
    r = r.at_least(-1).at_most(1)  # keeps the result within ±1 where x is too large to reduce
    square = r * r
    sin, cos = (r * square).fma(_polynomial(square, form.sin), r), _polynomial(square, form.cos)
    is_odd = (quadrant << (8 * x.itemsize - 1)) < 0
    value = where(is_odd, sin, cos) if quarter_turns else where(is_odd, cos, sin)
    sign = ((quadrant + quarter_turns) & 2) << (8 * x.itemsize - 2)
    return (value.as_integers() ^ sign).as_floats()


def _exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded product, and its rounding error."""
    product = Value(a.builder, a.builder.fmul(a.raw, b.raw))  # without "contract", so that it is always rounded
    if target.HAS_FMA:
        return product, a.call("fma", b, -product)
    upper_half = -(2 ** (_format(a).fraction_bits // 2 + 1))
    a_high, b_high = ((x.as_integers() & upper_half).as_floats() for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    total = larger + smaller
    return total, smaller - (total - larger)


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm as a sum of two floats, from the series `2s + 2s³/3 + 2s⁵/5 + …` for `s = (m - 1) / (m + 1)`."""
    form = _format(x)
    ln2, two_thirds = _split_ln2(form), _pieces(Fraction(2, 3), *[form.fraction_bits + 1] * 2)
    k, m = _log_parts(x)
    divisor, divisor_low = _exact_sum(m.like(1), m)
    s = (m - 1) / divisor
    dividend, dividend_low = _exact_product(s, divisor)
    s_low = (m - 1 - dividend - dividend_low - s * divisor_low) / divisor
    square, square_low = _exact_product(s, s)
    cube, cube_low = _exact_product(square, s)
    term, low = _exact_product(cube, x.like(two_thirds[0]))
    low += (cube_low + square_low * s) * two_thirds[0] + cube * two_thirds[1] + s_low * (2 + 2 * square)
    low += cube * square * _polynomial(square, [2 / (5 + 2 * i) for i in range(len(form.wide_log) + 1)])
    high, first_low = _exact_sum(k * ln2[0], s + s)
    high, second_low = _exact_sum(high, term)
    return _exact_sum(high, low + first_low + second_low + k * ln2[1])


def _is_whole(x: Value) -> Value:
    shifter = 2 ** _format(x).fraction_bits
    return (abs(x) >= shifter) | (abs(x) + shifter - shifter).compare("==", abs(x))


def _power(base: Value, exponent: Value) -> Value:
    """`exp(exponent * log|base|)`, whose argument needs more digits than one float has."""
    log, log_low = _long_log(abs(base))
    y, y_low = _exact_product(exponent, _with_log_limits(abs(base), log))
    size = _exp(y, tail=where(abs(y) < _format(y).bias, exponent.fma(log_low, y_low), 0))
    is_one = exponent.compare("==", 0) | base.compare("==", 1) | (base.compare("==", -1) & _is_whole(exponent))
    size = where(is_one, 1, size)
    is_odd = _is_whole(exponent) & ~_is_whole(exponent * 0.5)
    is_complex = (base < 0) & (base > -math.inf) & ~_is_whole(exponent)
    return where(is_complex, math.nan, where(is_odd, size.call("copysign", base), size))


_PRIMITIVES: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "abs": abs,
    "sqrt": lambda x: x.call("sqrt"),
    # The test for NaN folds away for a constant, which leaves one instruction.
    "maximum": lambda a, b: where(b.compare("!=", b), b, a.at_least(b)),
    "minimum": lambda a, b: where(b.compare("!=", b), b, a.at_most(b)),
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": lambda a, b: a.compare("==", b),
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
    "where": where,
    "exp": _exp,
    "expm1": _expm1,
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "erf": _erf,
    "log": _log,
    "log1p": _log1p,
    "logaddexp": _logaddexp,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "power": _power,
}


def apply(op: str, *operands: Value) -> Value:
    """Emit an element-wise primitive."""
    return _PRIMITIVES[op](*operands)
