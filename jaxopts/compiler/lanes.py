"""A group of runs that go through a program together, and the memory that they work in."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxopts.compiler.code import BOOL, INDEX, Cell, Code, Value, intrinsic
from jaxopts.compiler.indices import Shape

SMALL = 32
"""An array of up to this many elements is kept in registers, as a vector of runs for each."""

_CACHE_LINE = 64


class Target(NamedTuple):
    """What code is fitted to. None of it changes a result.

    Attributes:
        lanes: the runs in a group.
        permutes: the 32-bit numbers among which one x86 instruction picks for as many lanes; or 0.
        sector: the bytes that it reads at once, if rows are to be fitted to them; or 1.
        stops: whether loops give up after an interrupt, as `interrupts` describes.
    """

    lanes: int
    permutes: int = 0
    sector: int = 1
    stops: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Buffer:
    """Memory for one array of each run.

    Attributes:
        size: the number of elements in a run's array.
        dtype: their type.
        address: gives the pointer to the array of the run in a lane.
        shared: whether all runs have the same array.
        scratch: where it begins in the group's own memory, if it lies there. Then it may be
            overwritten, and each array is followed by `SMALL` spare elements, which take the
            writes that are to have no effect.
        padded: if there are gaps between the rows, the array's shape, and the distance from one
            row to the next.
    """

    size: int
    dtype: np.dtype
    address: Callable[[Value | int], str]
    shared: bool = False
    scratch: int | None = None
    padded: tuple[Shape, int] | None = None


class Lanes(Code):
    """Code for a group of `lanes` runs.

    A vector usually holds one number of each run. Large arrays are instead worked through one run
    at a time, inside `each_run`, and there a vector holds several elements of that run.

    Attributes:
        width: the runs that the code being written takes at once: all, or inside `alone` one.
        active: the runs that take the branch or the turn of a loop that is being written.
        current: the lane of the one run inside `each_run`, and otherwise None.
        lengths: those of loops, which the kernel reads from the pointer `%lengths`.
        scratch_bytes: the memory that the group needs, at the pointer `%scratch`.
    """

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.lanes = self.width = target.lanes
        self.target, self.scratch_bytes = target, 0
        self.lengths: list[int] = []
        self.active = self.number(True, BOOL)
        self.current: Value | int | None = None
        self._interrupts = self._interrupts_so_far() if target.stops else None

    def turns_as_input(self, turns: int) -> Value:
        """A loop's turns as an input, so that the same machine code serves any number of them."""
        pointer = self.advanced("%lengths", INDEX, len(self.lengths))
        self.lengths.append(turns)
        return Value(self, self.assign(f"load i32, ptr {pointer}"), INDEX)

    def stop_if_interrupted(self) -> None:
        """Leaves the kernel after an interrupt. At the end of a turn, this costs least."""
        if self._interrupts is not None and self.current is None:
            with self.when(self._interrupts_so_far() != self._interrupts):
                self.write("ret void")

    def _interrupts_so_far(self) -> Value:
        return Value(self, self.assign("load volatile i32, ptr @jaxopts_interrupts"), INDEX)

    def allocate(self, size: int, dtype: np.dtype) -> Buffer:
        """New scratch memory."""
        # With an odd number of lines between them, the runs' arrays don't evict each other.
        stride = (-(-(size + SMALL) * dtype.itemsize // _CACHE_LINE) | 1) * _CACHE_LINE
        start = self.scratch_bytes
        self.scratch_bytes += stride * self.lanes

        def address(lane: Value | int) -> str:
            lane = lane.astype(np.int64) if isinstance(lane, Value) else lane
            return self.advanced("%scratch", np.dtype(np.uint8), start + stride * lane)

        return Buffer(size, dtype, address, scratch=start)

    def allocate_rows(self, shape: Shape, dtype: np.dtype) -> Buffer:
        """New scratch memory for a table, in which a short row touches as few sectors as it can."""
        size, row_bytes = math.prod(shape), shape[-1] * dtype.itemsize
        unit = min(self.target.sector, 1 << (row_bytes - 1).bit_length())
        if shape[-1] > SMALL or not row_bytes % unit:
            return self.allocate(size, dtype)
        pitch = (row_bytes + -row_bytes % unit) // dtype.itemsize
        buffer = self.allocate((size + SMALL) // shape[-1] * pitch, dtype)
        return dataclasses.replace(buffer, size=size, padded=(shape, pitch))

    def advanced(self, pointer: str, dtype: np.dtype, count: Value | int) -> str:
        """The address that lies `count` elements after another. `count` is never negative."""
        offset = self.number(count, np.int64)
        offset = offset.view(f"u{offset.dtype.itemsize}").astype(np.int64)
        instruction = f"getelementptr [{dtype.itemsize} x i8], ptr {pointer}, {offset}"
        return self.once(instruction, lambda: self.assign(instruction))

    def own(self, value: Value) -> Value:
        """A vector of runs as it is, or inside `each_run` the current run's number in it."""
        return value if self.current is None else value.lane(self.current)

    @contextlib.contextmanager
    def restricted(self, active: Value) -> Iterator[None]:
        """Code in which only the `active` runs write to memory."""
        before, self.active = self.active, active
        yield
        self.active = before

    @contextlib.contextmanager
    def only(self, condition: Value) -> Iterator[None]:
        """Code for the active runs in which a condition holds. It is skipped if there are none."""
        active = self.active & condition
        with self.when(active.bits() != 0), self.restricted(active):
            yield

    @contextlib.contextmanager
    def each_run(self) -> Iterator[None]:
        """Code that is repeated for each active run."""
        if self.current is not None:
            with self.when(self.active):
                yield
            return
        waiting = Cell.holding(self.active.widened(self.width).bits())
        with self.repeat(lambda: waiting.get() != 0):
            lanes = waiting.get()
            waiting.set(lanes & (lanes - 1))
            lowest = intrinsic("cttz", lanes, flag="false").astype(INDEX)
            self.current = lowest if self.width > 1 else 0
            yield
            self.current = None

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Like `each_run`, for a whole program, which sees a group of only that run."""
        with self.each_run(), self.restricted(self.number(True, BOOL)):
            width, self.width = self.width, 1
            yield
            self.width = width
