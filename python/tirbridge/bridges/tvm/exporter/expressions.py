"""TVM's expression for a value."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import tvm
from mlir import ir
from tvm import tirx

from tirbridge.bridges.tvm.exporter import arithmetic
from tirbridge.bridges.tvm.exporter.arithmetic import (
    Node,
    agree,
    cast,
    constant,
    element_of,
    join,
    lanes_of,
    number_in,
    split,
    type_of,
    with_sign,
)
from tirbridge.dialects import tir
from tirbridge.errors import Error
from tirbridge.ir.dtypes import DTYPES, MOST_LANES, bits_of, join_lanes, range_of, to_dtype
from tirbridge.ir.equality import only_reads
from tirbridge.ir.locations import find_place, point_at
from tirbridge.ir.structure import ancestors, constant_of, is_argument, is_buffer, name_of, owner_of
from tirbridge.simulate.closures import numbers_in

_REPEATING = {
    *("arith.fptosi", "arith.fptoui", "arith.cmpf", "arith.shli", "arith.shrui", "math.absi"),
    *("arith.minimumf", "arith.maximumf", "arith.minnumf", "arith.maxnumf"),
    *("tir.floordiv", "tir.floormod", "vector.shuffle", "vector.insert", "vector.reduction"),
}


def refuse(op: ir.OpView, what: str) -> NoReturn:
    raise Error(point_at(find_place(op.location), f"{what} has no form in TVM"))


def dtype_for(op: ir.OpView, kind: ir.Type, is_unsigned: bool = False) -> str:
    """A vector of one lane is a scalar to TVM."""
    lanes, element = 0, kind
    if isinstance(kind, ir.VectorType) and kind.rank == 1 and not kind.scalable:
        lanes, element = kind.shape[0], kind.element_type
    name = to_dtype(element, is_unsigned)
    if name not in DTYPES or lanes > MOST_LANES:
        refuse(op, f"the type {kind}")
    return join_lanes(name, lanes if lanes > 1 else 0)


def repeats_operands(op: ir.OpView) -> bool:
    """Whether its expression may, as a guard does."""
    return name_of(op) in _REPEATING and not isinstance(op.result.type, ir.IndexType)


def operands_in(op: ir.OpView) -> list[ir.Value]:
    """Its own, and those of the ops inside it."""
    inner = (each for region in op.regions for block in region for each in block)
    return [*op.operands, *(value for each in inner for value in operands_in(each))]


def index(number: int) -> Node:
    return tirx.IntImm("int64", number)


def _hide(x: Node) -> Node:
    """The same float, of which TVM knows nothing. It cannot reinterpret a computed `bfloat16`."""
    if element_of(x) == "bfloat16":
        return x
    bits = join_lanes(f"uint{bits_of(element_of(x))}", lanes_of(x))
    return tirx.reinterpret(type_of(x), tirx.reinterpret(bits, x))


def _is_reduction_step(op: ir.OpView) -> bool:
    """Whether `op` updates an element in place, in a block that reduces."""
    block = next((each for each in ancestors(op) if isinstance(each, tir.BlockOp)), None)
    if block is None or all(iterator.kind != "reduce" for iterator in block.iterators):
        return False
    loads = [each for each in map(owner_of, op.operands) if name_of(each) == "memref.load"]
    stores = [use.owner for use in op.result.uses if name_of(use.owner) == "memref.store"]
    return any(load.operands[0] == store.operands[1] for load in loads for store in stores)


class ExprExporter:
    def __init__(self) -> None:
        self.known: dict[ir.Value, Node] = {}
        """The variables and buffers so far, and the expressions that were built."""
        self._named: set[ir.Value] = set()
        self._sizes: dict[ir.Value, int] = {}
        self._loaded: dict[ir.Value, frozenset[ir.Value]] = {}
        self._ranged: set[ir.Value] = set()
        """What is computed from an integer as a float with no load. TVM follows its range."""
        self._analyzer = tvm.sym.Analyzer()

    def name(self, value: ir.Value, variable: Node) -> None:
        self.known[value] = variable
        self._named.add(value)
        self._sizes[value], self._loaded[value] = 1, frozenset()

    def sources(self, values: list[ir.Value]) -> list[ir.Value]:
        """`values`, and all that their expressions are made of."""
        found, waiting = dict[ir.Value, None](), list(values)
        while waiting:
            if (value := waiting.pop()) not in found:
                found[value] = None
                if value not in self._named and not is_argument(value):
                    waiting += operands_in(owner_of(value))
        return list(found)

    @contextmanager
    def rebuilding(self, values: list[ir.Value]) -> Iterator[None]:
        """For a scope in which some of the variables among `values` get other names."""
        outer = {value: self.known[value] for value in values if value in self.known}
        unnamed = [value for value in values if value not in self._named]
        for value in unnamed:
            self.known.pop(value, None)
        yield
        for value in unnamed:
            if not is_buffer(value):
                self.known.pop(value, None)
        self.known.update(outer)

    def size(self, value: ir.Value) -> int:
        """Roughly, the number of nodes in its expression."""
        return self._sizes.get(value, 1)

    def loaded(self, value: ir.Value) -> frozenset[ir.Value]:
        """The buffers that its expression reads."""
        return self._loaded.get(value, frozenset())

    def bounds(self, x: Node) -> range:
        x = x.value if isinstance(x, tirx.Broadcast) else x
        if isinstance(number := number_in(x), int):
            return range(number, number + 1)
        # The analyzer does not see that narrow and unsigned types wrap.
        if type_of(x) not in ("int32", "int64"):
            return range_of(element_of(x))
        found = self._analyzer.const_int_bound(x)
        return range(found.min_value, found.max_value + 1)

    def cancel(self, x: Node) -> Node:
        """TVM divides by the factor of each variable in a binding, even where that comes to 0."""
        shorter = tvm.sym.Analyzer().canonical_simplify(x) if type_of(x) == "int64" else x
        before, after = (len(tirx.analysis.undefined_vars(each)) for each in (x, shorter))
        return shorter if after < before else x

    def limit(self, variable: Node, values: range) -> None:
        """Says what a variable may be, which spares divisions and shifts their guards."""
        if values.start < values.stop and type_of(variable) in ("int32", "int64"):
            most = 2**63 - 1
            bound = tvm.sym.ConstIntBound(max(values.start, -most), min(values.stop - 1, most))
            self._analyzer.update(variable, bound, override=True)

    def get(self, value: ir.Value, is_unsigned: bool | None = None) -> Node:
        if value not in self.known:
            op = owner_of(value)
            if len(op.results) != 1 or is_buffer(value):
                refuse(op, f"`{name_of(op)}`")
            self.known[value] = self._build(op)
        return with_sign(self.known[value], is_unsigned)

    def indices(self, values: list[ir.Value]) -> list[Node]:
        return [self.get(value, False) for value in values]

    def _build(self, op: ir.OpView) -> Node:
        name, dtype = name_of(op), dtype_for(op, op.result.type)
        if name == "arith.constant":
            if (number := constant_of(op.result)) is not None:
                return constant(number, dtype)
            numbers = numbers_in(op, op.attributes["value"])
            if op.attributes["value"].is_splat:
                return constant(numbers[0], dtype)
            return join([constant(n, dtype_for(op, op.result.type.element_type)) for n in numbers])
        if name == "tir.has_ptx":
            return constant(0, dtype)
        if name == "memref.dim":
            shape, axis = self.get(op.operands[0]).shape, constant_of(op.operands[1])
            if axis not in range(len(shape)):
                refuse(op, "the size of an axis that is not a constant of the buffer's rank")
            return shape[int(axis or 0)]
        if op.regions and not only_reads(op):
            refuse(op, f"`{name}`")
        sides = [list(region.blocks[0])[-1].operands[0] for region in op.regions]
        values = [*op.operands, *sides]
        operands = [self.get(value) for value in values]
        buffers = frozenset(value for value in values if is_buffer(value))
        self._loaded[op.result] = buffers.union(*map(self.loaded, values))
        copies = 3 if repeats_operands(op) else 1
        self._sizes[op.result] = 1 + copies * sum(map(self.size, values))
        is_ranged = name.endswith("itofp") or not self._ranged.isdisjoint(values)
        if is_ranged and not self._loaded[op.result]:
            self._ranged.add(op.result)
            if name in ("arith.mulf", "arith.divf") and all(number_in(x) is None for x in operands):
                # TVM fails where it scales such a range by a symbol.
                operands = [_hide(x) if v in self._ranged else x for v, x in zip(values, operands)]
        result = self._apply(op, operands, dtype)
        if result is None:
            refuse(op, f"`{name}`")
        return result

    def _apply(self, op: ir.OpView, operands: list[Node], dtype: str) -> Node | None:
        name = name_of(op)
        if name == "memref.load":
            return tirx.BufferLoad(operands[0], [with_sign(x, False) for x in operands[1:]])
        if name == "vector.load":
            places = self.places(op, op.operands[0], list(op.operands)[1:], op.result.type)
            return join([tirx.BufferLoad(operands[0], place) for place in places])
        if name == "scf.if":
            return tirx.if_then_else(operands[0], *agree(*operands[1:]))
        if name == "tir.intrinsic":
            callee = op.attributes["callee"].value
            if not tvm.target.codegen.llvm_lookup_intrinsic_id(callee):
                refuse(op, f"the intrinsic {callee!r:.80}")
            return tirx.call_llvm_pure_intrin(dtype, callee, *operands)
        if name.startswith("vector.") and name != "vector.fma":
            return _rearrange(op, operands, dtype)
        if name in arithmetic.EXTREMES and _is_reduction_step(op):
            # TVM's `rfactor` and its reductions across threads know only the plain form.
            return arithmetic.EXTREMES[name](*operands)
        element = dtype_for(op, getattr(op.result.type, "element_type", op.result.type))
        return arithmetic.compute(op, operands, element, self.bounds) if operands else None

    def places(
        self, op: ir.OpView, buffer: ir.Value, first: list[ir.Value], kind: ir.Type
    ) -> list[list[Node]]:
        """The subscript of a vector access, or one for each lane if it goes on through rows."""
        dtype_for(op, kind)
        lanes, start, shape = kind.shape[0], self.indices(first), self.get(buffer).shape
        if lanes == 1:
            return [start]
        if not start:
            refuse(op, f"a vector in {buffer.type}")
        if not 0 <= buffer.type.shape[-1] < lanes:
            return [[*start[:-1], tirx.Ramp(start[-1], index(1), lanes)]]
        places = []
        for lane in range(lanes):
            place, carry = [], index(lane)
            for at, size in zip(start[:0:-1], list(shape)[:0:-1]):
                place.append((at + carry) % size)
                carry = (at + carry) // size
            places.append([start[0] + carry, *reversed(place)])
        return places


def _rearrange(op: ir.OpView, operands: list[Node], dtype: str) -> Node | None:
    name = name_of(op)
    if name == "vector.broadcast" and not lanes_of(operands[0]):
        lanes = op.result.type.shape[0]
        return tirx.Broadcast(operands[0], lanes) if lanes > 1 else operands[0]
    if name == "vector.broadcast":
        return operands[0]
    if name == "vector.from_elements":
        return join(operands)
    if name == "vector.bitcast" and "bool" not in dtype + type_of(operands[0]):
        return tirx.reinterpret(dtype, operands[0])
    if name == "vector.shuffle":
        return tirx.Shuffle(list(agree(*operands)), [max(at, 0) for at in op.attributes["mask"]])
    if name not in ("vector.extract", "vector.insert") or not op.attributes["static_position"]:
        return None
    position = op.attributes["static_position"][0]
    if name == "vector.insert":
        lanes = split(operands[1])
        if position not in range(len(lanes)):
            return None
        lanes[position] = cast(operands[0], element_of(operands[1]))
        return join(lanes)
    result, *others = lanes = split(operands[0])
    if not operands[1:]:
        return lanes[position] if position in range(len(lanes)) else None
    for at, lane in enumerate(others, 1):
        result = tirx.Select(tirx.EQ(operands[1], index(at)), lane, result)
    return result
