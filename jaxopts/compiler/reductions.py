"""The rules that combine elements along axes. Their order depends on one run's shapes alone."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from jaxopts.compiler import arithmetic, memory
from jaxopts.compiler.arrays import SPAN, Array, Table
from jaxopts.compiler.code import Cell, Value, shuffle, where
from jaxopts.compiler.indices import Index, plus, ramp, ravel, unravel
from jaxopts.compiler.lanes import SMALL, Lanes
from jaxopts.compiler.operations import Operation, Variable
from jaxopts.compiler.shapes import Coordinates, by_coordinates

State = tuple[Value, ...]

_BLOCK = 8 * SPAN
"""A long sum of floats is rounded like one of this many, however long it is."""


@dataclasses.dataclass(frozen=True)
class Fold:
    """How a reduction works.

    Attributes:
        merge: combines the states of two parts.
        empty: gives the result for no elements, in a type.
        begin: gives the state of one element and its position.
        end: gives the result of a state.
    """

    merge: Callable[[State, State], State]
    empty: Callable[[np.dtype], object]
    begin: Callable[[Value, Value], State] = lambda value, _: (value,)
    end: Callable[[State], Value] = operator.itemgetter(0)


def _simple(combine: Callable[[Value, Value], Value], empty: int) -> Fold:
    return Fold(lambda a, b: (combine(a[0], b[0]),), lambda dtype: np.array(empty).astype(dtype))


def _extreme(beats: Callable[[Value, Value], Value], worst: int) -> Fold:
    """The maximum or minimum. To note a NaN on the side takes a third of the instructions."""

    def empty(dtype: np.dtype) -> object:
        if dtype.kind in "iu":
            return np.iinfo(dtype).max if worst > 0 else np.iinfo(dtype).min
        return worst * np.inf if dtype.kind == "f" else worst > 0

    return Fold(
        merge=lambda a, b: (where(beats(a[0], b[0]), a[0], b[0]), a[1] | b[1]),
        empty=empty,
        begin=lambda value, _: (value, value != value),
        end=lambda s: where(s[1], np.nan, s[0]) if s[0].dtype.kind == "f" else s[0],
    )


def _position(beats: Callable[[Value, Value], Value]) -> Fold:
    """Where the maximum or minimum first stands, or else the first NaN."""

    def merge(a: State, b: State) -> State:
        a_is_nan, b_is_nan = a[0] != a[0], b[0] != b[0]
        tied = (a[0] == b[0]) | a_is_nan & b_is_nan
        wins = where(tied, b[1] < a[1], beats(b[0], a[0]) | b_is_nan)
        return where(wins, b[0], a[0]), where(wins, b[1], a[1])

    return Fold(merge, lambda _: 0, lambda *both: both, operator.itemgetter(1))


FOLDS = {
    "reduce_sum": _simple(arithmetic.add, 0),
    "reduce_prod": _simple(operator.mul, 1),
    "reduce_and": _simple(operator.and_, -1),
    "reduce_or": _simple(operator.or_, 0),
    "reduce_xor": _simple(operator.xor, 0),
    "reduce_max": _extreme(operator.gt, worst=-1),
    "reduce_min": _extreme(operator.lt, worst=1),
    "argmax": _position(operator.gt),
    "argmin": _position(operator.lt),
}


def reduce(code: Lanes, op: Operation, array: Array) -> Array:
    """Any of the `FOLDS`."""
    axes = sorted(op.params["axes"])
    kept = [axis for axis in range(len(array.shape)) if axis not in axes]

    def term(outer: Coordinates, inner: Coordinates) -> Value:
        position = ravel(code, inner, sizes)
        if kept == list(range(len(kept))) and (length := math.prod(sizes)) <= SMALL:
            first = ravel(code, [*outer, *[0] * len(axes)], array.shape)
            return array.row(first, length)[position]  # type: ignore[index]
        return array[_in_order([*kept, *axes], [*outer, *inner])]

    sizes = tuple(array.shape[axis] for axis in axes)
    return _folded(code, FOLDS[op.name], op.outputs[0], [array], sizes, term)


def dot(code: Lanes, op: Operation, left: Array, right: Array) -> Array:
    """`lax.dot_general`, always in full precision."""
    (result,), (summed, paired) = op.outputs, op.params["dimension_numbers"]
    arrays = left.computed(), right.computed()
    free = [
        [axis for axis in range(len(array.shape)) if axis not in (*summed[side], *paired[side])]
        for side, array in enumerate(arrays)
    ]

    def term(outer: Coordinates, inner: Coordinates) -> Value:
        pairs, rest = outer[: len(paired[0])], outer[len(paired[0]) :]
        factors = []
        for side, own in enumerate((rest[: len(free[0])], rest[len(free[0]) :])):
            at = _in_order([*paired[side], *free[side], *summed[side]], [*pairs, *own, *inner])
            factors.append(arithmetic.convert(arrays[side][at], result.dtype))
        return factors[0] * factors[1]

    sizes = tuple(left.shape[axis] for axis in summed[0])
    return _folded(code, FOLDS["reduce_sum"], result, arrays, sizes, term)


def _folded(
    code: Lanes,
    fold: Fold,
    result: Variable,
    sources: Sequence[Array],
    sizes: tuple[int, ...],
    term: Callable[[Coordinates, Coordinates], Value],
) -> Array:
    """The array of the folds of `term` over all inner coordinates within `sizes`."""
    count = math.prod(sizes)

    def element(outer: Coordinates) -> Value:
        def state(position: Index) -> State:
            return fold.begin(term(outer, unravel(code, position, sizes)), code.number(position))

        if not count:
            return code.number(fold.empty(result.dtype), result.dtype)
        if count <= SMALL:
            return fold.end(functools.reduce(fold.merge, map(state, range(count)))).astype(
                result.dtype
            )
        if fold is FOLDS["reduce_sum"] and result.dtype.kind == "f" and count >= 2 * _BLOCK:
            return _in_blocks(code, count, state)
        return fold.end(_in_a_loop(code, fold, count, state)).astype(result.dtype)

    formula = by_coordinates(code, result, sources, element)
    if count > SMALL:
        return formula.copied(span=1)
    # Unrolled over the runs, a small result of a large array would be a great deal of code.
    # One of small arrays must stay out of memory, or it would not be shared as `uniformity` says.
    largest = max(source.size for source in sources)
    return formula.copied() if result.size <= SMALL < largest else formula


def _in_a_loop(code: Lanes, fold: Fold, count: int, state: Callable[[Index], State]) -> State:
    """Folds one run's elements a vector at a time, and then that vector."""
    cells = [Cell.holding(value, SPAN) for value in state(ramp(code, 0, SPAN))]
    for position in code.count(SPAN, count - count % SPAN, SPAN):
        merged = fold.merge(tuple(cell.get() for cell in cells), state(ramp(code, position, SPAN)))
        for cell, value in zip(cells, merged, strict=True):
            cell.set(value)
    total = tuple(cell.get() for cell in cells)
    if left := count % SPAN:  # the last vector overlaps the one before
        merged = fold.merge(total, state(ramp(code, count - SPAN, SPAN)))
        lanes = [lane + SPAN * (lane >= SPAN - left) for lane in range(SPAN)]
        total = tuple(shuffle(old, new, lanes) for old, new in zip(total, merged, strict=True))
    width = SPAN
    while width := width // 2:
        moved = [(lane + width) % SPAN for lane in range(SPAN)]
        total = fold.merge(total, tuple(shuffle(value, value, moved) for value in total))
    return tuple(value.lane(0) for value in total)


def running_sum(code: Lanes, op: Operation, array: Array) -> Array:
    """`lax.cumsum` along long rows of integers, whose order of addition doesn't matter."""
    buffer, length = code.allocate(array.size, array.dtype), array.shape[-1]
    zero = code.number(0, array.dtype).widened(SPAN)

    def sums(row: Index, column: Index, before: Value, skipped: int = 0) -> Value:
        place = ravel(
            code, [*unravel(code, row, array.shape[:-1]), ramp(code, column, SPAN)], array.shape
        )
        values = array.at(place).widened(SPAN)
        values = shuffle(values, zero, range(skipped, skipped + SPAN))
        for shift in (1 << power for power in range((SPAN - 1).bit_length())):
            values += shuffle(zero, values, range(SPAN - shift, 2 * SPAN - shift))
        values += before
        first = plus(row * length, column + skipped)
        memory.store_span(code, buffer, first, values)  # what juts out is overwritten, or spare
        return shuffle(values, values, [SPAN - 1] * SPAN)

    with code.each_run():
        for row in code.count(0, array.size // length):
            total = Cell.holding(zero)
            for column in code.count(0, length - length % SPAN, SPAN):
                total.set(sums(row, column, total.get()))
            if length % SPAN:
                sums(row, length - SPAN, total.get(), skipped=-length % SPAN)
    return Table(code, array.shape, buffer)


def _in_blocks(code: Lanes, count: int, state: Callable[[Index], State]) -> Value:
    """Sums blocks of elements, and adds those up without losing what each addition rounds off."""

    def block(start: Index, length: int) -> Value:
        return _in_a_loop(code, FOLDS["reduce_sum"], length, lambda at: state(plus(at, start)))[0]

    first = _BLOCK + count % _BLOCK
    total = Cell.holding(block(0, first))
    lost = Cell.holding(code.number(0, total.dtype))
    for start in code.count(first, count, _BLOCK):
        new_total, new_lost = arithmetic.two_sum(total.get(), block(start, _BLOCK) + lost.get())
        total.set(new_total)
        lost.set(where(new_lost == new_lost, new_lost, 0))
    return total.get()


def _in_order(axes: Sequence[int], coordinates: Coordinates) -> Coordinates:
    return [coordinates[axes.index(axis)] for axis in range(len(axes))]
