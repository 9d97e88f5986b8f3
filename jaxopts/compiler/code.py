"""Writes the text of an LLVM function, one instruction at a time."""

import contextlib
import dataclasses
import itertools
import struct
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from jax.typing import DTypeLike

T = TypeVar("T")

BOOL, INDEX = np.dtype(bool), np.dtype(np.int32)

# The instructions for floats, for signed integers, and for unsigned ones and booleans.
_OPCODES = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": ("frem", "srem", "urem"),
    "&": ("", "and", "and"),
    "|": ("", "or", "or"),
    "^": ("", "xor", "xor"),
    "<<": ("", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    ">": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge"),
}


def type_of(dtype: np.dtype, width: int = 1) -> str:
    """LLVM's name for a number, or for a vector of them."""
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    scalar = {32: "float", 64: "double"}[bits] if dtype.kind == "f" else f"i{bits}"
    return scalar if width == 1 else f"<{width} x {scalar}>"


def _operator(symbol: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        code, (a, b) = self.code, self.code.alike(*((other, self) if reflected else (self, other)))
        opcode = _OPCODES[symbol]["fi".find(a.dtype.kind)]
        return code.value(BOOL if "cmp" in opcode else a.dtype, a.width, f"{opcode} {a}, {b.name}")

    return apply


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Value:
    """A number, or a vector of `width` of them. An operator on it writes LLVM's instruction.

    A value that all lanes share has the width 1, and is widened where it meets a vector.
    """

    code: "Code"
    name: str
    dtype: np.dtype
    width: int = 1

    __array_ufunc__ = None  # so that a NumPy number on the left leaves the work to this class

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __and__, __rand__ = _operator("&"), _operator("&", reflected=True)
    __or__, __ror__ = _operator("|"), _operator("|", reflected=True)
    __mod__, __xor__, __lshift__, __rshift__ = map(_operator, ("%", "^", "<<", ">>"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_operator, ("==", "!="))  # type: ignore[assignment]

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the code runs")

    def __invert__(self) -> "Value":
        return self ^ ~np.zeros((), self.dtype)

    def __neg__(self) -> "Value":
        if self.dtype.kind == "f":
            return self.code.value(self.dtype, self.width, f"fneg {self}")
        return 0 - self

    @property
    def type(self) -> str:
        """Its type in LLVM."""
        return type_of(self.dtype, self.width)

    def view(self, dtype: DTypeLike) -> "Value":
        """The same bits, as another type of the same size."""
        return self._cast("bitcast", np.dtype(dtype))

    def astype(self, dtype: DTypeLike) -> "Value":
        """The same number in another type. A float must fit if it becomes an integer."""
        old, new = self.dtype, np.dtype(dtype)
        if new == BOOL:
            return self if old == BOOL else self != 0
        if old.kind == new.kind == "f":
            return self._cast("fpext" if new.itemsize > old.itemsize else "fptrunc", new)
        if new.kind == "f":
            return self._cast("sitofp" if old.kind == "i" else "uitofp", new)
        if old.kind == "f":
            return self._cast("fptosi" if new.kind == "i" else "fptoui", new)
        wider = "sext" if old.kind == "i" else "zext"
        return self._cast("trunc" if new.itemsize < old.itemsize else wider, new)

    def widened(self, width: int) -> "Value":
        """This vector, or this number in each of `width` lanes."""
        if width == self.width:
            return self
        if not self.name.startswith("%"):
            return Value(self.code, f"splat ({self})", self.dtype, width)
        empty = f"{type_of(self.dtype, width)} poison"
        first = self.code.value(self.dtype, width, f"insertelement {empty}, {self}, i32 0")
        return shuffle(first, first, [0] * width)

    def lane(self, lane: "Value | int") -> "Value":
        """The number in one lane."""
        if self.width == 1:
            return self
        return self.code.value(self.dtype, 1, f"extractelement {self}, {self.code.number(lane)}")

    def with_lane(self, lane: Any, number: "Value") -> "Value":
        """This vector with another number in one lane."""
        if self.width == 1:
            return number
        instruction = f"insertelement {self}, {number}, {self.code.number(lane)}"
        return self.code.value(self.dtype, self.width, instruction)

    def bits(self) -> "Value":
        """A vector of booleans as one integer, with a bit for each lane."""
        if self.width == 1:
            return self.astype(np.uint64)
        packed = self.code.assign(f"bitcast {self} to i{self.width}")
        return self.code.value(np.dtype(np.uint64), 1, f"zext i{self.width} {packed} to i64")

    def _cast(self, opcode: str, dtype: np.dtype) -> "Value":
        if (wanted := type_of(dtype, self.width)) == self.type:
            return Value(self.code, self.name, dtype, self.width)
        return self.code.value(dtype, self.width, f"{opcode} {self} to {wanted}")


class Cell:
    """A variable that can be set again, which LLVM keeps in registers. It starts as 0."""

    def __init__(self, code: "Code", dtype: np.dtype, width: int) -> None:
        self.code, self.dtype, self.width = code, dtype, width
        self.pointer = code.local(type_of(dtype, width))

    @classmethod
    def holding(cls, value: Value, width: int = 1) -> "Cell":
        """A new cell with a value in it, which is at least `width` wide."""
        cell = cls(value.code, value.dtype, max(width, value.width))
        cell.set(value)
        return cell

    def get(self) -> Value:
        """What it holds now."""
        name = self.code.assign(f"load {type_of(self.dtype, self.width)}, ptr {self.pointer}")
        return Value(self.code, name, self.dtype, self.width)

    def set(self, value: Value) -> None:
        """Replaces what it holds."""
        self.code.write(f"store {value.widened(self.width)}, ptr {self.pointer}")


class Code:
    """The body of one function, and the declarations that it needs."""

    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}
        self.known: ChainMap[Hashable, Any] = ChainMap()
        self._locals: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def text(self, header: str) -> str:
        """The whole function, after its declarations."""
        body = [*self._locals, *self._lines, "ret void"]
        return "\n".join([*self.declarations, f"{header} {{", *body, "}\n"])

    def write(self, line: str) -> None:
        """Adds an instruction that has no result."""
        self._lines.append(line)

    def assign(self, instruction: str) -> str:
        """Adds an instruction, and gives the name of its result."""
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What `compute` gives, unless code that has certainly run already gave it for this key."""
        for scope in self.known.maps:
            if key in scope:
                return scope[key]
        result = self.known[key] = compute()
        return result

    def value(self, dtype: np.dtype, width: int, instruction: str) -> Value:
        """The result of an instruction that neither reads nor writes memory."""
        return Value(self, self.once(instruction, lambda: self.assign(instruction)), dtype, width)

    def number(self, number: Any, dtype: DTypeLike = INDEX) -> Value:
        """A value as it is, or a constant."""
        if isinstance(number, Value):
            return number
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            name = "0x" + struct.pack(">d", dtype.type(number)).hex()
        else:
            name = str(bool(number)).lower() if dtype == BOOL else str(int(number))
        return Value(self, name, dtype)

    def alike(self, *operands: Any) -> list[Value]:
        """Operands at one width. Python's numbers take the type of the first value among them."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        dtype = values[0].dtype if values else INDEX
        width = max((value.width for value in values), default=1)
        return [self.number(operand, dtype).widened(width) for operand in operands]

    def local(self, kind: str) -> str:
        """The address of memory on the stack, which starts as zeros."""
        name = f"%v{next(self._numbers)}"
        self._locals += [f"{name} = alloca {kind}", f"store {kind} zeroinitializer, ptr {name}"]
        return name

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Code that runs only if a condition of width 1 holds."""
        after = self._label()
        with self._entered_if(condition, after):
            yield
        self.write(f"br label %{after}\n{after}:")

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], Value], may_unroll: bool = False) -> Iterator[None]:
        """Code that runs again and again while a condition of width 1 holds."""
        test, after = self._label(), self._label()
        self.write(f"br label %{test}\n{test}:")
        with self._entered_if(condition(), after):
            yield
        self.declarations['!0 = distinct !{!0, !{!"llvm.loop.unroll.disable"}}'] = None
        self.write(f"br label %{test}{'' if may_unroll else ', !llvm.loop !0'}\n{after}:")

    def count(self, start: int, stop: Value | int, step: int = 1) -> Iterator[Value | int]:
        """A loop like `range`. It yields its counter once, or not at all if the range is empty."""
        if not isinstance(stop, Value) and len(turns := range(start, stop, step)) < 2:
            yield from turns
            return
        counter = Cell.holding(self.number(start))
        with self.repeat(lambda: counter.get() < stop, may_unroll=step > 1):
            yield counter.get()
            counter.set(counter.get() + step)

    @contextlib.contextmanager
    def _entered_if(self, condition: Value, otherwise: str) -> Iterator[None]:
        inside = self._label()
        self.write(f"br {condition}, label %{inside}, label %{otherwise}\n{inside}:")
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    def _label(self) -> str:
        return f"b{next(self._numbers)}"


def where(condition: Value, if_true: Any, if_false: Any) -> Value:
    """Chooses between two values, lane by lane."""
    code = condition.code
    a, b = code.alike(if_true, if_false)
    width = max(a.width, condition.width)
    return code.value(a.dtype, width, f"select {condition}, {a.widened(width)}, {b.widened(width)}")


def intrinsic(name: str, *operands: Any, flag: str = "") -> Value:
    """Calls one of LLVM's built-in functions, whose operands and result have one type."""
    code = next(operand.code for operand in operands if isinstance(operand, Value))
    first, *_ = values = code.alike(*operands)
    suffix = f"{'f' if first.dtype.kind == 'f' else 'i'}{8 * first.dtype.itemsize}"
    suffix = f"v{first.width}{suffix}" if first.width > 1 else suffix
    function = f"{first.type} @llvm.{name}.{suffix}"
    types, arguments = ", ".join(value.type for value in values), ", ".join(map(str, values))
    if flag:
        types, arguments = f"{types}, i1", f"{arguments}, i1 {flag}"
    code.declarations[f"declare {function}({types})"] = None
    return code.value(first.dtype, first.width, f"call {function}({arguments})")


def shuffle(first: Value, second: Value, lanes: Sequence[int]) -> Value:
    """Some lanes of two vectors. Those of the second are numbered after those of the first."""
    order = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
    return first.code.value(first.dtype, len(lanes), f"shufflevector {first}, {second}, {order}")


def vector(numbers: Sequence[Value]) -> Value:
    """The vector with a number in each lane."""
    code, dtype, width = numbers[0].code, numbers[0].dtype, len(numbers)
    if width == 1:
        return numbers[0]
    result = Value(code, "poison", dtype, width)
    for lane, number in enumerate(numbers):
        result = code.value(dtype, width, f"insertelement {result}, {number}, i32 {lane}")
    return result
