"""A jaxpr as a flat list of operations, in which only loops and branches hold further programs."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import Literal

from jaxopts.compiler.expansions import EXPANSIONS
from jaxopts.compiler.unsupported import Unsupported, located

T = TypeVar("T")

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "remat2")
_SIGNS = {"add": (1, 1), "add_any": (1, 1), "sub": (1, -1)}
_DELAYS = dict.fromkeys(("gather", "dynamic_slice"), 12)
_DELAYS |= dict.fromkeys(("broadcast_in_dim", "convert_element_type", "slice", "squeeze"), 0)
_MAX_ELEMENTS = 2**31 - 2**8


@dataclasses.dataclass(frozen=True, eq=False)
class Variable:
    """The type of one run's array. A random key counts as one 64-bit integer."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


@dataclasses.dataclass(frozen=True, eq=False)
class Operation:
    """One of JAX's primitives, or else "constant" or "fma". `sources` say where it was written."""

    name: str
    inputs: list[Variable]
    outputs: list[Variable]
    params: dict[str, Any]
    programs: list["Program"] = dataclasses.field(default_factory=list)
    sources: tuple[source_info_util.SourceInfo, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """Operations in the order in which they run."""

    inputs: list[Variable]
    operations: list[Operation]
    outputs: list[Variable]


def flatten(jaxpr: Any, sources: tuple[Any, ...] = ()) -> Program:
    """The program of a closed jaxpr."""
    inputs = [variable_of(aval) for aval in jaxpr.in_avals]
    operations: list[Operation] = []
    outputs = _inline(jaxpr, inputs, operations, sources)
    return Program(inputs, _interleaved(list(_fused(operations, outputs))), outputs)


def variable_of(aval: Any) -> Variable:
    """A new variable of a JAX type."""
    if not hasattr(aval, "dtype") or not all(isinstance(size, int) for size in aval.shape):
        raise Unsupported(f"a value of the type {aval}")
    dtype = np.dtype(np.uint64) if str(aval.dtype) == "key<fry>" else aval.dtype
    if str(dtype) != "bool" and str(dtype) not in _NUMBERS:
        raise Unsupported(f"the type {dtype}")
    if math.prod(aval.shape) > _MAX_ELEMENTS:
        raise Unsupported(f"an array of more than {_MAX_ELEMENTS:,} elements")
    return Variable(tuple(aval.shape), dtype)


_NUMBERS = {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_NUMBERS |= {"float32", "float64"}


def _inline(
    closed: Any, inputs: Sequence[Variable], operations: list[Operation], sources: tuple[Any, ...]
) -> list[Variable]:
    """Appends the operations of a jaxpr, and gives its outputs."""
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())

    def constant(value: Any, aval: Any) -> Variable:
        variable = variable_of(aval)
        if str(aval.dtype) == "key<fry>":
            value = np.asarray(jax.random.key_data(value)).view(np.uint64)
        value = np.asarray(value, variable.dtype).reshape(variable.shape)
        operations.append(Operation("constant", [], [variable], {"value": value}))
        return variable

    def read(atom: Any) -> Variable:
        return constant(atom.val, atom.aval) if isinstance(atom, Literal) else known[atom]

    known = dict(zip(jaxpr.invars, inputs, strict=True))
    known |= {v: constant(c, v.aval) for v, c in zip(jaxpr.constvars, constants, strict=True)}
    for equation in jaxpr.eqns:
        name, params, here = (
            equation.primitive.name,
            equation.params,
            (equation.source_info, *sources),
        )
        with located(here):
            operands = [read(atom) for atom in equation.invars]
            if name in _CALLS:
                (called,) = _called(params)
                results = _inline(called, operands, operations, here)
            elif platforms := params.get("branches_platforms"):  # a CPU's, in a GPU's kernel too
                branch = next(n for n, names in enumerate(platforms) if not names or "cpu" in names)
                results = _inline(params["branches"][branch], operands[1:], operations, here)
            elif name in EXPANSIONS or name == "call_hi_primitive":
                results = _inline(_expanded(equation), operands, operations, here)
            else:
                results = [variable_of(variable.aval) for variable in equation.outvars]
                programs = [flatten(inner, here) for inner in _inner(name, params)]
                operations.append(Operation(name, operands, results, params, programs, here))
        known.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _called(params: dict[str, Any]) -> list[Any]:
    return [params[key] for key in ("jaxpr", "call_jaxpr", "call") if key in params]


def _inner(name: str, params: dict[str, Any]) -> Sequence[Any]:
    if name == "while":
        return params["cond_jaxpr"], params["body_jaxpr"]
    return [params["jaxpr"]] if name == "scan" else params.get("branches", ())


def _expanded(equation: Any) -> Any:
    # From JAX 0.12 on, some operations bring an expansion of their own.
    expansion = EXPANSIONS.get(equation.primitive.name) or equation.primitive.to_lojax
    function = functools.partial(expansion, **equation.params)
    types = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in equation.invars]
    return jax.make_jaxpr(function)(*types)


def _interleaved(operations: list[Operation]) -> list[Operation]:
    """Orders operations by when their operands are ready.

    A processor looks only a few hundred instructions ahead, so this is how independent work, such
    as drawing random numbers, comes to fill the time in which look-ups wait for each other.
    """
    ready: dict[Variable, int] = collections.defaultdict(int)
    starts = {}
    for op in operations:
        starts[op] = max((ready[variable] for variable in op.inputs), default=0)
        ready |= dict.fromkeys(op.outputs, starts[op] + _DELAYS.get(op.name, 1))
    return sorted(operations, key=starts.__getitem__)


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
