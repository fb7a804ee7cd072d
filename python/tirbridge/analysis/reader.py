"""Reads the integer and boolean values of a function as expressions."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.expr import (
    FALSE,
    TRUE,
    Atom,
    Condition,
    Expr,
    all_of,
    any_of,
    at_most,
    equal,
    less,
    lift,
    maximum,
    minimum,
    perhaps,
    select,
    unknown,
)
from tirbridge.analysis.sizes import least_size
from tirbridge.dialects import tir
from tirbridge.ir.attributes import (
    axes_of,
    fill_in,
    groups_of,
    kept_axes,
    read_affine_map,
    window_of,
)
from tirbridge.ir.constants import is_constant
from tirbridge.ir.ops import Role, names_with
from tirbridge.ir.reshapes import stored_shape
from tirbridge.ir.signature import declared_shape
from tirbridge.ir.structure import (
    constant_of,
    is_argument,
    is_buffer,
    is_parameter,
    is_written,
    name_of,
    owner_of,
    position_of,
    value_name,
)

R = TypeVar("R")
LOOPS = names_with(Role.LOOP)

# Past this many atoms, an expression is treated as data: isl could do nothing with it.
_MOST_ATOMS = 40
# So is the far end of a chain of ops that would overflow Python's stack.
_DEEPEST = 100
_DEEPEST_LANE = 6

_ARITHMETIC: dict[str, Callable[[Expr, Expr], Expr]] = {
    "arith.addi": Expr.__add__,
    "arith.subi": Expr.__sub__,
    "arith.muli": Expr.__mul__,
    "arith.minsi": minimum,
    "arith.maxsi": maximum,
    "arith.floordivsi": Expr.__floordiv__,
    "arith.ceildivsi": lambda left, right: -(-left // right),
    "tir.floordiv": Expr.__floordiv__,
    "tir.floormod": Expr.__mod__,
}

# In the order of arith's signed predicates.
_COMPARISONS: list[Callable[[Expr, Expr], Condition]] = [
    equal,
    lambda left, right: ~equal(left, right),
    less,
    at_most,
    lambda left, right: less(right, left),
    lambda left, right: at_most(right, left),
]


def is_flag(value: ir.Value) -> bool:
    return isinstance(value.type, ir.IntegerType) and value.type.width == 1


def _is_input(buffer: ir.Value) -> bool:
    """Whether `buffer` holds the same data throughout a call."""
    return (is_parameter(buffer) or is_constant(buffer)) and not is_written(buffer)


def _leaf(kind: str, value: ir.Value) -> Expr:
    return Atom(kind, key=value, source=value, name=value_name(value) or "?").expr


def _is_counter(argument: ir.Value, owner: ir.OpView) -> bool:
    name = name_of(owner)
    if name not in LOOPS or name == "scf.while" or "unsignedCmp" in owner.attributes:
        return False
    return position_of(argument) == 0 or name in ("scf.parallel", "scf.forall", "affine.parallel")


class Reader:
    """Iterators are read as their bindings, except those of the block `inside`.

    Only `index` arithmetic is followed, since narrower types may wrap. Any other value is data,
    which may be anything.
    """

    def __init__(self, inside: tir.BlockOp | None = None) -> None:
        # MLIR cannot compare an op with None.
        self._opaque = () if inside is None else (inside,)
        self._exprs: dict[ir.Value, Expr] = {}
        self._conditions: dict[ir.Value, Condition] = {}
        self._shapes: dict[ir.Value, list[Expr]] = {}
        self._least: dict[tuple[ir.Value, int], int] = {}
        self._depth = self._lane_depth = 0

    def _follow(self, read: Callable[[Any], R], value: object) -> R | None:
        self._depth += 1
        try:
            return read(value) if self._depth <= _DEEPEST else None
        finally:
            self._depth -= 1

    def expr(self, value: ir.Value) -> Expr:
        if (found := self._exprs.get(value)) is None:
            found = self._follow(self._argument if is_argument(value) else self._result, value)
            if found is None or len(found.atoms) > _MOST_ATOMS:
                found = _leaf("data", value)
            self._exprs[value] = found
        return found

    def _argument(self, value: ir.Value) -> Expr | None:
        owner = owner_of(value)
        if isinstance(owner, tir.BlockOp) and owner not in self._opaque:
            return self.expr(owner.bindings[position_of(value)])
        if isinstance(owner, tir.BlockOp) or _is_counter(value, owner):
            return _leaf("loop", value)
        return _leaf("scalar", value) if is_parameter(value) else None

    def _result(self, value: ir.Value) -> Expr | None:
        op = owner_of(value)
        if (name := name_of(op)) == "arith.constant":
            if isinstance(value.type, ir.IndexType):
                return Expr(None, op.attributes["value"].value)
            return lift(int(constant_of(value) or 0))
        operands = list(op.operands)
        if name == "memref.dim":
            return self._size(value, *operands)
        if name == "memref.rank" and is_buffer(operands[0]):
            return lift(operands[0].type.rank)
        if name in ("affine.apply", "affine.min", "affine.max"):
            results = self.apply(op.attributes["map"].value, operands)
            return reduce(maximum if name == "affine.max" else minimum, results)
        if name == "memref.load" and _is_input(operands[0]):
            indices = tuple(map(self.expr, operands[1:]))
            return Atom("load", indices, operands[0], value, value_name(operands[0]) or "?").expr
        is_index = isinstance(value.type, ir.IndexType)
        widens = name == "arith.extsi" or (name == "arith.index_cast" and is_index)
        if widens and not is_flag(operands[0]):
            return self.expr(operands[0])
        if not is_index or "is_unsigned" in op.attributes or _native.sees_wrapping(op.operation):
            return None
        if name in _ARITHMETIC:
            return _ARITHMETIC[name](*map(self.expr, operands))
        if name == "arith.select":
            return select(self.condition(operands[0]), *map(self.expr, operands[1:]))
        if name in ("arith.shli", "arith.shrsi", "arith.andi"):
            return _read_bits(name, *map(self.expr, operands))
        return None

    def apply(self, formula: ir.AffineMap, operands: Sequence[ir.Value]) -> list[Expr]:
        """The results of an affine map."""

        def combine(name: str, left: Expr, right: Expr) -> Expr:
            result = _ARITHMETIC[name](left, right)
            return result if len(result.atoms) <= _MOST_ATOMS else unknown()

        return read_affine_map(formula, lift, lambda at: self.expr(operands[at]), combine)

    def window(self, view: ir.OpView) -> list[list[Expr]]:
        """The offsets, sizes and strides of a subview or a `reinterpret_cast`."""
        dynamic = map(self.expr, list(view.operands)[1:])
        return [list(map(lift, fill_in(static, dynamic))) for static in window_of(view)]

    def _size(self, value: ir.Value, buffer: ir.Value, axis: ir.Value) -> Expr | None:
        position = constant_of(axis)
        if not (isinstance(position, int) and is_buffer(buffer)):
            return None
        if not 0 <= position < buffer.type.rank:
            return None
        if not is_parameter(buffer):
            return self.shape(buffer)[position]
        size = declared_shape(buffer)[position]
        if size is not None and size != value:
            # A stand-in, in case two sizes are tied to each other.
            self._exprs[value] = _leaf("data", value)
            return self.expr(size) if isinstance(size, ir.Value) else lift(size)
        name = value_name(value) or f"{value_name(buffer)}.shape[{position}]"
        return self._symbol(buffer, position, name, value)

    def _symbol(self, buffer: ir.Value, axis: int, name: str, value: ir.Value | None) -> Expr:
        if (key := (buffer, axis)) not in self._least:
            self._least[key] = least_size(buffer, axis)
        return Atom("size", (), key, value, name, self._least[key]).expr

    def shape(self, buffer: ir.Value) -> list[Expr]:
        if buffer not in self._shapes and not is_parameter(buffer):
            sizes = self._follow(self._derive_shape, buffer) if buffer.type.rank else []
            self._shapes[buffer] = [
                lift(size) if size >= 0 else sizes[axis] if sizes else _opaque_size(buffer, axis)
                for axis, size in enumerate(buffer.type.shape)
            ]
        if buffer not in self._shapes:
            self._shapes[buffer] = []
            for axis, size in enumerate(declared_shape(buffer)):
                if size is None:
                    name = f"{value_name(buffer)}.shape[{axis}]"
                    expr = self._symbol(buffer, axis, name, None)
                else:
                    expr = self.expr(size) if isinstance(size, ir.Value) else lift(size)
                self._shapes[buffer].append(expr)
        return self._shapes[buffer]

    def _derive_shape(self, buffer: ir.Value) -> list[Expr] | None:
        """That of an allocation or a view, from its operands."""
        if is_argument(buffer) or buffer.type.has_static_shape:
            return None
        op = owner_of(buffer)
        name, operands = name_of(op), list(op.operands)
        if name in ("tir.alloc", "memref.alloc", "memref.alloca", "memref.view"):
            sizes = operands[2:] if name == "memref.view" else operands
            return list(map(lift, fill_in(buffer.type.shape, map(self.expr, sizes))))
        if name == "memref.expand_shape":
            static = list(op.attributes["static_output_shape"])
            return list(map(lift, fill_in(static, map(self.expr, operands[1:]))))
        if name == "memref.reinterpret_cast":
            return self.window(op)[1]
        if name == "memref.reshape":
            stored = stored_shape(op)
            return None if stored is None else list(map(self.expr, stored))
        if name == "memref.subview":
            return list(map(self.window(op)[1].__getitem__, kept_axes(op)))
        if not operands or not is_buffer(operands[0]):
            return None
        source = self.shape(operands[0])
        if name == "memref.collapse_shape":
            return [math.prod(map(source.__getitem__, g), start=lift(1)) for g in groups_of(op)]
        if name == "memref.transpose":
            return [source[axis or 0] for axis in axes_of(op.attributes["permutation"])]
        is_cast = name in ("memref.cast", "memref.memory_space_cast", "memref.assume_alignment")
        return source if is_cast else None

    def lane(self, vector: ir.Value, point: Sequence[Expr]) -> Expr:
        """One element of a vector of integers."""
        op = owner_of(vector)
        name = None if is_argument(vector) else name_of(op)
        if name == "vector.step":
            return point[0]
        if name == "vector.broadcast" and not isinstance(op.operands[0].type, ir.VectorType):
            return self.expr(op.operands[0])
        if name == "arith.constant" and (numbers := _progression(op, point)) is not None:
            return numbers
        if name in _ARITHMETIC and isinstance(vector.type.element_type, ir.IndexType):
            sides = self._lanes(op, point, self.lane)
            if sides and len((found := _ARITHMETIC[name](*sides)).atoms) <= _MOST_ATOMS:
                return found
        return unknown()

    def mask(self, vector: ir.Value, point: Sequence[Expr]) -> Condition:
        """One element of a vector of booleans."""
        op = owner_of(vector)
        name = None if is_argument(vector) else name_of(op)
        if name == "vector.create_mask":
            return all_of(map(less, point, map(self.expr, op.operands))) if point else perhaps()
        if name == "vector.constant_mask" and point:
            return all_of(map(less, point, op.attributes["mask_dim_sizes"]))
        if name == "vector.broadcast" and is_flag(op.operands[0]):
            return self.condition(op.operands[0])
        if name == "arith.constant" and (flags := _progression(op, point)) is not None:
            return ~equal(flags, 0)
        if name in ("arith.andi", "arith.ori") and (tests := self._lanes(op, point, self.mask)):
            return (all_of if name == "arith.andi" else any_of)(tests)
        if name == "arith.cmpi" and str(op.operands[0].type.element_type) != "i1":
            predicate = int(op.attributes["predicate"].value)
            if predicate < len(_COMPARISONS) and (sides := self._lanes(op, point, self.lane)):
                return _COMPARISONS[predicate](*sides)
        return perhaps()

    def _lanes(
        self, op: ir.OpView, point: Sequence[Expr], read: Callable[[ir.Value, Sequence[Expr]], R]
    ) -> list[R] | None:
        """What `read` gives for each operand. Nothing is remembered, so it cannot go deep."""
        if self._lane_depth >= _DEEPEST_LANE:
            return None
        self._lane_depth += 1
        try:
            return [read(operand, point) for operand in op.operands]
        finally:
            self._lane_depth -= 1

    def condition(self, value: ir.Value) -> Condition:
        if value not in self._conditions:
            found = None if is_argument(value) else self._follow(self._logic, value)
            if found is None or sum(1 for _ in found.comparisons()) > _MOST_ATOMS:
                found = less(0, _leaf("scalar" if is_parameter(value) else "data", value))
            self._conditions[value] = found
        return self._conditions[value]

    def _logic(self, value: ir.Value) -> Condition | None:
        op = owner_of(value)
        name, operands = name_of(op), list(op.operands)
        if name == "arith.constant":
            return TRUE if constant_of(op.result) else FALSE
        if name == "arith.cmpi" and not _native.sees_wrapping(op.operation):
            predicate = int(op.attributes["predicate"].value)
            if predicate < len(_COMPARISONS) and not is_flag(operands[0]):
                return _COMPARISONS[predicate](*map(self.expr, operands))
        if name in ("arith.andi", "arith.ori"):
            return (all_of if name == "arith.andi" else any_of)(map(self.condition, operands))
        if name == "arith.xori":
            left, right = map(self.condition, operands)
            return _choose(left, ~right, right)
        if name == "arith.select":
            return _choose(*map(self.condition, operands))
        if name == "scf.if" and len(op.results) == 1:
            yielded = [region.blocks[0].operations[-1].operands[0] for region in op.regions]
            return _choose(*map(self.condition, [*operands, *yielded]))
        return None

    def bounds(self, loop: ir.OpView) -> tuple[Expr, Expr, Expr]:
        """The minimum, extent and step of a `tir` loop or an `scf.for`."""
        operands = [self.expr(operand) for operand in list(loop.operands)[:3]]
        if name_of(loop) == "tir.launch_thread":
            return lift(0), operands[0], lift(1)
        start, extent, step = operands
        return start, extent - start if name_of(loop) == "scf.for" else extent, step


def _opaque_size(buffer: ir.Value, axis: int) -> Expr:
    name = f"{value_name(buffer) or '?'}.shape[{axis}]"
    return Atom("data", key=(buffer, axis), source=buffer, name=name).expr


def _progression(constant: ir.OpView, point: Sequence[Expr]) -> Expr | None:
    """An element of a constant vector whose numbers are evenly spaced."""
    elements = constant.attributes["value"]
    if not isinstance(elements, ir.DenseIntElementsAttr):
        return None
    if elements.is_splat:
        return lift(int(tir.from_attribute(elements.get_splat_value())))
    if len(point) != 1 or str(elements.type.element_type) not in ("index", "i32", "i64"):
        return None
    first, second, *rest = (elements[at] for at in range(len(elements)))
    is_even = all(number == first + at * (second - first) for at, number in enumerate(rest, 2))
    return point[0] * (second - first) + first if is_even else None


def _read_bits(name: str, left: Expr, right: Expr) -> Expr | None:
    number = right.number
    if number is None or number < 0:
        return None
    if name == "arith.andi":
        return left % (number + 1) if number & (number + 1) == 0 else None
    if number > 32:
        return None
    return left * (1 << number) if name == "arith.shli" else left // (1 << number)


def _choose(test: Condition, then: Condition, otherwise: Condition) -> Condition:
    if then == TRUE:
        return any_of([test, otherwise])
    return any_of([all_of([test, then]), all_of([~test, otherwise])])
