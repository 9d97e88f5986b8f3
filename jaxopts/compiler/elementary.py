"""Elementary functions as polynomials, so that their bits are the same on any processor.

They are within a few units in the last place, in float32 and in float64.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from jaxopts.compiler.code import Value, intrinsic, where

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)

# Giles (2010), "Approximating the erfinv function". With w = −log(1 − x²), each piece has the
# largest w that it serves, its centre, and its coefficients from the highest power down. The first
# piece is a polynomial in w, and the others in √w.
# fmt: off
_ERF_INV: dict[int, list[tuple[float, float, list[float]]]] = {
    4: [
        (5, 2.5, [2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
                  -0.00125372503, -0.00417768164, 0.246640727, 1.50140941]),
        (math.inf, 3, [-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844,
                       0.00573950773, -0.0076224613, 0.00943887047, 1.00167406, 2.83297682]),
    ],
    8: [
        (6.25, 3.125, [
            -3.64441206401782e-21, -1.6850591381820166e-19, 1.28584807152564e-18,
            1.1157877678025181e-17, -1.333171662854621e-16, 2.0972767875968562e-17,
            6.637638134358324e-15, -4.054566272975207e-14, -8.151934197605472e-14,
            2.6335093153082323e-12, -1.2975133253453532e-11, -5.415412054294628e-11,
            1.0512122733215323e-09, -4.112633980346984e-09, -2.9070369957882005e-08,
            4.2347877827932404e-07, -1.3654692000834679e-06, -1.3882523362786469e-05,
            0.00018673420803405714, -0.000740702534166267, -0.006033670871430149,
            0.24015818242558962, 1.6536545626831027,
        ]),
        (16, 3.25, [
            2.2137376921775787e-09, 9.075656193888539e-08, -2.7517406297064545e-07,
            1.8239629214389228e-08, 1.5027403968909828e-06, -4.013867526981546e-06,
            2.9234449089955446e-06, 1.2475304481671779e-05, -4.7318229009055734e-05,
            6.828485145957318e-05, 2.4031110387097894e-05, -0.0003550375203628475,
            0.0009532893797373805, -0.0016882755560235047, 0.002491442096107851,
            -0.003751208507569241, 0.005370914553590064, 1.0052589676941592, 3.0838856104922208,
        ]),
        (math.inf, 5, [
            -2.7109920616438573e-11, -2.555641816996525e-10, 1.5076572693500548e-09,
            -3.789465440126737e-09, 7.61570120807834e-09, -1.496002662714924e-08,
            2.914795345090108e-08, -6.771199775845234e-08, 2.2900482228026655e-07,
            -9.9298272942317e-07, 4.526062597223154e-06, -1.968177810553167e-05,
            7.599527703001776e-05, -0.00021503011930044477, -0.00013871931833623122,
            1.0103004648645344, 4.849906401408584,
        ]),
    ],
}
# fmt: on


def fma(a: Any, b: Any, c: Any) -> Value:
    """a · b + c, rounded once."""
    return intrinsic("fma", a, b, c)


def exp(x: Value, low: Value | None = None) -> Value:
    """e^x, or e^(x + low) for an argument that is known to twice the precision."""
    turns, rest = _in_halvings(x)
    return _doubled(1 + _expm1_near_zero(rest if low is None else rest + low), turns)


def exp2(x: Value) -> Value:
    """2^x."""
    turns = intrinsic("roundeven", x := _bounded(x, 2 * np.finfo(x.dtype).maxexp - 4))
    return _doubled(1 + _expm1_near_zero((x - turns) * float(_LN2)), turns)


def expm1(x: Value) -> Value:
    """e^x − 1."""
    turns, rest = _in_halvings(x)
    small, scale = _expm1_near_zero(rest), _doubled(x.code.number(1, x.dtype), turns)
    return where(turns > 60, _doubled(1 + small, turns), fma(small, scale, scale - 1))


def logistic(x: Value) -> Value:
    """1 / (1 + e^−x)."""
    return 1 / (1 + exp(-x))


def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    fall = expm1(-2 * intrinsic("fabs", x))
    return intrinsic("copysign", fall / (fall + 2), x)


def log(x: Value) -> Value:
    """The natural logarithm."""
    exponent, mantissa = _split(x)
    high, low = _parts(_LN2, x.dtype, 2)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = fma(exponent, low, fma(2, ratio, _atanh_tail(ratio)))
    return _at_the_ends_of_log(x, fma(exponent, high, series))


def log1p(x: Value) -> Value:
    """log(1 + x). The second term makes up for the rounding of the sum."""
    total = 1 + x
    lost = (x - (total - 1)) / total
    return log(total) + where(lost == lost, lost, 0)


def power(x: Value, y: Value) -> Value:
    """x^y, with the special cases of C's `pow`."""
    dtype, x, y = x.dtype, x.astype(np.float64), y.astype(np.float64)
    size = intrinsic("fabs", x)
    high, low = _precise_log(size)
    product = y * high
    error = fma(y, low, fma(y, high, -product))
    result = exp(product, where(intrinsic("fabs", product) < 800, error, 0))
    whole, half = intrinsic("floor", y) == y, y * 0.5
    result = where(
        whole & (intrinsic("floor", half) != half), intrinsic("copysign", result, x), result
    )
    result = where((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
    one = (y == 0) | (x == 1) | (size == 1) & (intrinsic("fabs", y) == math.inf)
    return where(one, 1, result).astype(dtype)


def sine(x: Value, quarter_turns: int = 0) -> Value:
    """sin(x + quarter_turns · π/2). It loses its accuracy where |x| is past 10¹⁵."""
    dtype, rest = x.dtype, x.astype(np.float64)
    turns = intrinsic("roundeven", rest * float(1 / _HALF_PI))
    for part in _parts(_HALF_PI, rest.dtype, 3):
        rest = fma(turns, -part, rest)
    rest = where(intrinsic("fabs", rest) > 1, 1, rest)
    even, odd = (
        _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n + first) for n in range(10)])
        for first in (0, 1)
    )
    quarter = (turns - 4 * intrinsic("floor", turns * 0.25)) + quarter_turns
    result = where((quarter == 1) | (quarter == 3), even, rest * odd)
    return where((quarter == 2) | (quarter == 3), -result, result).astype(dtype)


def erf(x: Value) -> Value:
    """The error function."""
    size = intrinsic("fabs", x)
    return where(size < 0.5, _erf_near_zero(x), intrinsic("copysign", 1 - _erfc_tail(size), x))


def erfc(x: Value) -> Value:
    """1 − erf(x)."""
    return where(x < 0.5, 1 - erf(x), _erfc_tail(intrinsic("fabs", x)))


def log_gamma(x: Value) -> Value:
    """log |Γ(x)|, by Stirling's series. Where it is near 0, its error is up to 2 · 10⁻¹⁴."""
    dtype, x = x.dtype, x.astype(np.float64)
    z = where(x < 0, 1 - x, x)
    rising = where(z < 10, math.prod((z + n for n in range(1, 10)), start=z), 1)
    z = where(z < 10, z + 10, z)  # Γ(z + 10) = rising · Γ(z)
    series = _polynomial(1 / (z * z), _STIRLING) / z + (math.log(math.tau) - 1) / 2
    result = fma(z - 0.5, log(z) - 1, series) - log(rising)
    wave = intrinsic("fabs", sine(math.pi * (x - intrinsic("roundeven", x))))
    result = where(x < 0, log(math.pi / wave) - result, result)  # Euler's reflection
    return where(x == -math.inf, math.inf, where((x == 1) | (x == 2), 0, result)).astype(dtype)


def erf_inv(x: Value) -> Value:
    """The inverse of the error function."""
    w = -log((1 - x) * (1 + x))
    (limit, centre, coefficients), *tails = _ERF_INV[x.dtype.itemsize]
    ratio = _polynomial(w - centre, coefficients[::-1])
    for next_limit, centre, coefficients in tails:
        tail = _polynomial(intrinsic("sqrt", w) - centre, coefficients[::-1])
        ratio, limit = where(w < limit, ratio, tail), next_limit
    return x * where(w == math.inf, w, ratio)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, for coefficients from the constant up."""
    result: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = fma(result, x, coefficient)
    return result


def _parts(constant: Fraction, dtype: np.dtype, count: int) -> list[float]:
    """Floats that add up to a constant, from the largest down."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(dtype.type(constant - sum(map(Fraction, parts)))))
    return parts


def _bounded(x: Value, limit: float) -> Value:
    return where(x > limit, limit, where(x < -limit, -limit, x))


def _in_halvings(x: Value) -> tuple[Value, Value]:
    """A whole n, and the small r for which e^x = 2^n e^r."""
    x = _bounded(x, np.finfo(x.dtype).maxexp)
    turns = intrinsic("roundeven", x * float(1 / _LN2))
    high, low = _parts(_LN2, x.dtype, 2)
    return turns, fma(turns, -low, fma(turns, -high, x))


def _expm1_near_zero(x: Value) -> Value:
    degree = 7 if x.dtype == np.float32 else 13
    return fma(x * x, _polynomial(x, [1 / math.factorial(n) for n in range(2, degree + 1)]), x)


def _erf_near_zero(x: Value) -> Value:
    terms = range(7 if x.dtype == np.float32 else 13)
    taylor = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in terms]
    return x * _polynomial(x * x, [2 / math.sqrt(math.pi) * term for term in taylor])


def _erfc_tail(x: Value) -> Value:
    """erfc(x) from ½ on, by the trapezoidal rule in steps of ½ (Chiarella and Reichel 1968)."""
    x, nodes = _bounded(x, 30), range(8 if x.dtype == np.float32 else 12, 0, -1)
    square = x * x
    total = sum(math.exp(-n * n / 4) / (square + n * n / 4) for n in nodes) + 0.5 / square
    pole = where(x < math.tau, 2 / expm1(2 * math.tau * x), 0)
    return exp(-square, fma(-x, x, square)) * (x * total / math.pi) - pole


def _doubled(x: Value, turns: Value) -> Value:
    """x · 2^turns, in two factors so that it overflows and underflows as it should."""
    info = np.finfo(x.dtype)
    count = where(turns == turns, turns, 0).astype(np.int32).astype(f"i{x.dtype.itemsize}")
    for part in (count >> 1, count - (count >> 1)):
        x *= ((part + (info.maxexp - 1)) << info.nmant).view(x.dtype)
    return x


def _split(x: Value) -> tuple[Value, Value]:
    """The whole e, and the m between √½ and √2, for which x = 2^e m."""
    integer, digits = f"i{x.dtype.itemsize}", np.finfo(x.dtype).nmant
    exponent = (x.view(integer) - x.dtype.type(0.5**0.5).view(integer)) >> digits
    mantissa = (x.view(integer) - (exponent << digits)).view(x.dtype)
    return exponent.astype(np.int32).astype(x.dtype), mantissa


def _atanh_tail(ratio: Value) -> Value:
    """2 atanh(s) − 2s. With s = (m − 1) / (m + 1), 2 atanh(s) is log m."""
    square, terms = ratio * ratio, 4 if ratio.dtype == np.float32 else 11
    return ratio * square * _polynomial(square, [2 / (2 * n + 3) for n in range(terms)])


def _precise_log(x: Value) -> tuple[Value, Value]:
    """log x, and most of the error of its rounding."""
    exponent, mantissa = _split(x)
    high, low = _parts(_LN2, x.dtype, 2)
    excess = mantissa - 1
    ratio = excess / (mantissa + 1)
    ratio_error = fma(-ratio, excess, fma(-2, ratio, excess)) / (mantissa + 1)
    whole, tail = exponent * high, fma(2 * ratio_error, fma(ratio, ratio, 1), _atanh_tail(ratio))
    total = whole + 2 * ratio
    error = (whole - total + 2 * ratio) + fma(exponent, low, fma(exponent, high, -whole)) + tail
    return _at_the_ends_of_log(x, total + error), total - (total + error) + error


def _at_the_ends_of_log(x: Value, result: Value) -> Value:
    result = where(x == 0, -math.inf, where(x == math.inf, x, result))
    return where(x >= 0, result, math.nan)
