"""The rules that move elements about, each of which says where an element comes from."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxopts.compiler.arrays import Array, Formula, Registers, Repeated, Table, chosen
from jaxopts.compiler.code import Value, where
from jaxopts.compiler.indices import Index, Shape, clip, plus, times, unravel
from jaxopts.compiler.lanes import SMALL, Buffer, Lanes
from jaxopts.compiler.operations import Operation, Variable

Coordinates = list[Index]


def by_coordinates(
    code: Lanes, result: Variable, sources: Sequence[Array], element: Callable[[Coordinates], Value]
) -> Formula:
    """The array whose element at some coordinates is computed from any places of the sources."""

    def at(place: Index) -> Value:
        return element(unravel(code, place, result.shape))

    return Formula(code, result.shape, result.dtype, at, others=sources)


def broadcast(array: Array, shape: Shape, axes: Sequence[int] | None = None) -> Array:
    """Repeats an array, whose axes become `axes` of `shape`; by default, the same ones."""
    code = array.code
    if array.size == math.prod(shape):
        return array if array.shape == shape else array.reshaped(shape)
    if array.size == 1 or isinstance(array, Repeated):
        return Repeated(code, shape, array.dtype, [array.at(0)])
    source, kept = array.computed(), range(len(shape)) if axes is None else axes
    result = Variable(shape, array.dtype)
    return by_coordinates(code, result, [source], lambda at: source[[at[axis] for axis in kept]])


def constant(code: Lanes, op: Operation) -> Array:
    """An array that is part of the code."""
    value = op.params["value"]
    if value.size <= SMALL:
        return Registers(
            code, value.shape, value.dtype, [code.number(x, x.dtype) for x in value.flat]
        )
    name, content = f"@constant{len(code.declarations)}", value.tobytes().hex("\\")
    definition = f'private constant [{value.nbytes} x i8] c"\\{content}", align 16'
    code.declarations[f"{name} = {definition}"] = None
    return Table(code, value.shape, Buffer(value.size, value.dtype, lambda _: name, shared=True))


def iota(code: Lanes, op: Operation) -> Array:
    """Each element's coordinate along an axis."""
    (result,), axis = op.outputs, op.params["dimension"]
    return by_coordinates(code, result, [], lambda at: code.number(at[axis]).astype(result.dtype))


def reshape(code: Lanes, op: Operation, array: Array) -> Array:
    """The same elements, after the transposition that `lax.reshape` may ask for."""
    if op.name == "reshape" and (order := op.params["dimensions"]) is not None:
        array = transposed(array, order)
    return array.reshaped(op.outputs[0].shape)


def transposed(array: Array, order: Sequence[int]) -> Array:
    """An array with its axes in another order."""
    result = Variable(tuple(array.shape[axis] for axis in order), array.dtype)
    inverse = np.argsort(order).tolist()
    return by_coordinates(array.code, result, [array], lambda at: array[[at[n] for n in inverse]])


def strided(array: Array, result: Variable, starts: Sequence[int], steps: Sequence[int]) -> Array:
    """Evenly spaced elements along each axis."""

    def element(at: Coordinates) -> Value:
        moves = zip(at, steps, starts, strict=True)
        return array[[_moved(n, int(step), int(start)) for n, step, start in moves]]

    return by_coordinates(array.code, result, [array], element)


def _moved(count: Index, step: int, start: int) -> Index:
    return plus(times(count, step), start) if step > 0 else start + count * step


def static_slice(code: Lanes, op: Operation, array: Array) -> Array:
    """`lax.slice`."""
    steps = op.params["strides"] or [1] * len(array.shape)
    return strided(array, op.outputs[0], op.params["start_indices"], steps)


def reverse(code: Lanes, op: Operation, array: Array) -> Array:
    """`lax.rev`."""
    steps = [-1 if axis in op.params["dimensions"] else 1 for axis in range(len(array.shape))]
    starts = [(size - 1) * (step < 0) for size, step in zip(array.shape, steps, strict=True)]
    return strided(array, op.outputs[0], starts, steps)


def split(code: Lanes, op: Operation, array: Array) -> list[Array]:
    """`lax.split`, and `unstack`, whose pieces lose the axis."""
    axis, pieces, starts = op.params["axis"], [], [0] * len(array.shape)
    for result, size in zip(op.outputs, op.params.get("sizes", itertools.repeat(1)), strict=False):
        piece = Variable(_replaced(array.shape, axis, int(size)), array.dtype)
        pieces.append(strided(array, piece, starts, [1] * len(starts)).reshaped(result.shape))
        starts = list(_replaced(starts, axis, starts[axis] + size))
    return pieces


def concatenate(code: Lanes, op: Operation, *arrays: Array) -> Array:
    """`lax.concatenate`, and `stack`, whose pieces gain the axis."""
    (result,), axis = op.outputs, op.params["axis" if op.name == "stack" else "dimension"]
    if op.name == "stack":
        arrays = tuple(array.reshaped(_replaced(result.shape, axis, 1)) for array in arrays)
    starts = list(itertools.accumulate((array.shape[axis] for array in arrays), initial=0))

    def element(at: Coordinates) -> Value:
        def from_piece(number: int) -> Value:
            position = clip(at[axis] - starts[number], 0, arrays[number].shape[axis] - 1)
            return arrays[number][_replaced(at, axis, position)]

        which: Index = sum(_as_index(at[axis] >= start) for start in starts[1:-1])
        if isinstance(which, int):
            return from_piece(which)
        return chosen(which, [from_piece(number) for number in range(len(arrays))])

    return by_coordinates(code, result, arrays, element)


def tile(code: Lanes, op: Operation, array: Array) -> Array:
    """`jnp.tile`: a broadcast along a new axis before each of the array's."""
    shape = tuple(itertools.chain(*zip(op.params["reps"], array.shape, strict=True)))
    return broadcast(array, shape, range(1, len(shape), 2)).reshaped(op.outputs[0].shape)


def pad(code: Lanes, op: Operation, array: Array, filler: Array) -> Array:
    """`lax.pad`."""
    if not array.size:
        return broadcast(filler, op.outputs[0].shape)

    def element(at: Coordinates) -> Value:
        inside, source = code.number(True, bool), []
        for n, size, (low, _, gap) in zip(
            at, array.shape, op.params["padding_config"], strict=True
        ):
            shifted, step = n - int(low), int(gap) + 1
            nearest = clip(shifted, 0, (size - 1) * step)
            source.append(nearest // step if isinstance(nearest, int) else nearest / step)
            inside &= source[-1] * step == shifted
        return where(inside, array[source], filler.at(0))

    return by_coordinates(code, op.outputs[0], [array], element)


def bitcast(code: Lanes, op: Operation, array: Array) -> Array:
    """The same bytes in another type. Where the sizes differ, the narrow type has one more axis."""
    (result,), old = op.outputs, array.dtype.itemsize
    new = result.dtype.itemsize

    def element(place: Index) -> Value:
        if new <= old:
            whole, part = unravel(code, place, (array.size, old // new))
            bits = array.at(whole).view(f"u{old}")
            return (bits >> code.number(part * 8 * new).astype(bits.dtype)).astype(f"u{new}")
        bits = code.number(0, f"u{new}")
        for part in range(new // old):
            piece = array.at(plus(times(place, new // old), part))
            bits |= piece.view(f"u{old}").astype(bits.dtype) << 8 * old * part
        return bits

    return Formula(
        code, result.shape, result.dtype, lambda n: element(n).view(result.dtype), others=[array]
    )


def _replaced(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return *items[:axis], item, *items[axis + 1 :]


def _as_index(flag: Value | bool) -> Any:
    return flag.astype(np.int32) if isinstance(flag, Value) else int(flag)
