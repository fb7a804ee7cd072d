"""Structural equality, by giving equal dataflow equal numbers."""

from collections.abc import Hashable, Sequence

from mlir import ir

from tirbridge.ir.constants import digest_contents
from tirbridge.ir.ops import MATRIX_OPS, OPS, Role, look_up, names_with
from tirbridge.ir.signature import (
    axis_read_by,
    declared_numbers,
    find_symbols,
    has_dense_strides,
    reads_strides,
)
from tirbridge.ir.structure import (
    body_of,
    buffer_attributes,
    is_buffer,
    is_unsigned,
    name_of,
    ops_in,
)

_LABELS = ("tir.name", "tir.id", "var_name", "buffer_name", "iter_names")
_DEFAULTS = {
    "overflowFlags": "#arith.overflow<none>",
    "fastmath": "#arith.fastmath<none>",
    "nontemporal": "false",
    "annotations": "{}",
    "align": "array<i64>",
    "unsigned_values": "array<i64>",
}
PURE_VECTOR_OPS = {
    name for name in names_with(Role.PURE) if name.startswith("vector.") and OPS[name].in_script
}
# A warp runs some intrinsics together, so where one stands matters as it does for a load.
_LOADS = ("memref.load", "vector.load", "tir.intrinsic", *MATRIX_OPS)


def significant_attributes(op: ir.OpView) -> dict[str, str]:
    """The text of each attribute that is neither a name nor a default."""
    digests = {"initial_value": digest_contents(op)} if "initial_value" in op.attributes else {}
    keys = (key for key in op.attributes if key not in _LABELS)
    texts = {key: digests.get(key) or str(op.attributes[key]) for key in keys}
    return {key: text for key, text in texts.items() if _DEFAULTS.get(key) != text}


def is_pure(name: str) -> bool:
    """Whether the op is arithmetic that the script can say."""
    op = look_up(name)
    return op.role is Role.PURE and op.in_script


def is_declared_region(subview: ir.OpView) -> bool:
    """Whether a subview only narrows what one foreign op may touch."""
    roles = [look_up(name_of(use.owner)).role for use in subview.result.uses]
    return roles == [Role.FOREIGN]


def only_reads(op: ir.OpView) -> bool:
    """Whether `op` is part of an expression rather than a statement."""
    name = name_of(op)
    if name == "memref.subview":
        return is_declared_region(op)
    if name != "scf.if":
        return is_pure(name) or name in (*_LOADS, "scf.yield")
    return all(only_reads(each) for region in op.regions for block in region for each in block)


def is_one_expression(ops: Sequence[ir.OpView]) -> bool:
    """Whether the order of `ops` cannot matter: at most one acts, once, on what no other reads."""
    acting = [op for op in ops if not only_reads(op)]
    if len(acting) != 1:
        return not acting
    (op,) = acting
    others = (each for own in ops if own != op for each in (own, *ops_in(own)))
    is_apart = all(set(each.operands).isdisjoint(filter(is_buffer, op.operands)) for each in others)
    users = [use.owner for result in op.results for use in result.uses]
    is_eager = len(users) == 1 and users[0].operation.block == op.operation.block
    return is_apart and is_eager and not op.regions


def _type_of(value: ir.Value) -> str:
    kind = value.type
    if is_buffer(value) and has_dense_strides(value):
        place = ir.Location.unknown(kind.context)
        kind = ir.MemRefType.get(kind.shape, kind.element_type, None, kind.memory_space, loc=place)
    return str(kind)


class Numbering:
    """A load is numbered by its moment: the statements that come before it, and those around it."""

    def __init__(self, table: dict[Hashable, int], function: ir.OpView) -> None:
        self._table, self._function = table, function
        self._values: dict[ir.Value, int] = {}
        self._loads: set[tuple[int, tuple[int, ...]]] = set()
        """Each load, with the lazy branches that guard it."""
        self._symbols = find_symbols(function)

    def _number(self, *key: Hashable) -> int:
        return self._table.setdefault(key, len(self._table))

    def _of(self, value: ir.Value) -> int:
        # Only branches between blocks can use a value above its definition.
        found = self._values.get(value)
        return self._number("later", value.get_name()) if found is None else found

    def describe(self) -> Hashable:
        """With the other symbols of the module, in any order."""
        own, others = self._describe_alone(), []
        for op in self._function.parent.regions[0].blocks[0]:
            if op == self._function:
                continue
            if name_of(op) == "func.func" and len(op.regions[0].blocks):
                body = Numbering(self._table, op)._describe_alone()
                others.append(self._number(op.attributes["sym_name"].value, body))
            else:
                others.append(self._statement(op, self._number("symbol")))
        return own, frozenset(others)

    def _describe_alone(self) -> Hashable:
        function = self._function
        body = self._region(function.regions[0], self._number("start"))
        parameters = []
        for position, value in enumerate(body_of(function).arguments):
            shape = declared_numbers(value) if is_buffer(value) else []
            sizes = [
                self._symbols.get((position, axis)) or self._of(size)
                for axis, size in enumerate(shape)
                if not isinstance(size, int)
            ]
            # `tir.packed` is history, which changes nothing that the function does.
            layouts = buffer_attributes(value)
            texts = [
                str(layouts.get(key)) for key in ("tir.layout", "tir.separators", "tir.device")
            ]
            parameters.append((is_unsigned(value), *texts, *sizes))
        attributes = str(function.attributes.get("tir.attrs") or "{}")
        # Repeating a load under more guards adds nothing.
        loads = frozenset(
            (load, guards)
            for load, guards in self._loads
            if not any((load, guards[:count]) in self._loads for count in range(len(guards)))
        )
        return (*parameters,), attributes, body, loads

    def _region(self, region: ir.Region, start: int) -> int:
        blocks = (self._block(b, self._number("block", start, at)) for at, b in enumerate(region))
        return self._number(*filter(None, blocks))

    def _block(self, block: ir.Block, start: int) -> Hashable:
        for at, argument in enumerate(block.arguments):
            self._values[argument] = self._number("argument", start, at, _type_of(argument))
        moment = start
        statements: list[int] = []
        allocations: list[int] = []
        for op in block:
            name = name_of(op)
            if name == "tir.match_shape" or (name == "scf.yield" and op.parent.name == "scf.if"):
                continue
            if reads_strides(op):
                for result in list(op.results)[1:]:
                    self._values[result] = self._read_number(result)
            elif name == "tir.alloc":
                allocations.append(self._statement(op, self._number(name, start, len(allocations))))
            elif name != "scf.yield" and only_reads(op):
                self._expression(op, moment)
            else:
                moment = self._number("after", moment)
                statements.append(self._statement(op, moment))
        types = tuple(map(_type_of, block.arguments))
        return (types, (*statements,), (*allocations,)) if statements or allocations else types

    def _read_number(self, value: ir.Value) -> int:
        """As `memref.dim` is numbered, if `value` is a symbol."""
        axis = axis_read_by(value)
        if axis in self._symbols:
            return self._number("result", self._number("symbol size", self._symbols[axis]), 0)
        return self._number("declared number", axis)

    def _heading(self, op: ir.OpView) -> int:
        attributes = tuple(sorted(significant_attributes(op).items()))
        types = () if name_of(op) == "scf.if" else tuple(map(_type_of, op.results))
        return self._number(name_of(op), attributes, types, *map(self._of, op.operands))

    def _expression(self, op: ir.OpView, moment: int, guards: tuple[int, ...] = ()) -> None:
        name, number = name_of(op), self._heading(op)
        if name in _LOADS:
            number = self._number(number, moment)
            self._loads.add((number, guards))
        elif name == "memref.dim" and (axis := axis_read_by(op.result)) in self._symbols:
            number = self._number("symbol size", self._symbols[axis])
        for at, region in enumerate(op.regions):
            for inner in (each for block in region for each in block):
                self._expression(inner, moment, (*guards, self._number("branch", number, at)))
        self._number_results(op, number)

    def _statement(self, op: ir.OpView, moment: int) -> int:
        regions = [
            self._region(region, self._number("region", moment, at))
            for at, region in enumerate(op.regions)
        ]
        self._number_results(op, moment)
        targets = tuple(list(block.region).index(block) for block in op.successors)
        return self._number(self._heading(op), targets, *regions)

    def _number_results(self, op: ir.OpView, number: int) -> None:
        for at, result in enumerate(op.results):
            which: Hashable = at
            if name_of(op) == "scf.if":
                ends = [list(region.blocks[0])[-1] for region in op.regions]
                which = tuple(self._of(end.operands[at]) for end in ends)
            self._values[result] = self._number("result", number, which)
