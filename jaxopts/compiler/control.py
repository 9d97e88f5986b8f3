"""Writes the code of a program: its operations in order, and its loops and branches."""

import functools
from collections.abc import Sequence

from jaxopts.compiler.arrays import Array, Patched, Registers, Table, either, scalar
from jaxopts.compiler.carry import Carry, claimed
from jaxopts.compiler.code import Cell, Value
from jaxopts.compiler.indexing import part
from jaxopts.compiler.indices import clip
from jaxopts.compiler.lanes import SMALL, Lanes
from jaxopts.compiler.operations import Operation, Program, loop_operands
from jaxopts.compiler.rules import RULES
from jaxopts.compiler.uniformity import carried_variation
from jaxopts.compiler.unsupported import Unsupported, located


def emit(
    code: Lanes, program: Program, inputs: Sequence[Array], needed: Sequence[Array] = ()
) -> list[Array]:
    """The outputs of a program. The arrays that are `needed` after it are not overwritten."""
    last_use = {variable: op for op in program.operations for variable in op.reads}
    live = dict(zip(program.inputs, inputs, strict=True))
    live = {v: array for v, array in live.items() if v in last_use or v in program.outputs}
    for op in program.operations:
        operands, wanted = [live[variable] for variable in op.inputs], code.active
        for variable, side in op.conditions:
            wanted &= live[variable].at(0) if side else ~live[variable].at(0)
        for variable in set(op.reads).difference(program.outputs):
            if last_use[variable] is op:
                del live[variable]
        with located(op.sources), code.restricted(wanted):
            if op.name in _CONTROL:
                results = _CONTROL[op.name](code, op, operands, [*needed, *live.values()])
            elif op.writes and op.name in RULES:
                claim = functools.partial(claimed, live=live, needed=needed)
                results = RULES[op.name](code, op, claim, *operands)
            elif op.name in RULES:
                results = RULES[op.name](code, op, *operands)
            else:
                raise Unsupported(f"the operation {op.name}")
            results = results if isinstance(results, list) else [results]
            for variable, array in zip(op.outputs, results, strict=True):
                if variable in last_use or variable in program.outputs:
                    live[variable] = array.settled()
    return [live[variable] for variable in program.outputs]


def _while(code: Lanes, op: Operation, operands: list[Array], needed: list[Array]) -> list[Array]:
    """The group goes on while any of its runs does, and those that have ended keep their values."""
    (test, body), (for_test, for_body, first, _) = op.programs, loop_operands(op, operands)
    for_test, for_body = ([array.computed() for array in arrays] for arrays in (for_test, for_body))
    needed = [*needed, *for_test, *for_body]
    varies, diverges = carried_variation(op, [*map(_varies, operands)])
    carry, going = Carry(code, first, varies, needed), Cell.holding(code.active, code.width)

    def goes_on() -> Value:
        current = carry.get()
        with code.restricted(going.get() if diverges else code.active):
            flag = emit(code, test, [*for_test, *current], [*needed, *current])[0].at(0)
        going.set(going.get() & flag)
        return going.get().bits() != 0 if diverges else flag

    with code.repeat(goes_on), code.restricted(going.get() if diverges else code.active):
        results = emit(code, body, [*for_body, *carry.get()], needed)
        carry.set(results, code.active if diverges else None)
        code.stop_if_interrupted()
    return carry.get()


def _scan(code: Lanes, op: Operation, operands: list[Array], needed: list[Array]) -> list[Array]:
    (body,), (_, constants, first, xs) = op.programs, loop_operands(op, operands)
    constants, length = [array.computed() for array in constants], op.params["length"]
    needed = [*needed, *constants, *xs]
    carry = Carry(code, first, carried_variation(op, [*map(_varies, operands)])[0], needed)
    stacked = [(y.shape, code.allocate(y.size, y.dtype)) for y in op.outputs[len(first) :]]
    for turn in code.count(0, length if xs or stacked else code.turns_as_input(length)):
        turn = length - 1 - turn if op.params["reverse"] else turn
        items = [part(x, turn * (x.size // length), x.shape[1:]).settled() for x in xs]
        results = emit(code, body, [*constants, *carry.get(), *items], needed)
        for (shape, buffer), y in zip(stacked, results[len(first) :], strict=True):
            start, always = scalar(code, turn * y.size), scalar(code, code.number(True, bool))
            Patched(Table(code, shape, buffer), start, y, always).store(buffer)
        carry.set(results[: len(first)])
        code.stop_if_interrupted()
    return [*carry.get(), *(Table(code, *table) for table in stacked)]


def _cond(code: Lanes, op: Operation, operands: list[Array], needed: list[Array]) -> list[Array]:
    """A branch is skipped unless some run takes it.

    It writes only in its own runs, so it may overwrite a table that another branch needs.
    """
    which, operands = clip(operands[0].at(0), 0, len(op.programs) - 1), operands[1:]
    cases = []
    for number, branch in enumerate(op.programs):
        exits = _Exits(code, operands)
        with code.only(which == number):
            results = [exits.leave(array) for array in emit(code, branch, operands, needed)]
        exits.arrive()
        cases.append(results)
    return [either(scalar(code, which), outcomes) for outcomes in zip(*cases, strict=True)]


def _alone(code: Lanes, op: Operation, operands: list[Array], needed: list[Array]) -> list[Array]:
    """Each run goes through the program by itself, and leaves its results in its lane."""
    exits = _Exits(code, operands, by_lane=True)
    with code.alone():
        results = [exits.leave(array) for array in emit(code, op.programs[0], operands, needed)]
    exits.arrive()
    return results


class _Exits:
    """Takes arrays out of a branch or a run's turn, whose own values are gone after it."""

    def __init__(self, code: Lanes, operands: Sequence[Array], by_lane: bool = False) -> None:
        self.code, self.operands, self.by_lane = code, operands, by_lane
        self.waiting: list[tuple[Registers, list[Cell]]] = []

    def leave(self, array: Array) -> Array:
        """Inside the branch, gives the array that will stand for this one."""
        if array in self.operands:
            return array
        if not isinstance(array, Registers):
            return array.rebuilt(self.leave)
        outside = array.reshaped(array.shape)
        self.waiting.append((outside, [*map(self._kept, array.values)]))
        return outside

    def _kept(self, value: Value) -> Cell:
        code = self.code
        if not self.by_lane:
            return Cell.holding(value)
        cell = Cell(code, value.dtype, code.lanes)
        cell.set(cell.get().with_lane(code.current, code.own(value)))
        return cell

    def arrive(self) -> None:
        """After the branch, makes those arrays ready."""
        for array, cells in self.waiting:
            array.values = [cell.get() for cell in cells]


def _varies(array: Array) -> bool:
    return array.size > SMALL or any(value.width > 1 for value in array.row(0, array.size))


_CONTROL = {"while": _while, "scan": _scan, "cond": _cond, "alone": _alone}
