"""Arithmetic on places in an array. A place is a Python integer wherever it is known in advance."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxopts.compiler.code import INDEX, Code, Value, intrinsic, vector

Index = Value | int
Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Ramp(Value):
    """The evenly spaced places `first`, `first + stride`, …, which can be loaded together."""

    first: Index = 0
    stride: int = 1


def ramp(code: Code, first: Index, width: int, stride: int = 1) -> Index:
    """A vector of `width` evenly spaced places."""
    if width == 1:
        return first
    places = first + vector([code.number(stride * lane) for lane in range(width)])
    return Ramp(code, places.name, INDEX, width, first, stride)


def plus(a: Index, b: Index) -> Index:
    """a + b, neither of which is negative. It stays a ramp where it can."""
    for one, other in ((a, b), (b, a)):
        if isinstance(other, int) and other == 0:
            return one
        if isinstance(one, Ramp) and getattr(other, "width", 1) == 1:
            return ramp(one.code, plus(one.first, other), one.width, one.stride)
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    code = a.code if isinstance(a, Value) else b.code  # type: ignore[union-attr]
    a, b = code.alike(a, b)
    # Told that it can't wrap, LLVM makes a constant term part of an address.
    return code.value(a.dtype, a.width, f"add nuw nsw {a}, {b.name}")


def times(a: Index, factor: int) -> Index:
    """a · factor, likewise."""
    if isinstance(a, Ramp):
        return ramp(a.code, times(a.first, factor), a.width, a.stride * factor)
    return a if factor == 1 else a * factor


def key(place: Index | None) -> Any:
    """Something hashable that is equal for the same place."""
    return place.name if isinstance(place, Value) else place


def ravel(code: Code, coordinates: Sequence[Index], shape: Shape) -> Index:
    """The place of an element among all of its array's, in row-major order."""
    sizes, parts = _without_units(shape, shape), _without_units(coordinates, shape)

    def compute() -> Index:
        place: Index = 0
        for size, part in zip(sizes, parts, strict=True):
            place = plus(times(place, size), part)
        code.known["coordinates", sizes, key(place)] = parts
        return place

    return code.once(("place", sizes, *map(key, parts)), compute)


def unravel(code: Code, place: Index, shape: Shape) -> list[Index]:
    """The inverse of `ravel`. Each remembers the other's result, so a round trip costs nothing."""
    sizes = _without_units(shape, shape)

    def compute() -> tuple[Index, ...]:
        rest, parts = place, []
        for size in sizes[:0:-1]:
            rest, part = _divided(rest, size)
            parts.append(part)
        coordinates = (rest, *reversed(parts))[: len(sizes)]
        code.known["place", sizes, *map(key, coordinates)] = place
        return coordinates

    parts = iter(code.once(("coordinates", sizes, key(place)), compute))
    return [0 if size == 1 else next(parts) for size in shape]


def clamped(index: Value, high: int) -> tuple[Value, Value]:
    """An integer of any type as a place from 0 to `high`, and whether it was one already."""
    high = min(high, np.iinfo(index.dtype).max)
    inside = index.view(f"u{index.dtype.itemsize}") <= high
    return clip(index, 0, high).astype(INDEX), inside


def clip(place: Any, low: int, high: int) -> Any:
    """The nearest place from `low` to `high`."""
    if isinstance(place, int):
        return min(max(place, low), high)
    sign = "s" if place.dtype.kind == "i" else "u"
    return intrinsic(f"{sign}min", intrinsic(f"{sign}max", place, low), high)


def contiguous(shape: Shape, window: Shape) -> int:
    """How many elements of a window into an array lie side by side."""
    partial = [axis for axis in range(len(shape)) if window[axis] != shape[axis]]
    return math.prod(window[max(partial, default=0) :])


def _divided(place: Index, size: int) -> tuple[Index, Index]:
    if isinstance(place, int):
        return divmod(place, size)
    quotient = (place.view(np.uint32) / size).view(INDEX)
    return quotient, place - quotient * size


def _without_units(items: Sequence[Any], shape: Shape) -> tuple[Any, ...]:
    return tuple(item for item, size in zip(items, shape, strict=True) if size != 1)
