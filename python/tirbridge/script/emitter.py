"""Turns expressions into ops, at the current insertion point."""

import linecache
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mlir import ir
from mlir.dialects import memref

from tirbridge.dialects import tir
from tirbridge.ir.dtypes import bits_of, split_lanes, to_dtype, to_type
from tirbridge.ir.locations import Place, find_place
from tirbridge.ir.structure import is_argument, owner_of, value_name
from tirbridge.script.buffers import Buffer, ElementAccess
from tirbridge.script.conversions import conform, convert
from tirbridge.script.diagnostics import current_place, fail
from tirbridge.script.effects import Command
from tirbridge.script.expressions import (
    INDEX,
    KNOWN,
    LET,
    SAME_BITS,
    SIZE,
    Operand,
    Value,
    describe,
    fits,
    full_type,
    is_float,
    literal_of,
)
from tirbridge.script.functions import AttributeText
from tirbridge.script.ranges import find_range, holds

# Python reads no more than 100 levels of indentation, and the printer's text must parse.
_DEEPEST = 90
_MOST_ANNOTATION_ITEMS = 100_000


@contextmanager
def reporting() -> Iterator[None]:
    """Turn what goes wrong in MLIR, or in Python's stack, into a `ScriptError`."""
    try:
        yield
    except ir.MLIRError as error:
        for first in error.error_diagnostics:
            place = find_place(first.location)
            # Attributes are parsed from strings that have no file.
            fail(first.message, place if place and linecache.getline(*place[:2]) else None)
        fail(str(error))
    except RecursionError:
        fail("the script is nested too deeply")
    except UnicodeError:
        fail("this text is not valid Unicode")


def mark_uniform(branch: ir.Operation, test: Value | bool) -> None:
    """If the condition of an `if` or a `while` is a `T.tvm_thread_invariant`."""
    if isinstance(test, Value) and test.attributes.get("is_uniform"):
        branch.attributes["tir.uniform"] = ir.UnitAttr.get()


def _build_subview(buffer: ir.Value, numbers: list[ir.Value], location: ir.Location) -> ir.Value:
    """`numbers` are the offsets and then the sizes."""
    kind, dynamic = buffer.type, ir.ShapedType.get_dynamic_size()
    rank, layout = kind.rank, ir.StridedLayoutAttr.get(dynamic, kind.get_strides_and_offset()[0])
    open_sizes = [dynamic] * rank
    result = ir.MemRefType.get(open_sizes, kind.element_type, layout, kind.memory_space, location)
    static = open_sizes, open_sizes, [1] * rank
    window = memref.SubViewOp(
        result, buffer, numbers[:rank], numbers[rank:], [], *static, loc=location
    )
    return window.result


class Emitter:
    def __init__(self) -> None:
        self.known: dict[Value, ir.Value] = {}
        """The values of parameters, sizes, variables and locals."""
        self._built: dict[Value, ir.Value] = {}
        self._types: dict[str, ir.Type] = {INDEX: ir.IndexType.get()}
        self._depth = 0
        self.performed: set[object] = set()
        """The effects that have their ops."""

    def type_of(self, dtype: str) -> ir.Type:
        if dtype not in self._types:
            self._types[dtype] = to_type(dtype)
        return self._types[dtype]

    @staticmethod
    def location(place: Place | None = None) -> ir.Location:
        place = place or current_place()
        return ir.Location.file(*place) if place else ir.Location.unknown()

    def forget(self) -> None:
        """Share no more ops with what was built so far, since memory may have changed."""
        self._built = {}

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        if self._depth == _DEEPEST:
            fail(f"the function is nested more than {_DEEPEST} levels deep")
        outer, self._built = self._built, dict(self._built)
        self._depth += 1
        with ir.InsertionPoint(block):
            yield
        self._depth -= 1
        self._built = outer

    def wrap(self, value: ir.Value, dtype: str) -> Value:
        element, lanes = split_lanes(dtype)
        expr = Value(element, lanes=lanes)
        self.known[expr] = value
        return expr

    def wrap_counter(self, variable: ir.Value) -> Value:
        is_index = isinstance(variable.type, ir.IndexType)
        return self.wrap(variable, INDEX if is_index else to_dtype(variable.type))

    @contextmanager
    def only_if(self, test: Operand) -> Iterator[None]:
        operands, location = [self.emit_as(test, "bool")], self.location()
        op = ir.Operation.create("scf.if", operands=operands, regions=2, loc=location)
        with self.inside(ir.Block.create_at_start(op.regions[0])):
            yield
            ir.Operation.create("scf.yield", loc=location)
        self.forget()

    def allocate(self, buffer: Buffer, scope: str, align: list[int] | None = None) -> None:
        allocation = tir.AllocOp(
            [size if isinstance(size, int) else self.emit(size) for size in buffer.shape],
            self.type_of(buffer.dtype),
            buffer.name,
            memory_scope=scope,
            is_unsigned=buffer.dtype.startswith("u"),
            align=align,
            layout=buffer.placement.layout(),
            loc=self.location(),
        )
        for key, attribute in buffer.placement.attributes.items():
            allocation.attributes[key] = attribute
        self.known[buffer.memory] = allocation.result

    def store(self, access: ElementAccess, value: object) -> None:
        # Everything is loaded before the first lane is stored.
        ops = [(name, list(map(self.emit, operands))) for name, operands in access.stores(value)]
        for name, values in ops:
            ir.Operation.create(name, operands=values, loc=self.location())
        self.forget()

    def perform(self, statement: Command) -> None:
        operands = list(map(self.emit, statement.operands))
        attributes = {key: self._plain_attribute(key, v) for key, v in statement.attributes.items()}
        location = self.location(statement.place)
        ir.Operation.create(statement.op, [], operands, attributes, loc=location)
        self.forget()

    def pin(self, expr: Value, name: str | None = None) -> Value:
        """Compute `expr` here and now."""
        if expr.op in (KNOWN, SIZE):
            return expr
        if expr.is_widened and holds("int32", find_range(expr)):
            pinned = convert(self.pin(convert(expr, "int32"), name), "int64")
        else:
            pinned = self._name(expr, name)
        pinned.is_widened = expr.is_widened
        pinned.span = None if is_float(expr.dtype) else find_range(expr)
        # A narrower local has wrapped, and a subscript must see that.
        if not expr.loads and (expr.dtype in ("int32", "int64") or not expr.operands):
            pinned.wide = None if expr.may_wrap else expr.wide
            pinned.has_index, pinned.ramp = expr.has_index, expr.ramp
        return pinned

    def _name(self, expr: Value, name: str | None) -> Value:
        value = self.emit(expr)
        if name is not None and not is_argument(value) and value_name(value) is None:
            owner_of(value).attributes["tir.name"] = ir.StringAttr.get(name)
        return self.wrap(value, full_type(expr))

    def emit_as(self, value: Operand, dtype: str = INDEX) -> ir.Value:
        return self.emit(conform(value, dtype))

    def check(self, test: Value, message: str) -> None:
        """Stop the kernel with `message` unless `test` holds."""
        location, operands = self.location(), [self.emit_as(test, "bool")]
        location.context.get_dialect_descriptor("cf")
        attributes = {"msg": ir.StringAttr.get(message)}
        ir.Operation.create("cf.assert", operands=operands, attributes=attributes, loc=location)

    def emit(self, root: Value) -> ir.Value:
        # A long sum is a deep tree, so this keeps a stack of its own.
        waiting = [root]
        while waiting:
            expr = waiting[-1]
            eager = expr.operands[:1] if expr.op in ("scf.if", LET) else expr.operands
            if expr in self._built:
                waiting.pop()
            elif missing := [operand for operand in eager if operand not in self._built]:
                waiting.extend(reversed(missing))
            else:
                value = self._build(expr, [self._built[operand] for operand in eager])
                self._built[waiting.pop()] = value
        return self._built[root]

    def _build(self, expr: Value, operands: list[ir.Value]) -> ir.Value:
        if expr in self.known:
            return self.known[expr]
        if expr.op == SIZE:
            name = expr.attributes.get("name", "this size")
            fail(f"no parameter has `{name}` alone as a size, so a call cannot tell its value")
        if expr.op == KNOWN and "var" in expr.attributes:
            fail(f"no T.Let gives the variable `{expr.attributes['var']}` a value here")
        if expr.op == KNOWN:
            fail("this uses a value of another function")
        if expr.op == SAME_BITS:
            return operands[0]
        if expr.op == LET:
            outer, self._built = self._built, {**self._built, expr.attributes["var"]: operands[0]}
            body, self._built = self.emit(expr.operands[1]), outer
            return body
        location = self.location(expr.place)
        if expr.op == "memref.subview":
            return _build_subview(operands[0], operands[1:], location)
        if expr in self.performed:
            fail("this call has an effect, and would run twice; give its value a name", expr.place)
        if expr.is_effect:
            self.performed.add(expr)
        if expr.op.startswith("vector.") or expr.lanes:
            # This loads the dialect, which most programs never need.
            location.context.get_dialect_descriptor("vector")
        if not location.context.is_registered_operation(expr.op):
            fail(f"MLIR has no op {describe(expr.op)}", expr.place)
        lazy, keys = expr.op == "scf.if", list(expr.attributes)
        kind = self.type_of(full_type(expr))
        if expr.op == "tir.tile" and "shape" in keys:
            keys.remove("shape")
            kind = ir.VectorType.get(expr.attributes["shape"], kind.element_type, loc=location)
        op = ir.Operation.create(
            expr.op,
            [kind],
            operands,
            {key: self._op_attribute(expr, key) for key in keys},
            regions=2 * lazy,
            loc=location,
        )
        for region, branch in zip(op.regions, expr.operands[1:]) if lazy else ():
            with self.inside(ir.Block.create_at_start(region)):
                ir.Operation.create("scf.yield", operands=[self.emit(branch)], loc=location)
        return op.result

    def _plain_attribute(self, key: str, value: Any) -> ir.Attribute:
        if key in ("is_unsigned", "is_pure", "transposed"):
            return ir.UnitAttr.get()
        is_numbers = isinstance(value, tuple)
        return ir.DenseI64ArrayAttr.get(list(value)) if is_numbers else self.attribute(value)

    def _op_attribute(self, expr: Value, key: str) -> ir.Attribute:
        value, dtype = expr.attributes[key], expr.dtype
        if key != "value" or isinstance(value, AttributeText | tuple):
            return self._plain_attribute(key, value)
        if not fits(value, dtype):
            fail(f"{describe(value)} does not fit in {dtype}", expr.place)
        if is_float(dtype):
            return ir.FloatAttr.get(self.type_of(dtype), float(value), loc=self.location())
        half = 2 ** (bits_of(dtype) - 1)
        return ir.IntegerAttr.get(self.type_of(dtype), (value + half) % (2 * half) - half)

    def attribute(self, value: Any) -> ir.Attribute:
        """The attribute for an annotation."""
        budget = iter(range(_MOST_ANNOTATION_ITEMS))

        def resolve(item: Any) -> Any:
            if next(budget, None) is None:
                fail("this annotation is too large")
            if isinstance(item, AttributeText):
                return item.parse()
            if isinstance(item, Mapping):
                return {key: resolve(each) for key, each in item.items()}
            if isinstance(item, tuple | list):
                return [resolve(each) for each in item]
            return literal_of(item)

        try:
            return tir.to_attribute(resolve(value))
        except TypeError as error:
            fail(f"{error!s:.200}")
