"""The rules that read and write at computed places. They clamp or drop as JAX does.

Every index is clamped, even one that is promised to be in bounds, so none can leave its buffer.
"""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode as Mode

from jaxopts.compiler import arithmetic
from jaxopts.compiler.arrays import Array, Formula, Patched, Table, scalar
from jaxopts.compiler.code import Value, where
from jaxopts.compiler.indices import Index, Shape, clamped, contiguous, plus, ravel, unravel
from jaxopts.compiler.lanes import SMALL, Lanes
from jaxopts.compiler.operations import Operation
from jaxopts.compiler.shapes import Coordinates, by_coordinates, transposed
from jaxopts.compiler.unsupported import Unsupported

Combine = Callable[[Value, Value], Value]

Claim = Callable[[Array], Table | None]
"""Gives an array as a table that may be overwritten, if that takes no copy."""

COMBINERS: dict[str, Combine | None] = {
    "scatter": None,
    "scatter-add": arithmetic.add,
    "scatter-sub": operator.sub,
    "scatter-mul": operator.mul,
    "scatter-min": arithmetic.minimum,
    "scatter-max": arithmetic.maximum,
}


class _Window:
    """A block of an array that begins at the given indices, or as near to them as it fits.

    Attributes:
        fits: whether it begins exactly there.
        lane: the run that it is for, if it was made inside `each_run`.
    """

    def __init__(self, array: Array, sizes: Shape, indices: dict[int, Index]) -> None:
        self.array, self.sizes, self.code = array, sizes, array.code
        self.fits, corner = self.code.number(True, bool), []
        for axis, size in enumerate(sizes):
            index, slack = indices.get(axis, 0), array.shape[axis] - size
            if isinstance(index, Value):
                index, inside = clamped(index, slack)
                self.fits &= inside
            corner.append(index if slack else 0)
        self.first, self.lane = ravel(self.code, corner, array.shape), self.code.current
        self.length = contiguous(array.shape, sizes)

    def place(self, offsets: Coordinates) -> Index:
        """Where an element of the window lies in the array."""
        first = self.first
        if self.lane is None and isinstance(first, Value):  # it holds the windows of all runs
            first = self.code.own(first)
        return plus(first, ravel(self.code, offsets, self.array.shape))

    def read(self, offsets: Coordinates) -> Value:
        """An element. The others of its row are loaded with it, since they will be wanted too."""
        within = ravel(self.code, offsets, self.sizes)
        if not (isinstance(within, int) and 1 < self.length <= SMALL):
            return self.array.at(self.place(offsets))
        column = within % self.length
        start = self.place(unravel(self.code, within - column, self.sizes))
        return self.array.row(start, self.length)[column]

    def written(
        self, new: Array, applies: Value, claim: Claim, combine: Combine | None = None
    ) -> Array:
        """The array with `new` in the window, or combined with what is there.

        A few elements stay a patch beside the array. Many are stored at once, if nothing is in
        the way, since to read through a long patch is slow.
        """
        code, result, count = self.code, self.array, new.size // self.length
        if combine is not None:
            given, shape = new, self.sizes

            def combined(place: Index) -> Value:
                return combine(self.read(unravel(code, place, shape)), given.at(place))

            new = Formula(code, shape, new.dtype, combined)
        # Only what is in registers or in new memory is safe from the writes to come.
        new = new.settled() if new.size <= SMALL else new.copied()
        table = claim(self.array) if new.size > SMALL else None
        if table is None and count > SMALL:
            table = self.array.copied()

        def patched(array: Array, start: Index) -> Array:
            first = scalar(code, self.place(unravel(code, start, self.sizes)))
            row = new if count == 1 else part(new, start, (self.length,)).settled()
            return Patched(array, first, row.reshaped((self.length,)), scalar(code, applies))

        if table is None:
            return functools.reduce(patched, range(0, new.size, self.length), result)
        for start in code.count(0, new.size, self.length):
            patched(table, start).store(table.buffer)
        return Table(code, table.shape, table.buffer)


def part(array: Array, start: Index, shape: Shape) -> Array:
    """The consecutive elements of an array from `start` on, in a shape."""
    first = scalar(array.code, start)

    def element(place: Index) -> Value:
        return array.at(plus(start if isinstance(start, int) else first.at(0), place))

    return Formula(array.code, shape, array.dtype, element, others=[array])


def dynamic_slice(code: Lanes, op: Operation, array: Array, *starts: Array) -> Array:
    """`lax.dynamic_slice`."""
    (result,) = op.outputs
    if result.shape == array.shape:
        return array

    def element(at: Coordinates) -> Value:
        return _Window(array, result.shape, _by_axis(starts)).read(at)

    return by_coordinates(code, result, [array], element)


def dynamic_update(
    code: Lanes, op: Operation, claim: Claim, array: Array, new: Array, *starts: Array
) -> Array:
    """`lax.dynamic_update_slice`."""
    if not new.size:
        return array
    return _Window(array, new.shape, _by_axis(starts)).written(new, code.number(True, bool), claim)


def gather(code: Lanes, op: Operation, array: Array, indices: Array) -> Array:
    """`lax.gather`."""
    (result,), axes, mode = op.outputs, op.params["dimension_numbers"], op.params["mode"]
    if mode == Mode.ONE_HOT:
        raise Unsupported("gather in the mode one_hot")
    source = array.computed() if result.size > SMALL else array
    if math.prod(op.params["slice_sizes"]) > 1:  # or each element would compute its indices anew
        indices = indices.computed()
    spread = _others(len(array.shape), axes.collapsed_slice_dims, axes.operand_batching_dims)
    batch = _others(len(result.shape), axes.offset_dims)
    paired = dict(zip(axes.operand_batching_dims, axes.start_indices_batching_dims, strict=True))

    def element(at: Coordinates) -> Value:
        starts = _starts(indices, [at[axis] for axis in batch], axes.start_index_map, paired)
        window = _Window(source, tuple(op.params["slice_sizes"]), starts)
        offsets = dict(zip(spread, (at[axis] for axis in axes.offset_dims), strict=True))
        value = window.read([offsets.get(axis, 0) for axis in range(len(array.shape))])
        if mode == Mode.FILL_OR_DROP:
            return where(window.fits, value, _filler(op.params["fill_value"]))
        return value

    return by_coordinates(code, result, [source, indices], element)


def scatter(
    code: Lanes, op: Operation, claim: Claim, array: Array, indices: Array, updates: Array
) -> Array:
    """`lax.scatter` and its relatives, which write their windows in order."""
    axes, combine = op.params["dimension_numbers"], COMBINERS[op.name]
    if combine is None and op.params["update_jaxpr"] is not None:
        raise Unsupported("the operation .at[].apply")
    if not (updates.size and array.size):
        return array
    spread = _others(len(array.shape), axes.inserted_window_dims, axes.operand_batching_dims)
    lengths = dict(zip(spread, (updates.shape[n] for n in axes.update_window_dims), strict=True))
    sizes = tuple(lengths.get(axis, 1) for axis in range(len(array.shape)))
    paired = dict(zip(axes.operand_batching_dims, axes.scatter_indices_batching_dims, strict=True))
    if (count := math.prod(indices.shape[:-1])) > 1:  # an early window may overwrite their source
        indices, updates = (x.copied() if x.reads & array.reads else x for x in (indices, updates))
    order = [*_others(len(updates.shape), axes.update_window_dims), *axes.update_window_dims]
    windows = transposed(updates, order) if order != sorted(order) else updates

    def written(array: Array, number: Index, claim: Claim) -> Array:
        at = unravel(code, number, indices.shape[:-1])
        starts = _starts(indices, at, axes.scatter_dims_to_operand_dims, paired)
        window = _Window(array, sizes, starts)
        new = windows if count == 1 else part(windows, number * math.prod(sizes), sizes)
        applies = window.fits | (op.params["mode"] == Mode.CLIP)
        return window.written(new.reshaped(sizes), applies, claim, combine)

    if count <= SMALL:
        for number in range(count):
            array = written(array, number, claim).settled()
        return array
    table = claim(array) or array.copied()
    for turn in code.count(0, count):
        written(table, turn, lambda _: table).store(table.buffer)
    return Table(code, table.shape, table.buffer)


def _starts(
    indices: Array, at: Coordinates, axes: Sequence[int], paired: dict[int, int]
) -> dict[int, Index]:
    """Where one window begins on each axis, those that `vmap` has paired with the indices too."""
    starts: dict[int, Index] = {axis: indices[[*at, n]] for n, axis in enumerate(axes)}
    return starts | {axis: at[other] for axis, other in paired.items()}


def _by_axis(starts: Sequence[Array]) -> dict[int, Index]:
    return {axis: start.at(0) for axis, start in enumerate(starts)}


def _others(rank: int, *taken: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if not any(axis in axes for axes in taken)]


def _filler(value: Any) -> Any:
    if not isinstance(value, numbers.Number | np.generic | np.ndarray):
        raise Unsupported(f"gather with the fill value {value}")
    return value
