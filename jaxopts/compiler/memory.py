"""Loads and stores. A place must lie inside its array: the callers have clamped it."""

from collections.abc import Sequence

import numpy as np

from jaxopts.compiler.code import BOOL, INDEX, Value, shuffle, type_of, vector, where
from jaxopts.compiler.indices import Index, Ramp, Shape, plus, ravel, unravel
from jaxopts.compiler.lanes import SMALL, Buffer, Lanes

_BLOCK = 4
"""Rows move between memory and vectors of runs in square blocks of this side."""

_PERMUTATIONS = {8: "avx2.permd", 16: "avx512.permvar.si.512"}


def load(code: Lanes, buffer: Buffer, place: Index) -> Value:
    """The element at a place, in each lane."""
    lanes = _Addresses(code, buffer, place)
    if isinstance(place, Ramp) and place.stride == 1 and not buffer.padded:
        return _load(code, buffer, lanes.of(0), place.width).astype(buffer.dtype)
    is_short = buffer.shared and buffer.size <= SMALL and buffer.dtype.itemsize == 4
    if is_short and isinstance(place, Value) and place.width == code.target.permutes:
        return _permuted(_load(code, buffer, buffer.address(0), buffer.size), place)
    return lanes.gathered(0)


def load_row(code: Lanes, buffer: Buffer, start: Index, length: int) -> list[Value]:
    """The elements from `start` on. Each lane loads several at once, and they are transposed."""
    lanes = _Addresses(code, buffer, start)
    row: dict[int, Value] = {}
    for offset in _blocks(length, lanes):
        pieces = [_load(code, buffer, lanes.of(n, offset), _BLOCK) for n in range(lanes.count)]
        columns = _transposed([_joined(pieces[lane::_BLOCK]) for lane in range(_BLOCK)])
        row |= {n: column.astype(buffer.dtype) for n, column in enumerate(columns, offset)}
    return [row[n] if n in row else lanes.gathered(n) for n in range(length)]


def store_row(code: Lanes, buffer: Buffer, start: Index, row: Sequence[Value]) -> None:
    """Writes each run's elements from `start` on."""
    lanes, left = _Addresses(code, buffer, start), set(range(len(row)))
    row = [value.astype(_stored(buffer.dtype)).widened(lanes.count) for value in row]
    for offset in _blocks(len(row), lanes):
        left -= set(range(offset, offset + _BLOCK))
        columns = _transposed(row[offset : offset + _BLOCK])
        for lane in range(lanes.count):
            joined, first = columns[lane % _BLOCK], lane - lane % _BLOCK
            piece = shuffle(joined, joined, range(first, first + _BLOCK))
            _store(code, lanes.of(lane, offset), piece)
    for offset in sorted(left):
        for lane in range(lanes.count):
            _store(code, lanes.of(lane, offset), row[offset].lane(lane))


def store_span(code: Lanes, buffer: Buffer, start: Index, elements: Value) -> None:
    """Inside `each_run`, writes a vector of consecutive elements of the current run."""
    lanes, elements = _Addresses(code, buffer, start), elements.astype(_stored(buffer.dtype))
    pieces = [*map(elements.lane, range(elements.width))] if buffer.padded else [elements]
    for offset, piece in enumerate(pieces):
        _store(code, lanes.of(0, offset), piece)


class _Addresses:
    """The address of a place in each of `count` lanes, which is 1 if it is the same in all."""

    def __init__(self, code: Lanes, buffer: Buffer, place: Index) -> None:
        self.code, self.buffer, self.place = code, buffer, place
        self.per_run = not buffer.shared and code.current is None
        self.count = code.width if self.per_run else getattr(place, "width", 1)

    def of(self, lane: int, offset: int = 0) -> str:
        """The address `offset` elements after one lane's place."""
        code, dtype = self.code, self.buffer.dtype
        array = self.buffer.address(lane if code.current is None else code.current)
        place = self._place(lane)
        if self.buffer.padded:
            place, offset = _past_the_gaps(code, *self.buffer.padded, place, offset)
        return code.advanced(code.advanced(array, dtype, place), dtype, offset)

    def gathered(self, offset: int) -> Value:
        """The element `offset` after each lane's place."""
        loads = (_load(self.code, self.buffer, self.of(n, offset)) for n in range(self.count))
        return vector(list(loads)).astype(self.buffer.dtype)

    def _place(self, lane: int) -> Index:
        if isinstance(self.place, Ramp):
            return plus(self.place.first, lane * self.place.stride)
        return self.place if isinstance(self.place, int) else self.place.lane(lane)


def _permuted(table: Value, places: Value) -> Value:
    """A vector's elements at some places, with one instruction for each register that it fills."""
    code, width, words = table.code, places.width, table.view(INDEX)
    function = f"{places.type} @llvm.x86.{_PERMUTATIONS[width]}"
    code.declarations[f"declare {function}({places.type}, {places.type})"] = None

    def among(first: int) -> Value:
        part = shuffle(words, words, [min(first + n, table.width - 1) for n in range(width)])
        return code.value(INDEX, width, f"call {function}({part}, {places})")

    result = among(0)
    for first in range(width, table.width, width):
        result = where(places >= first, among(first), result)
    return result.view(table.dtype)


def _past_the_gaps(
    code: Lanes, shape: Shape, pitch: int, place: Index, offset: int
) -> tuple[Index, int]:
    """A place and an offset in padded rows. A known column stays an offset, so that loads merge."""
    *row, column = unravel(code, place, shape)
    if isinstance(column, int) and column + offset < shape[-1]:
        return ravel(code, [*row, 0], (*shape[:-1], pitch)), column + offset
    return ravel(code, unravel(code, plus(place, offset), shape), (*shape[:-1], pitch)), 0


def _load(code: Lanes, buffer: Buffer, address: str, width: int = 1) -> Value:
    stored = _stored(buffer.dtype)
    name = code.assign(f"load {type_of(stored, width)}, ptr {address}, align {stored.itemsize}")
    return Value(code, name, stored, width)


def _store(code: Lanes, address: str, value: Value) -> None:
    code.write(f"store {value}, ptr {address}, align {value.dtype.itemsize}")


def _stored(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.uint8) if dtype == BOOL else dtype


def _blocks(length: int, lanes: _Addresses) -> list[int]:
    """Where a row's blocks begin. The last may overlap another, but one element is not worth it."""
    joinable = lanes.count >= _BLOCK and lanes.count.bit_count() == 1
    if not joinable or length < _BLOCK or lanes.buffer.padded:
        return []
    return [min(offset, length - _BLOCK) for offset in range(0, length - 1, _BLOCK)]


def _joined(pieces: Sequence[Value]) -> Value:
    if len(pieces) == 1:
        return pieces[0]
    first, second = _joined(pieces[: len(pieces) // 2]), _joined(pieces[len(pieces) // 2 :])
    return shuffle(first, second, range(2 * first.width))


def _transposed(vectors: Sequence[Value]) -> list[Value]:
    """Transposes each 4 × 4 block of four vectors, with the shuffles that processors have."""
    a, b, c, d = vectors

    def mixed(x: Value, y: Value, *pattern: int) -> Value:
        lanes = [p % _BLOCK + x.width * (p >= _BLOCK) for p in pattern]
        return shuffle(x, y, [first + n for first in range(0, x.width, _BLOCK) for n in lanes])

    low = mixed(a, b, 0, 4, 1, 5), mixed(c, d, 0, 4, 1, 5)
    high = mixed(a, b, 2, 6, 3, 7), mixed(c, d, 2, 6, 3, 7)
    return [mixed(*half, *pair) for half in (low, high) for pair in ((0, 1, 4, 5), (2, 3, 6, 7))]
