"""The rule for each primitive that works element by element, with XLA's results at the edges."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxopts.compiler import elementary
from jaxopts.compiler.arrays import chosen
from jaxopts.compiler.code import BOOL, Value, intrinsic, where
from jaxopts.compiler.threefry import threefry_rounds
from jaxopts.compiler.unsupported import Unsupported


def convert(x: Value, dtype: np.dtype) -> Value:
    """A number in another type. A float saturates if it becomes an integer, and NaN becomes 0."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    fitting = where(x == x, where(x > limits.min, x, limits.min), 0)
    return where(x >= limits.max + 1, limits.max, fitting.astype(dtype))


def add(a: Value, b: Value) -> Value:
    """a + b, which for booleans is their "or"."""
    return a | b if a.dtype == BOOL else a + b


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """a + b, and exactly what rounding took off it (Knuth), which is NaN unless it is finite."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def maximum(a: Value, b: Value) -> Value:
    """The larger number, or NaN if either is."""
    return intrinsic("maximum", a, b) if a.dtype.kind == "f" else where(a > b, a, b)


def minimum(a: Value, b: Value) -> Value:
    """The smaller number, likewise."""
    return intrinsic("minimum", a, b) if a.dtype.kind == "f" else where(a < b, a, b)


def _divisor(a: Value, b: Value) -> Value:
    """b, or 1 where the processor would trap."""
    overflows = (a == np.iinfo(a.dtype).min) & (b == -1) if a.dtype.kind == "i" else False
    return where((b == 0) | overflows, 1, b)


def _divide(a: Value, b: Value) -> Value:
    return a / b if a.dtype.kind == "f" else where(b == 0, -1, a / _divisor(a, b))


def _remainder(a: Value, b: Value) -> Value:
    return a % b if a.dtype.kind == "f" else where(b == 0, a, a % _divisor(a, b))


def _shift(kind: str, move: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """A shift of signed ("i") or unsigned ("u") bits, by any distance."""

    def shift(x: Value, distance: Value) -> Value:
        size = x.dtype.itemsize
        bits, far = x.view(f"{kind}{size}"), distance.view(f"u{size}")
        moved = move(bits, intrinsic("umin", far, 8 * size - 1).view(bits.dtype))
        # Given a choice between this and 0, LLVM reads only 32 bits of the distance for a GPU.
        return move(moved, (far >= 8 * size).astype(bits.dtype)).view(x.dtype)

    return shift


def _high_product(a: Value, b: Value) -> Value:
    if a.dtype.itemsize > 4:
        raise Unsupported("mulhi of 64-bit integers")
    wide = f"{a.dtype.kind}{2 * a.dtype.itemsize}"
    return (a.astype(wide) * b.astype(wide) >> 8 * a.dtype.itemsize).astype(a.dtype)


def _absolute(x: Value) -> Value:
    return intrinsic("fabs", x) if x.dtype.kind == "f" else where(x < 0, -x, x)


def _integer_power(x: Value, y: int, **_: Any) -> Value:
    result, square = x.code.number(1, x.dtype), x
    for digit in f"{abs(y):b}"[::-1]:
        result, square = result * square if digit == "1" else result, square * square
    return result if y >= 0 else _divide(x.code.number(1, x.dtype), result)


def _round(x: Value, rounding_method: Any, **_: Any) -> Value:
    away = rounding_method == jax.lax.RoundingMethod.AWAY_FROM_ZERO
    return intrinsic("round" if away else "roundeven", x)


def _multiply(a: Value, b: Value, out_dtype: Any = None, **_: Any) -> Value:
    return a * b if out_dtype is None else convert(a, out_dtype) * convert(b, out_dtype)


def _fused(a: Value, b: Value, c: Value, signs: tuple[int, int]) -> Value:
    return elementary.fma(a if signs[0] > 0 else -a, b, c if signs[1] > 0 else -c)


def _ranked(x: Value) -> Value:
    """An integer in the total order of floats, in which −0 < 0 and NaN lies past infinity."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.dtype.itemsize}")
    return where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _next_after(x: Value, target: Value) -> Value:
    bits = where(x == 0, intrinsic("copysign", x, target), x).view(f"i{x.dtype.itemsize}")
    grows = (x == 0) | ((target > x) == (x > 0))
    moved = where(grows, bits + 1, bits - 1).view(x.dtype)
    return where((x < target) | (x > target), moved, where(x == x, target, x))


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """A rule that none of its primitive's parameters matter to."""
    return lambda *operands, **_: function(*operands)


_PLAIN: dict[str, Callable[..., Any]] = {
    "add": add,
    "add_any": add,
    "sub": operator.sub,
    "div": _divide,
    "rem": _remainder,
    "mulhi": _high_product,
    "neg": operator.neg,
    "abs": _absolute,
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    "square": lambda x: x * x,
    "max": maximum,
    "min": minimum,
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "select_n": lambda which, *cases: chosen(which, cases),
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq_to": lambda a, b: _ranked(a) == _ranked(b),
    "lt_to": lambda a, b: _ranked(a) < _ranked(b),
    "le_to": lambda a, b: _ranked(a) <= _ranked(b),
    "is_finite": lambda x: _absolute(x) < np.inf,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": _shift("u", operator.lshift),
    "shift_right_logical": _shift("u", operator.rshift),
    "shift_right_arithmetic": _shift("i", operator.rshift),
    "population_count": functools.partial(intrinsic, "ctpop"),
    "clz": functools.partial(intrinsic, "ctlz", flag="false"),
    "nextafter": _next_after,
    "floor": functools.partial(intrinsic, "floor"),
    "ceil": functools.partial(intrinsic, "ceil"),
    "sqrt": functools.partial(intrinsic, "sqrt"),
    "rsqrt": lambda x: 1 / intrinsic("sqrt", x),
    "exp": elementary.exp,
    "exp2": elementary.exp2,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "logistic": elementary.logistic,
    "tanh": elementary.tanh,
    "pow": elementary.power,
    "sin": elementary.sine,
    "cos": lambda x: elementary.sine(x, quarter_turns=1),
    "erf": elementary.erf,
    "erfc": elementary.erfc,
    "lgamma": elementary.log_gamma,
    "erf_inv": elementary.erf_inv,
    "threefry2x32": threefry_rounds,
}

ELEMENTWISE: dict[str, Callable[..., Any]] = {name: _plain(f) for name, f in _PLAIN.items()} | {
    "mul": _multiply,
    "fma": _fused,
    "integer_pow": _integer_power,
    "round": _round,
    "convert_element_type": lambda x, new_dtype, **_: convert(x, np.dtype(new_dtype)),
}
"""Each rule takes one element of each operand, and the primitive's parameters."""
