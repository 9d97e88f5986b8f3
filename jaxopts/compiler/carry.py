"""What a loop hands from one turn to the next, and the proof that a table may be overwritten."""

from collections.abc import Iterable, Sequence

from jaxopts.compiler.arrays import Array, Registers, Table
from jaxopts.compiler.code import Cell, Value, where
from jaxopts.compiler.lanes import SMALL, Buffer, Lanes
from jaxopts.compiler.operations import Variable


class Carry:
    """Cells for a loop's small arrays, and a buffer for each large one.

    A large array stays in the buffer that it comes from if no other array needs that any more.
    Otherwise it is copied, once, before the loop.
    """

    def __init__(
        self, code: Lanes, first: Sequence[Array], varies: Sequence[bool], needed: Sequence[Array]
    ) -> None:
        self.code, self.first = code, first
        self.cells: dict[int, list[Cell]] = {}
        self.buffers: dict[int, Buffer] = {}
        for number, array in enumerate(first):
            if array.size <= SMALL:
                width = code.width if varies[number] else 1
                self.cells[number] = [Cell.holding(v, width) for v in array.row(0, array.size)]
                continue
            buffer = _reusable(array, [*needed, *first[:number], *first[number + 1 :]])
            self.buffers[number] = buffer or code.allocate_rows(array.shape, array.dtype)
            array.store(self.buffers[number])

    def get(self) -> list[Array]:
        """The arrays as they are now."""
        return [
            Table(self.code, array.shape, self.buffers[number])
            if number in self.buffers
            else Registers(
                self.code, array.shape, array.dtype, [c.get() for c in self.cells[number]]
            )
            for number, array in enumerate(self.first)
        ]

    def set(self, arrays: Sequence[Array], only: Value | None = None) -> None:
        """Replaces them in the active runs, or for a loop that they leave apart, `only` in some."""
        for number, cells in self.cells.items():
            for cell, value in zip(cells, arrays[number].row(0, len(cells)), strict=True):
                cell.set(value if only is None else where(only, value, cell.get()))
        waiting = {buffer: arrays[number] for number, buffer in self.buffers.items()}
        while waiting:
            for buffer, array in waiting.items():
                others = [other for key, other in waiting.items() if key is not buffer]
                if buffer not in _needed(others) | array.rearranges:
                    waiting.pop(buffer).store(buffer)
                    break
            else:  # each buffer is still needed, as in a swap, so one of their readers steps aside
                buffer = next(b for b, a in waiting.items() if _is_in_the_way(a, b, waiting))
                waiting[buffer] = waiting[buffer].copied()


def claimed(array: Array, live: dict[Variable, Array], needed: Sequence[Array]) -> Table | None:
    """An array in the buffer that it comes from, if that may be overwritten from now on.

    Any smaller arrays that are still to be read from the buffer, such as a row, step aside first.
    """
    buffer = _reusable(array, [*needed, *(a for a in live.values() if 2 * a.size > array.size)])
    if buffer is None:
        return None
    live.update({v: other.copied() for v, other in live.items() if buffer in other.reads})
    array.store(buffer)
    return Table(array.code, array.shape, buffer)


def _needed(arrays: Iterable[Array]) -> frozenset[Buffer]:
    return frozenset().union(*(array.reads for array in arrays))


def _reusable(array: Array, others: Iterable[Array]) -> Buffer | None:
    """A buffer that an array can be stored in while it is being computed from it."""
    fitting = {
        buffer.scratch: buffer
        for buffer in array.reads - array.rearranges - _needed(others)
        if buffer.scratch is not None and (buffer.size, buffer.dtype) == (array.size, array.dtype)
    }
    return fitting[min(fitting)] if fitting else None


def _is_in_the_way(array: Array, own: Buffer, buffers: Iterable[Buffer]) -> bool:
    return own in array.rearranges or any(b in array.reads for b in buffers if b is not own)
