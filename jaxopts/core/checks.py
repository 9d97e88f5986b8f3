"""Checks of concrete values. Traced values pass, since nothing can be raised inside `jit`."""

import contextlib
import difflib
import math
import numbers
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxopts.core.pytrees import as_array, is_traced
from jaxopts.core.types import Array, Table


def check_number(name: str, value: Table, low: float = -math.inf, high: float = math.inf) -> None:
    """Refuses a number, or an array of them, that is not finite or lies outside [low, high]."""
    if is_traced(value):
        return
    values = np.asarray(value)
    if values.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a number, not {value!r}")
    bad = ~(np.isfinite(values) & (values >= low) & (values <= high))
    if bad.any():
        if high < math.inf:
            wanted = f"between {low} and {high}"
        else:
            wanted = f"at least {low}" if low > -math.inf else "finite"
        raise ValueError(f"{name} must be {wanted}, not {values[bad][0]:g}")
    check_range(name, values, jax.dtypes.canonicalize_dtype(float))


def check_range(name: str, value: Table, dtype: DTypeLike, axes: Sequence[str] = ()) -> None:
    """Refuses finite numbers that a float type would turn into infinity."""
    if not is_traced(value):
        sizes, most = abs(np.asarray(value, np.float64)), float(np.finfo(dtype).max)
        problem = f"{name} {{:g}} is past the range of {np.dtype(dtype)}, which ends at ±{most:.2g}"
        refuse_where((sizes > most * (1 + 2**-25)) & (sizes < np.inf), value, axes, problem)


def check_count(name: str, value: Any, low: int = 1, high: int = 2**31 - 1) -> None:
    """Refuses anything but a whole number in [low, high] that is known at trace time."""
    if is_traced(value):
        raise ValueError(f"{name} sets a shape, so it must be a static argument of jit")
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and low <= value <= high):
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")


def check_whole(name: str, value: Table, low: int, high: int) -> None:
    """Like `check_number`, for whole numbers, which may be traced."""
    check_number(name, value, low, high)
    if not is_traced(value) and np.asarray(value).dtype.kind == "f":
        raise ValueError(f"{name} must be a whole number, not {value!r}")


def check_positive(name: str, value: Table, high: float = math.inf) -> None:
    """Refuses anything but one number above 0 and up to `high`."""
    if not is_traced(value) and not (np.ndim(value) == 0 and value == high):
        check_scalar(name, value, 0, high)
        if value == 0:
            raise ValueError(f"{name} must be above 0")


def check_switch(name: str, value: object) -> None:
    """Refuses anything but True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, and static under jit, not {value!r}")


def check_shape(name: str, value: Table, shape: Sequence[int], axes: str) -> None:
    """Refuses an array of another shape; `axes` spells the wanted one, such as "[S, A]"."""
    if np.shape(value) != tuple(shape):
        raise ValueError(
            f"{name} must have the shape {axes} = {list(shape)}, not {list(np.shape(value))}"
        )


def check_scalar(name: str, value: Table, low: float = -math.inf, high: float = math.inf) -> None:
    """Like `check_number`, for exactly one number."""
    check_number(name, value, low, high)
    if np.ndim(value):
        raise ValueError(f"{name} must be one number; use jax.vmap for several")


def as_flags(name: str, value: Table, axes: Sequence[str]) -> jax.Array:
    """A boolean array. Numbers other than 0 and 1 are more likely chances or indices."""
    if not is_traced(value) and (flags := np.asarray(value)).dtype != bool:
        check_number(name, flags)
        refuse_where((flags != 0) & (flags != 1), flags, axes, f"{name} {{}} is not 0 or 1")
    return as_array(value, bool)


def refuse_where(bad: Array, values: Table, axes: Sequence[str], problem: str) -> None:
    """Names the first place where `bad` holds; `problem` has a {} for the value there."""
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        place = ", ".join(f"{axis} {i}" for axis, i in zip(axes, index, strict=False))
        message = problem.format(np.asarray(values)[index])
        raise ValueError(f"{place}: {message}" if place else message)


def plain_name(name: str) -> str:
    """A name as it is listed, however it was typed."""
    return name.strip().lower().replace("_", "-")


def unknown(kind: str, name: str, known: Iterable[str], place: str = "") -> ValueError:
    """The error for a name that is not among `known`, with the nearest one or the whole list."""
    names = list(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f'did you mean "{close[0]}"?' if close else f"choose from {', '.join(names)}"
    return ValueError(f'unknown {kind} "{name}"{place}' + (f"; {hint}" if names else ""))


def check_name(kind: str, name: object, known: Collection[str], place: str = "") -> None:
    """Refuses a name that is not among `known`."""
    if name not in known:
        raise unknown(kind, str(name), known, place)


def check_limit(count: int, most: int, subject: str, rest: str = "") -> None:
    """Refuses a count above `most`, as "`subject` past the limit of `most` `rest`"."""
    if count > most:
        raise ValueError(f"{subject} past the limit of {most:,} {rest}".rstrip())


def missing_extra(user: str, extra: str) -> ValueError:
    """The error for something that needs an extra, with a command that works in any folder."""
    return ValueError(f'{user} needs an extra: {sys.executable} -m pip install "jaxopts[{extra}]"')


@contextlib.contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts a place, such as a file, in front of the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        joint = "," if str(error).startswith("line ") else ":"
        raise ValueError(f"{place}{joint} {error}") from error.__cause__
