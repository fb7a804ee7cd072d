"""Reads TVM's expressions: as data in their own type, or as indices.

Signed overflow in 32 or 64 bits is undefined in TVM, so a subscript, a bound or a test of loop
variables can be computed in `index`, where the analysis follows it. Data keeps its width, and so
does a left shift or a narrowing cast wherever its high bits matter, since those do wrap.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import tirbridge.script.vectors as vectors
from tirbridge.bridges.tvm.importer.intrinsics import ACTIONS, INTRINSICS
from tirbridge.bridges.tvm.importer.nodes import (
    Node,
    callee_of,
    identity_of,
    kind_of,
    read_type,
    refuse,
    refuse_call,
)
from tirbridge.bridges.tvm.importer.views import BufferView
from tirbridge.ir.dtypes import join_lanes, split_lanes
from tirbridge.script.arithmetic import binary, invert, logical, plus, select, times
from tirbridge.script.buffers import Address, ElementAccess
from tirbridge.script.conversions import conform, convert
from tirbridge.script.diagnostics import fail
from tirbridge.script.expressions import (
    INDEX,
    KNOWN,
    SIZE,
    Index,
    Value,
    constant,
    is_float,
    is_unsigned,
    same,
)
from tirbridge.script.foreign import FOREIGN
from tirbridge.script.functions import FUNCTIONS, reinterpret

_LINEAR = {"Add": "+", "Sub": "-", "Mul": "*"}
_OPERATORS = {
    **_LINEAR,
    "Min": "min",
    "Max": "max",
    "FloorDiv": "//",
    "FloorMod": "%",
    "Div": "/",
    "Mod": "rem",
    "LShift": "<<",
    "RShift": ">>",
    "BitwiseAnd": "&",
    "BitwiseOr": "|",
    "BitwiseXor": "^",
}
_RELATIONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
_ON_ONE_BIT = {"+": "^", "-": "^", "*": "&"}
_WIDE = ("int32", "int64")
# These only advise TVM's own passes about their operand.
_TRANSPARENT = ("likely", "ignore_loop_partition")


class Variable(NamedTuple):
    value: Value
    as_index: Index | None = None


Meaning = Variable | BufferView | Address


def counter(index: Index, node: Node) -> Variable:
    """The meaning of the variable `node`, which is held as an index."""
    return Variable(convert(index, read_type(node.ty)), index)


def _loads(index: Index) -> bool:
    return isinstance(index, Value) and index.loads


def _operate(symbol: str, a: Index, b: Index, dtype: str) -> Any:
    if is_float(dtype) and symbol in ("//", "%"):
        # TVM rounds the quotient before it takes the floor, which Python does not.
        whole = FUNCTIONS["floor"](binary("/", a, b))
        return whole if symbol == "//" else binary("-", a, binary("*", whole, b))
    if symbol in ("/", "rem") and is_unsigned(dtype):
        return binary("//" if symbol == "/" else "%", a, b)
    if symbol in ("/", "rem"):
        return FUNCTIONS["Div" if symbol == "/" else "Mod"](a, b)
    return binary(_ON_ONE_BIT.get(symbol, symbol) if dtype == "bool" else symbol, a, b)


def recast(value: Value, dtype: str) -> Value:
    """Between the elements of an alias and those of its home, which have the same width."""
    if value.dtype == dtype:
        return value
    if "bool" in (value.dtype, dtype):
        return convert(value, dtype)
    return reinterpret(join_lanes(dtype, value.lanes), value)


class ExprImporter:
    def __init__(self) -> None:
        self._meanings: dict[int, Meaning] = {}
        self._hidden: list[tuple[Node, Meaning | None]] = []
        # TVM shares subexpressions, and a walk of them as a tree can take exponential time.
        self._values: dict[int, Value] = {}
        self._indices: dict[int, Index] = {}
        self._oversized: set[Value] = set()
        """The indices that may need more than 32 bits with no overflow in TVM."""

    def is_defined(self, variable: Node) -> bool:
        return identity_of(variable) in self._meanings

    def forget(self) -> None:
        """TVM may share a node that has an effect between statements, each of which runs it."""
        self._values, self._indices = {}, {}

    def define(self, variable: Node, meaning: Meaning) -> None:
        key = identity_of(variable)
        self._hidden.append((variable, self._meanings.get(key)))
        self._meanings[key] = meaning
        self._values, self._indices = {}, {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        count = len(self._hidden)
        yield
        while len(self._hidden) > count:
            variable, outer = self._hidden.pop()
            if outer is None:
                del self._meanings[identity_of(variable)]
            else:
                self._meanings[identity_of(variable)] = outer
            self._values, self._indices = {}, {}

    def _meaning(self, variable: Node, wanted: type) -> Any:
        if kind_of(variable) != "Var":
            refuse(f"a {kind_of(variable)} in place of a buffer")
        meaning = self._meanings.get(identity_of(variable))
        if meaning is None:
            fail(f"`{variable.name}` is used where nothing defines it")
        if not isinstance(meaning, wanted):
            refuse(f"this use of `{variable.name}`, which has a {kind_of(variable.ty)},")
        return meaning

    def view(self, buffer: Node) -> BufferView:
        view: BufferView = self._meaning(buffer, BufferView)
        return view

    def pointer(self, node: Node) -> Address:
        if kind_of(node) != "Call":
            pointer: Address = self._meaning(node, Address)
            return pointer
        name, arguments = callee_of(node), node.args
        if name == "buffer_data":
            return self.view(arguments[0]).data
        if name == "address_of" and kind_of(load := arguments[0]) == "TensorLoad":
            return self.view(load.source).address([self.index(each) for each in load.indices])
        if name == "tvm_access_ptr":
            start = self.pointer(arguments[1]).moved(self.index(arguments[2]))
            if read_type(arguments[0].ty) != start.buffer.dtype:
                refuse(f"a pointer of another type into `{start.buffer.name}`")
            return start.allowing(self.index(arguments[4]))
        refuse_call(node)

    def argument(self, node: Node) -> Any:
        """An operand of a call, which may be text or an address."""
        if kind_of(node) == "StringImm":
            return str(node.value)
        is_number = kind_of(node.ty) == "PrimType" and str(node.ty.dtype) != "handle"
        return self.value(node) if is_number else self.pointer(node)

    def act(self, call: Node) -> Any:
        """A call that has an effect, or None for any other."""
        name = callee_of(call)
        if name in ("call_extern", "call_pure_extern"):
            is_void = kind_of(call.ty) != "PrimType" or str(call.ty.dtype) in ("", "void")
            dtype = "void" if is_void else read_type(call.ty)
            return FOREIGN[name](dtype, *map(self.argument, call.args))
        return ACTIONS[name](*map(self.argument, call.args)) if name in ACTIONS else None

    def variable(self, node: Node) -> Variable:
        """What a name for the expression `node` means."""
        value = self.value(node)
        is_index = value.dtype in _WIDE and not value.lanes and not _loads(self.index(node))
        return Variable(value, self.index(node) if is_index else None)

    def access(self, buffer: Node, subscript: Sequence[Node]) -> ElementAccess:
        view = self.view(buffer)
        lanes = split_lanes(read_type(subscript[-1].ty))[1] if subscript else 0
        if not lanes:
            return view.element([self.index(each) for each in subscript])
        *outer, last = subscript
        start = [self.index(each) for each in outer]
        if ramp := self._ramp(last):
            if same(ramp[1], 1) and not view.lanes:
                return view.row([*start, ramp[0]], lanes)
            ends = [plus(ramp[0], times(ramp[1], lane)) for lane in range(lanes)]
        else:
            ends = [convert(vectors.pick(self.value(last), lane), INDEX) for lane in range(lanes)]
        inner = [[lane] for lane in range(view.lanes)] or [[]]
        return view.gather([[*start, end, *rest] for end in ends for rest in inner])

    def _ramp(self, node: Node) -> tuple[Index, Index] | None:
        """The first lane and the step, for evenly spaced indices."""
        kind = kind_of(node)
        if kind == "Ramp":
            return self.index(node.base), self.index(node.stride)
        if kind == "Broadcast":
            return self.index(node.value), 0
        if kind == "Add" and (a := self._ramp(node.a)) and (b := self._ramp(node.b)):
            return plus(a[0], b[0]), plus(a[1], b[1])
        return None

    def index(self, node: Node) -> Index:
        if kind_of(node) == "IntImm":
            return int(node.value)
        if (key := identity_of(node)) not in self._indices:
            dtype, kind = read_type(node.ty), kind_of(node)
            index = self._widened(node) if dtype in _WIDE or kind == "Var" else None
            if index is None:
                index = convert(self.value(node), INDEX)
                # What a local holds is data too, although its load is past.
                index.loads = index.loads or kind == "Var"
            if isinstance(index, Value) and index.op not in (KNOWN, SIZE):
                grows = kind == "LShift" or (dtype == "int64" and kind != "Cast")
                if grows or not self._oversized.isdisjoint(index.operands):
                    self._oversized.add(index)
            self._indices[key] = index
        return self._indices[key]

    def inherit(self, local: Value, index: Value) -> Value:
        """Says that `local` holds the value of `index`."""
        if index in self._oversized:
            self._oversized.add(local)
        return local

    def _wrapped(self, node: Node) -> Index:
        """For an operand whose high bits matter: hashes of 32-bit data do rely on wrapping."""
        index = self.index(node)
        may_wrap = isinstance(index, Value) and (index.loads or index in self._oversized)
        is_narrow = may_wrap and read_type(node.ty) == "int32"
        return convert(self.value(node), INDEX) if is_narrow else index

    def _widened(self, node: Node) -> Any:
        kind = kind_of(node)
        if kind == "Var":
            return self._meaning(node, Variable).as_index
        if kind in _LINEAR:
            return binary(_LINEAR[kind], self.index(node.a), self.index(node.b))
        if kind in _OPERATORS:
            return _operate(_OPERATORS[kind], self._wrapped(node.a), self._wrapped(node.b), INDEX)
        if kind == "Cast" and read_type(node.value.ty) in _WIDE:
            index = self._wrapped(node.value)
            return None if _loads(index) and read_type(node.ty) == "int32" else index
        if kind == "Select":
            sides = self.index(node.true_value), self.index(node.false_value)
            return select(self.value(node.condition), *sides)
        if kind == "Let":
            return self._let(node, self.index)
        if kind == "Call" and callee_of(node) == "if_then_else":
            test, *branches = node.args
            sides = self.index(branches[0]), self.index(branches[1])
            op = "scf.if" if any(map(_loads, sides)) else "arith.select"
            return select(self.value(test), *sides, op)
        return None

    def value(self, node: Node) -> Value:
        # A long sum is deep on its left, so that side is read from the bottom up.
        spine = [node]
        while kind_of(spine[-1]) in _OPERATORS and identity_of(spine[-1]) not in self._values:
            spine.append(spine[-1].a)
        for each in reversed(spine):
            if (key := identity_of(each)) not in self._values:
                value = self._read(each)
                self._values[key] = conform(value, read_type(each.ty))
        return self._values[key]

    def _read(self, node: Node) -> Any:
        kind, value = kind_of(node), self.value
        match kind:
            case "Var":
                return self._meaning(node, Variable).value
            case "IntImm" | "FloatImm":
                return constant(node.value, read_type(node.ty))
            case "TensorLoad":
                loaded = self.access(node.source, node.indices).load()
                return recast(loaded, self.view(node.source).dtype)
            case "Cast" | "Broadcast":
                return value(node.value)
            case "And" | "Or":
                return logical("&" if kind == "And" else "|", value(node.a), value(node.b))
            case "Not" | "BitwiseNot":
                return invert(value(node.a))
            case "Select":
                return select(
                    value(node.condition), value(node.true_value), value(node.false_value)
                )
            case "Let":
                return self._let(node, value)
            case "Call":
                return self._call(node)
            case "Ramp":
                dtype, lanes = split_lanes(read_type(node.ty))
                steps = vectors.vector(*(constant(lane, dtype) for lane in range(lanes)))
                return binary("+", value(node.base), binary("*", steps, value(node.stride)))
            case "Shuffle":
                order = [self.index(each) for each in node.indices]
                return vectors.shuffle([value(each) for each in node.vectors], order)
        if kind in _RELATIONS:
            return self._compare(_RELATIONS[kind], node.a, node.b)
        if kind not in _OPERATORS:
            refuse(f"the expression `{kind}`")
        a = value(node.a)
        return _operate(_OPERATORS[kind], a, convert(value(node.b), a.dtype), a.dtype)

    def _compare(self, symbol: str, a: Node, b: Node) -> Any:
        if read_type(a.ty) in _WIDE:
            sides = self._wrapped(a), self._wrapped(b)
            if any(isinstance(side, Value) and not side.loads for side in sides):
                return binary(symbol, *sides)
        return binary(symbol, self.value(a), self.value(b))

    def _let(self, node: Node, read: Callable[[Node], Index]) -> Index:
        with self.scope():
            self.define(node.var, self.variable(node.value))
            return read(node.body)

    def _call(self, node: Node) -> Any:
        name, arguments = callee_of(node), node.args
        if name in _TRANSPARENT:
            return self.value(arguments[0])
        if name == "if_then_else":
            test, yes, no = map(self.value, arguments)
            return select(test, yes, no, "arith.select" if test.lanes else "scf.if")
        if name == "reinterpret":
            return reinterpret(read_type(node.ty), self.value(arguments[0]))
        if name == "call_llvm_pure_intrin" and kind_of(arguments[0]) == "IntImm":
            from tvm.target.codegen import llvm_get_intrinsic_name

            callee = str(llvm_get_intrinsic_name(arguments[0].value))
            return vectors.intrinsic(read_type(node.ty), callee, *map(self.value, arguments[1:]))
        if (acted := self.act(node)) is not None:
            return acted if isinstance(acted, Value) else refuse(f"the value of `{name}`")
        if name not in INTRINSICS:
            refuse_call(node)
        return INTRINSICS[name](*map(self.value, arguments))
