"""The table from a primitive to its rule. Loops and branches are in `control`.

A rule takes the code, the operation and its operands, and gives its result or a list of them.
"""

from collections.abc import Callable
from typing import Any

from jaxopts.compiler import indexing, reductions, shapes
from jaxopts.compiler.arithmetic import ELEMENTWISE
from jaxopts.compiler.arrays import Array, Formula, Patched, Repeated, either
from jaxopts.compiler.code import Value
from jaxopts.compiler.indices import Index
from jaxopts.compiler.lanes import SMALL, Lanes
from jaxopts.compiler.operations import Operation


def _elementwise(code: Lanes, op: Operation, *arrays: Array) -> list[Array]:
    operands = [shapes.broadcast(array, op.outputs[0].shape) for array in arrays]
    return [_mapped(op, output, operands) for output in range(len(op.outputs))]


def _mapped(op: Operation, output: int, operands: list[Array]) -> Array:
    def element(place: Index) -> Value:
        result = ELEMENTWISE[op.name](*(array.at(place) for array in operands), **op.params)
        return result[output] if isinstance(result, tuple) else result

    code, result = operands[0].code, op.outputs[output]
    formula = Formula(code, result.shape, result.dtype, element, aligned=operands)
    patched = next((a for a in operands if isinstance(a, Patched) and a.patch.size <= SMALL), None)
    if patched is None:
        return formula
    # Patching the result instead spares a pass over a whole table from looking out for the patch.
    base = _mapped(op, output, [patched.base if a is patched else a for a in operands])
    patch = indexing.part(formula, patched.start.at(0), patched.patch.shape).settled()
    return Patched(base, patched.start, patch, patched.applies)


def _select(code: Lanes, op: Operation, which: Array, *cases: Array) -> Array | list[Array]:
    """A choice between whole tables keeps their patches, so that neither is copied."""
    if cases[0].size > SMALL and (which.size == 1 or isinstance(which, Repeated)):
        return either(which, cases)
    return _elementwise(code, op, which, *cases)


def _unchanged(code: Lanes, op: Operation, *arrays: Array) -> list[Array]:
    return list(arrays)


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(reductions.FOLDS, reductions.reduce),
    **dict.fromkeys(indexing.COMBINERS, indexing.scatter),
    **dict.fromkeys(("copy", "name", "optimization_barrier", "stop_gradient"), _unchanged),
    **dict.fromkeys(("pvary", "reshard"), _unchanged),  # a run is on one device
    **dict.fromkeys(("bitcast_convert_type", "random_wrap", "random_unwrap"), shapes.bitcast),
    **dict.fromkeys(("reshape", "squeeze"), shapes.reshape),
    **dict.fromkeys(("concatenate", "stack"), shapes.concatenate),
    **dict.fromkeys(("split", "unstack"), shapes.split),
    "broadcast_in_dim": lambda _, op, array: shapes.broadcast(
        array, op.outputs[0].shape, op.params["broadcast_dimensions"]
    ),
    "constant": shapes.constant,
    "cumsum": reductions.running_sum,
    "dot_general": reductions.dot,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update,
    "gather": indexing.gather,
    "iota": shapes.iota,
    "pad": shapes.pad,
    "rev": shapes.reverse,
    "select_n": _select,
    "slice": shapes.static_slice,
    "tile": shapes.tile,
    "transpose": lambda _, op, array: shapes.transposed(array, op.params["permutation"]),
}
