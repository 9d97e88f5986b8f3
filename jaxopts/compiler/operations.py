"""A program: a flat list of operations, in which only loops and branches hold further programs."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from jax.extend import source_info_util

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False)
class Variable:
    """The type of one run's array. A random key counts as one 64-bit integer."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @functools.cached_property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


Condition = tuple[Variable, bool]
"""One boolean, and the value that it must have."""


@dataclasses.dataclass(frozen=True, eq=False)
class Operation:
    """One of JAX's primitives, or else "constant" or "fma".

    Attributes:
        sources: where it was written.
        conditions: a run uses its outputs only if all of these hold.
    """

    name: str
    inputs: list[Variable]
    outputs: list[Variable]
    params: dict[str, Any]
    programs: list["Program"] = dataclasses.field(default_factory=list)
    sources: tuple[source_info_util.SourceInfo, ...] = ()
    conditions: Sequence[Condition] = ()

    @property
    def reads(self) -> list[Variable]:
        """Its inputs, and the booleans of its conditions."""
        return [*self.inputs, *(variable for variable, _ in self.conditions)]

    @property
    def loops(self) -> bool:
        """Whether it has programs other than branches, at any depth."""
        if self.name != "cond":
            return bool(self.programs)
        return any(op.loops for branch in self.programs for op in branch.operations)

    @property
    def writes(self) -> bool:
        """Whether its result is its first input with some elements changed."""
        return self.name.startswith("scatter") or self.name == "dynamic_update_slice"


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """Operations in the order in which they run."""

    inputs: list[Variable]
    operations: list[Operation]
    outputs: list[Variable]


def loop_operands(op: Operation, items: Sequence[T]) -> list[list[T]]:
    """Parts a loop's operands into the constants of its test and body, its carry, and its xs."""
    if op.name == "while":
        counts = [op.params["cond_nconsts"], op.params["body_nconsts"], len(op.outputs)]
    elif "ft_in" in op.params:  # from JAX 0.11 on
        counts = [0, *map(len, op.params["ft_in"].unpack()[:2])]
    else:
        counts = [0, op.params["num_consts"], op.params["num_carry"]]
    ends = [*itertools.accumulate(counts, initial=0), len(items)]
    return [list(items[start:end]) for start, end in itertools.pairwise(ends)]
