"""Finds the values that a loop carries which are the same in all runs, such as its counter."""

import functools
from collections.abc import Sequence

from jaxopts.compiler.lanes import SMALL
from jaxopts.compiler.operations import Operation, Program, loop_operands


def carried_variation(op: Operation, varies: Sequence[bool]) -> tuple[list[bool], bool]:
    """Which of a loop's carried values may differ between runs, and whether its length may.

    `varies` says the same of each of its operands.
    """
    for_test, for_body, carried, scanned = loop_operands(op, varies)
    while True:
        diverges = op.name == "while" and _variation(op.programs[0], (*for_test, *carried))[0]
        after = _variation(op.programs[-1], (*for_body, *carried, *scanned))
        after = [old or new or diverges for old, new in zip(carried, after, strict=False)]
        if after == carried:
            return carried, diverges
        carried = after


@functools.lru_cache(maxsize=256)  # nested loops would ask the same many times over
def _variation(program: Program, varies: tuple[bool, ...]) -> list[bool]:
    """Which outputs may differ between runs. Each run has its own copy of any large array."""
    known = dict(zip(program.inputs, varies, strict=True))
    for op in program.operations:
        operands = [known[variable] or variable.size > SMALL for variable in op.inputs]
        if op.name in ("while", "scan"):
            results = carried_variation(op, operands)[0] + [True] * len(op.outputs)
        elif op.name == "alone":
            results = [True] * len(op.outputs)
        elif op.name == "cond":
            branches = [_variation(branch, (*operands[1:],)) for branch in op.programs]
            results = [operands[0] or any(cases) for cases in zip(*branches, strict=True)]
        else:
            results = [any(operands)] * len(op.outputs)
        known.update(zip(op.outputs, results, strict=False))
    return [known[variable] or variable.size > SMALL for variable in program.outputs]
