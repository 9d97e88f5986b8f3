"""The function that takes one group of runs through a whole program."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxopts.compiler import memory
from jaxopts.compiler.arrays import Table
from jaxopts.compiler.code import Value, vector, where
from jaxopts.compiler.control import emit
from jaxopts.compiler.indices import Shape
from jaxopts.compiler.lanes import Buffer, Lanes, Target
from jaxopts.compiler.operations import Program, Variable
from jaxopts.compiler.program import flatten

_HEADER = "define internal void @run_group(ptr %buffers, i64 %first, ptr noalias %scratch) #0"
_COUNT = np.dtype(np.int64)


@dataclasses.dataclass(frozen=True)
class Signature:
    """The `jaxpr` of one run, the batch `axes` of each input, and the outputs that are `kept`."""

    jaxpr: Any
    axes: tuple[tuple[int, ...], ...]
    kept: tuple[int, ...]

    @functools.cached_property
    def program(self) -> Program:
        """The jaxpr, flattened."""
        return flatten(self.jaxpr)

    @property
    def buffers(self) -> int:
        """The arrays that a kernel is given: the batch's sizes, the inputs and the outputs."""
        return 1 + len(self.axes) + len(self.kept)


class Call(NamedTuple):
    """A target's rule that lowers a call, the bytes that it needs besides, and its loops' turns."""

    lowering: Callable[..., Any]
    extra_results: list[Shape]
    lengths: Sequence[int] = ()


class Kernel(NamedTuple):
    """The LLVM text of `run_group`, the runs in a group, and the scratch memory that one needs.

    `run_group` takes the runs from number `first` on. `buffers` lists the addresses of the batch's
    sizes, the inputs and the outputs. The sizes are int32: the number of runs, the length of each
    batch axis, and the `lengths` of its loops. So one kernel serves any batch and any steps.
    """

    text: str
    lanes: int
    scratch_bytes: int
    lengths: Sequence[int] = ()


@functools.lru_cache(maxsize=64)
def write_kernel(signature: Signature, target: Target) -> Kernel:
    """The kernel for a target."""
    program, axes, kept = signature.program, signature.axes, signature.kept
    code, lanes = Lanes(target), target.lanes
    rank = 1 + max(max(own, default=-1) for own in axes)
    pointers = [
        code.assign(f"load ptr, ptr {code.advanced('%buffers', _COUNT, number)}")
        for number in range(signature.buffers)
    ]
    code.write(f"%lengths = getelementptr i32, ptr {pointers[0]}, i32 {1 + rank}")
    counts = Buffer(1 + rank, np.dtype(np.int32), lambda _: pointers[0], shared=True)
    runs, *sizes = (size.astype(_COUNT) for size in memory.load_row(code, counts, 0, 1 + rank))
    numbers = Value(code, "%first", _COUNT) + vector([code.number(n, _COUNT) for n in range(lanes)])
    # Lanes past the end of the batch repeat its last run, in scratch memory of their own.
    real = numbers < runs
    rest, coordinates = where(real, numbers, runs - 1), {}
    for axis in reversed(range(rank)):
        rest, coordinates[axis] = rest / sizes[axis], rest % sizes[axis]

    def buffer(pointer: str, variable: Variable, own: Sequence[int]) -> Buffer:
        row = code.number(0, _COUNT)
        for axis in own:
            row = row * sizes[axis] + coordinates[axis]
        starts = row * variable.size

        def address(lane: Value | int) -> str:
            return code.advanced(pointer, variable.dtype, starts.lane(lane))

        return Buffer(variable.size, variable.dtype, address, shared=not own)

    inputs = [
        Table(code, variable.shape, buffer(pointer, variable, own)).settled()
        for pointer, variable, own in zip(pointers[1:], program.inputs, axes, strict=False)
    ]
    results = emit(code, program, inputs)
    with code.restricted(real):
        for pointer, number in zip(pointers[1 + len(axes) :], kept, strict=True):
            results[number].copy_to(buffer(pointer, program.outputs[number], range(rank)))
    return Kernel(code.text(_HEADER), lanes, code.scratch_bytes, code.lengths)
