"""Rewrites a program's operations: fuses some, finds who needs which, and orders them."""

import collections
import dataclasses
import graphlib
from collections.abc import Iterator

from jaxopts.compiler.lanes import SMALL
from jaxopts.compiler.operations import Condition, Operation, Variable

_SIGNS = {"add": (1, 1), "add_any": (1, 1), "sub": (1, -1)}
_DELAYS = dict.fromkeys(("gather", "dynamic_slice"), 12)
_DELAYS |= dict.fromkeys(("broadcast_in_dim", "convert_element_type", "slice", "squeeze"), 0)


def improved(operations: list[Operation], outputs: list[Variable]) -> list[Operation]:
    """Operations that give the same outputs sooner."""
    return _interleaved(_on_demand([*_fused(operations, outputs)], outputs))


def _on_demand(operations: list[Operation], outputs: list[Variable]) -> list[Operation]:
    """Drops what nothing uses, and notes in which runs the work on a large array is of use.

    JAX computes both sides of a `where`, such as a new choice while an option still runs. On small
    arrays the lanes do that together, but large ones take a turn for each run, which can be saved.
    """
    scalars = {
        op.outputs[0]: op.inputs[0]
        for op in operations
        if op.name == "broadcast_in_dim" and op.inputs[0].size == 1
    }
    demands: dict[Variable, list[Condition]] = {variable: [] for variable in outputs}

    def shared(lists: list[list[Condition]]) -> list[Condition]:
        return [each for each in lists[0] if all(each in other for other in lists[1:])]

    kept = []
    for op in reversed(operations):
        if not (uses := [demands[variable] for variable in op.outputs if variable in demands]):
            continue
        # A loop must never count on what was skipped, and a write takes no turn of its own.
        conditions = [] if op.loops or op.writes else shared(uses)
        wanted = [conditions] * len(op.inputs)
        if op.name == "select_n":
            which = scalars.get(op.inputs[0], op.inputs[0])
            if which.size == 1 and which.dtype == bool and len(op.inputs) == 3:
                wanted[1:] = ([*conditions, (which, side)] for side in (False, True))
        for variable, demand in zip(op.inputs, wanted, strict=True):
            demands[variable] = shared([demand, demands.get(variable, demand)])
        is_large = any(variable.size > SMALL for variable in (*op.inputs, *op.outputs))
        takes_turns = is_large and op.name not in ("gather", "dynamic_slice", "cond")
        kept.append(dataclasses.replace(op, conditions=conditions) if takes_turns else op)
    return kept[::-1]


def _interleaved(operations: list[Operation]) -> list[Operation]:
    """Orders operations by when their operands are ready.

    A processor looks only a few hundred instructions ahead, so this is how independent work, such
    as drawing random numbers, comes to fill the time in which look-ups wait for each other.
    """
    makers = {variable: op for op in operations for variable in op.outputs}
    before = {op: [makers[v] for v in op.reads if v in makers] for op in operations}
    ranks: dict[Operation, tuple[int, int]] = {}
    places = {op: place for place, op in enumerate(operations)}
    for op in graphlib.TopologicalSorter(before).static_order():
        start = max((ranks[x][0] + _DELAYS.get(x.name, 1) for x in before[op]), default=0)
        ranks[op] = start, max([places[op], *(ranks[x][1] + 1 for x in before[op])])
    return sorted(operations, key=ranks.__getitem__)


def _fused(operations: list[Operation], outputs: list[Variable]) -> Iterator[Operation]:
    """Makes one operation, which rounds once, of a product and the sum that is its only use.

    XLA fuses these where the processor can. Deciding it here gives the same bits on all of them.
    """
    uses = collections.Counter(outputs + [v for operation in operations for v in operation.inputs])
    products = {
        operation.outputs[0]: operation
        for operation in operations
        if operation.name == "mul" and operation.outputs[0].dtype.kind == "f"
        if uses[operation.outputs[0]] == 1 and operation.params.get("out_dtype") is None
    }
    fused, absorbed = {}, set()
    for operation in operations:
        sides = [side for side, term in enumerate(operation.inputs) if term in products]
        if operation.name in _SIGNS and sides:
            side, signs = sides[0], _SIGNS[operation.name]
            product = products[operation.inputs[side]]
            inputs = [*product.inputs, operation.inputs[1 - side]]
            params = {"signs": (signs[side], signs[1 - side])}
            fused[operation] = Operation("fma", inputs, operation.outputs, params)
            absorbed.add(product)
    return (fused.get(each, each) for each in operations if each not in absorbed)
