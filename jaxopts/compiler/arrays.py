"""The forms that one run's array takes in compiled code.

An array never changes. A small one is `Registers`. A large one is a `Table` in memory, or a
description in terms of tables: `Formula`, `Patched` or `Either`. Writing to a table only notes a
patch, so the old table can still be read. Memory changes when a loop calls `store` at the end of a
turn, and by then nothing needs the old contents.
"""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np

from jaxopts.compiler import memory
from jaxopts.compiler.code import Value, where
from jaxopts.compiler.indices import Index, Shape, clip, key, plus, ramp, ravel, unravel
from jaxopts.compiler.lanes import SMALL, Buffer, Lanes

SPAN = 16
"""The elements of one run in a vector. It decides the order of sums, so it is the same anywhere."""

_MAX_DEPTH = 48
"""Reading a description recurses through it, and must stay within Python's limit."""

_MOVE_DEPTH = 6
"""What moving elements adds to that depth. Nested moves, as in a stencil, multiply the reads."""

Convert = Callable[["Array"], "Array"]


class Array:
    """An array of each run in a group.

    Attributes:
        reads: the buffers that its elements come from.
        rearranges: those of them in which an element depends on other places than its own.
    """

    reads: frozenset[Buffer] = frozenset()
    rearranges: frozenset[Buffer] = frozenset()
    _depth = 0

    def __init__(self, code: Lanes, shape: Shape, dtype: np.dtype) -> None:
        self.code, self.shape, self.dtype, self.size = code, shape, dtype, math.prod(shape)

    def __getitem__(self, coordinates: Sequence[Index]) -> Value:
        return self.at(ravel(self.code, coordinates, self.shape))

    def at(self, place: Index) -> Value:
        """The element at a place in row-major order."""
        if not self.size:  # a rule may read what it will not choose
            return self.code.number(0, self.dtype)
        known = self, key(place), key(self.code.current)
        return self.code.once(known, lambda: self._element(place))

    def row(self, start: Index, length: int) -> list[Value]:
        """Some consecutive elements."""
        return [self.at(plus(start, offset)) for offset in range(length)]

    def reshaped(self, shape: Shape) -> Self:
        """The same elements in another shape."""
        other = copy.copy(self)
        other.shape = shape
        return other

    def store(self, buffer: Buffer) -> None:
        """Makes a buffer hold this array in the active runs. It must not `rearrange` the buffer."""
        self.copy_to(buffer)

    def copy_to(self, buffer: Buffer, start: "Array | None" = None, span: int = SPAN) -> None:
        """Writes every element of the active runs, from the buffer's place `start` on."""
        code, shape = self.code, self.shape
        # Row by row, coordinates need no division; but short rows would leave vectors half empty.
        if len(shape) < 2 or shape[-1] < span:
            shape = (self.size,)
        whole = shape[-1] - shape[-1] % span
        with code.each_run():
            for row in code.count(0, math.prod(shape[:-1])):
                outer = unravel(code, row, shape[:-1])
                for first, last in ((0, whole), (whole, shape[-1])):
                    width = min(span, last - first) or 1
                    for column in code.count(first, last, width):
                        elements = self.at(ravel(code, [*outer, ramp(code, column, width)], shape))
                        place = plus(row * shape[-1] + column, start.at(0) if start else 0)
                        memory.store_span(code, buffer, place, elements.widened(width))

    def copied(self, span: int = SPAN) -> "Table":
        """Its elements in new memory."""
        buffer = self.code.allocate(self.size, self.dtype)
        self.copy_to(buffer, span=span)
        return Table(self.code, self.shape, buffer)

    def computed(self) -> "Array":
        """The array in a form that is cheap to read many times."""
        return self

    def settled(self) -> "Array":
        """The array in registers if it is small, and in memory if its description is long."""
        if self.size > SMALL:
            return self if self._depth < _MAX_DEPTH else self.copied()
        return Registers(self.code, self.shape, self.dtype, self.row(0, self.size))

    def rebuilt(self, convert: Convert) -> "Array":
        """The same description, with `convert` applied to the arrays that it is made of."""
        return self

    def _element(self, place: Index) -> Value:
        raise NotImplementedError

    def _depend_on(self, aligned: Iterable["Array"], others: Iterable["Array"] = ()) -> None:
        sources = [(a, a.rearranges, 1) for a in aligned]
        sources += [(a, a.reads, _MOVE_DEPTH) for a in others]
        for array, rearranged, depth in sources:
            self.reads, self.rearranges = self.reads | array.reads, self.rearranges | rearranged
            self._depth = max(self._depth, array._depth + depth)


class Registers(Array):
    """A vector of runs for each element, so that to rearrange it costs nothing."""

    def __init__(self, code: Lanes, shape: Shape, dtype: np.dtype, values: list[Value]) -> None:
        super().__init__(code, shape, dtype)
        self.values = values

    def settled(self) -> Array:
        return self

    def _element(self, place: Index) -> Value:
        if isinstance(place, int):
            return self.code.own(self.values[place])
        return chosen(place, [self.code.own(value) for value in self.values])


class Repeated(Registers):
    """One number of each run, in every place of an array of any size."""

    def _element(self, place: Index) -> Value:
        return self.code.own(self.values[0])


class Given(Registers):
    """A small input that all runs share. Where the place is computed, it is read as a table."""

    def __init__(self, table: "Table") -> None:
        super().__init__(table.code, table.shape, table.dtype, table.row(0, table.size))
        self.table = table

    def _element(self, place: Index) -> Value:
        return super()._element(place) if isinstance(place, int) else self.table.at(place)


class Table(Array):
    """An array in memory."""

    def __init__(self, code: Lanes, shape: Shape, buffer: Buffer) -> None:
        super().__init__(code, shape, buffer.dtype)
        self.buffer, self.reads = buffer, frozenset([buffer])

    def row(self, start: Index, length: int) -> list[Value]:
        known = self, key(start), key(self.code.current), length
        return self.code.once(known, lambda: memory.load_row(self.code, self.buffer, start, length))

    def settled(self) -> Array:
        return Given(self) if self.buffer.shared and 4 < self.size <= SMALL else super().settled()

    def store(self, buffer: Buffer) -> None:
        if buffer is not self.buffer:
            self.copy_to(buffer)

    def _element(self, place: Index) -> Value:
        return memory.load(self.code, self.buffer, place)


class Formula(Array):
    """An array whose elements are computed when they are read, so that operations fuse.

    An element depends on the same place of the `aligned` arrays, and on any places of the `others`.
    """

    def __init__(
        self,
        code: Lanes,
        shape: Shape,
        dtype: np.dtype,
        element: Callable[[Index], Value],
        *,
        aligned: Iterable[Array] = (),
        others: Iterable[Array] = (),
    ) -> None:
        super().__init__(code, shape, dtype)
        self._formula = element
        self._depend_on(aligned, others)

    def computed(self) -> Array:
        return self.copied()

    def rebuilt(self, convert: Convert) -> Array:
        return self.copied()

    def _element(self, place: Index) -> Value:
        return self._formula(place)


class Patched(Array):
    """`base` with `patch` in it from the place `start` on, in the runs where that `applies`."""

    def __init__(self, base: Array, start: Array, patch: Array, applies: Array) -> None:
        super().__init__(base.code, base.shape, base.dtype)
        self.base, self.start, self.patch, self.applies = base, start, patch, applies
        self._depend_on([base], [patch])

    def row(self, start: Index, length: int) -> list[Value]:
        old = self.base.row(start, length)
        return [self._over(value, plus(start, offset)) for offset, value in enumerate(old)]

    def store(self, buffer: Buffer) -> None:
        code, applies = self.code, self.applies.at(0)
        self.base.store(buffer)
        if self.patch.size > SMALL:
            with code.only(applies):
                self.patch.copy_to(buffer, self.start)
        else:
            start = where(code.active & applies, self.start.at(0), buffer.size)
            memory.store_row(code, buffer, start, self.patch.row(0, self.patch.size))

    def rebuilt(self, convert: Convert) -> Array:
        parts = map(convert, (self.base, self.start, self.patch, self.applies))
        return Patched(*parts).reshaped(self.shape)

    def _element(self, place: Index) -> Value:
        return self._over(self.base.at(place), place)

    def _over(self, old: Value, place: Index) -> Value:
        offset = place - self.start.at(0)
        nearest = clip(offset, 0, self.patch.size - 1) if self.patch.size > 1 else 0
        return where(self.applies.at(0) & (offset == nearest), self.patch.at(nearest), old)


class Either(Array):
    """One of several arrays, which each run chooses as a whole."""

    def __init__(self, which: Array, cases: Sequence[Array]) -> None:
        super().__init__(which.code, cases[0].shape, cases[0].dtype)
        self.which, self.cases = which, cases
        self._depend_on(cases)

    def row(self, start: Index, length: int) -> list[Value]:
        rows = [case.row(start, length) for case in self.cases]
        return [chosen(self.which.at(0), values) for values in zip(*rows, strict=True)]

    def store(self, buffer: Buffer) -> None:
        for number, case in enumerate(self.cases):
            with self.code.only(self.which.at(0) == number):
                case.store(buffer)

    def copy_to(self, buffer: Buffer, start: Array | None = None, span: int = SPAN) -> None:
        for number, case in enumerate(self.cases):
            with self.code.restricted(self.code.active & (self.which.at(0) == number)):
                case.copy_to(buffer, start, span)

    def rebuilt(self, convert: Convert) -> Array:
        return Either(convert(self.which), [*map(convert, self.cases)]).reshaped(self.shape)

    def _element(self, place: Index) -> Value:
        return chosen(self.which.at(0), [case.at(place) for case in self.cases])


def scalar(code: Lanes, value: Value | int) -> Registers:
    """The array of no axes that holds one number of each run."""
    value = code.number(value)
    return Registers(code, (), value.dtype, [value])


def either(which: Array, cases: Sequence[Array]) -> Array:
    """`cases[which]`, for one number `which` of each run."""
    if all(case is cases[0] for case in cases):
        return cases[0]
    number = clip(which.at(0).astype(np.int32), 0, len(cases) - 1)
    return Either(scalar(which.code, number), cases)


def chosen(which: Value, values: Sequence[Value]) -> Value:
    """`values[which]`, lane by lane. It is the last for any larger number."""
    result = values[0]
    for number, value in enumerate(values[1:], 1):
        result = where(which >= number, value, result)
    return result
