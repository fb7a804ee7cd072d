"""Which values the printer writes inside an expression, and which get a line of their own."""

from mlir import ir

from tirbridge.ir.equality import is_pure, only_reads
from tirbridge.ir.signature import axis_read_by, find_symbols, reads_strides
from tirbridge.ir.structure import body_of, name_of, owner_of

_DEEPEST = 50
_LARGEST_REPEATED = 32

# A statement or a line, by its block and its position, and the statements before it.
_Anchor = tuple[ir.Block, int, int]


class Inlining:
    """A load may join a later expression only if no statement lies between the two."""

    def __init__(self, function: ir.OpView) -> None:
        self._symbols = find_symbols(function)
        self._uses: dict[ir.Value, list[tuple[_Anchor, int]]] = {}
        """Where each value will be written, and how deep in an expression."""
        self._sizes: dict[ir.Value, int] = {}
        self._lines: dict[ir.Block, list[ir.OpView]] = {}
        self._measure(body_of(function))
        self._decide(body_of(function))

    def lines(self, block: ir.Block) -> list[ir.OpView]:
        """The statements of `block`, and the ops that become locals."""
        return self._lines[block]

    def is_expression(self, op: ir.OpView) -> bool:
        if name_of(op) != "scf.if":
            return only_reads(op)
        if "tir.uniform" in op.attributes:
            return False
        return len(op.results) == 1 and not any(self._lines[r.blocks[0]] for r in op.regions)

    def _measure(self, block: ir.Block) -> None:
        """Finds the index arithmetic, which is cheap enough to repeat."""
        for op in block:
            name = name_of(op)
            types = {str(operand.type) for operand in op.operands}
            on_indices = types <= {"index", "i1"} or "index_cast" in name or name == "memref.dim"
            if is_pure(name) and on_indices and len(op.results) == 1:
                operands = () if "tir.name" in op.attributes else op.operands
                self._sizes[op.result] = 1 + sum(self._sizes.get(value, 1) for value in operands)
            for region in op.regions:
                for inner in region:
                    self._measure(inner)

    def _decide(self, block: ir.Block) -> None:
        ops, anchors, statements = list(block), [], 0
        for at, op in enumerate(ops):
            anchors.append((block, at, statements))
            statements += not only_reads(op) and name_of(op) != "tir.match_shape"
        lines = []
        for op, anchor in zip(reversed(ops), reversed(anchors)):
            name = name_of(op)
            if name == "tir.match_shape" or reads_strides(op) or self._is_symbol(op):
                continue
            for region in op.regions:
                for inner in region:
                    self._decide(inner)
            uses = [use for result in op.results for use in self._uses.get(result, ())]
            is_named = "tir.name" in op.attributes
            if not uses and is_pure(name) and not is_named:
                continue
            if uses and not is_named and self.is_expression(op) and self._fits(op, anchor, uses):
                written = [(where, depth + 1) for where, depth in uses]
            else:
                written = [(anchor, 0)]
                if name not in ("scf.yield", "func.return"):
                    lines.append(op)
            for operand in op.operands:
                if name_of(owner_of(operand)) != "arith.constant" or operand not in self._uses:
                    self._uses.setdefault(operand, []).extend(written)
        self._lines[block] = lines[::-1]

    def _is_symbol(self, op: ir.OpView) -> bool:
        return name_of(op) == "memref.dim" and axis_read_by(op.result) in self._symbols

    def _fits(self, op: ir.OpView, anchor: _Anchor, uses: list[tuple[_Anchor, int]]) -> bool:
        if len(op.results) != 1 or (op.operands and max(depth for _, depth in uses) >= _DEEPEST):
            return False
        if op.result in self._sizes:
            return len(uses) == 1 or self._sizes[op.result] <= _LARGEST_REPEATED
        places = {where for where, _ in uses}
        if len(places) > 1 or len(uses) > (2 if name_of(op).endswith(".load") else 1):
            return False
        block, _, statements = places.pop()
        return bool(block == anchor[0] and statements == anchor[2])
