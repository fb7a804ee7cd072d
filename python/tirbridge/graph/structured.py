"""Reads a structured op of linalg as nodes."""

from functools import partial

from mlir import ir
from mlir.dialects import linalg

from tirbridge.analysis.expr import ZERO, Expr
from tirbridge.analysis.terms import (
    ONE,
    NoFormulaError,
    ScalarTerm,
    Shape,
    Tensor,
    access,
    loop,
    rewrite,
    walk,
    zero,
)
from tirbridge.graph.arithmetic import evaluate_map
from tirbridge.graph.builder import DataflowBuilder, counters
from tirbridge.graph.loops import position_of, variables
from tirbridge.graph.nodes import Write
from tirbridge.graph.scalars import ScalarReader


class StructuredReader:
    def __init__(self, builder: DataflowBuilder, scalars: ScalarReader) -> None:
        self.builder, self.scalars = builder, scalars
        self._maps: dict[ir.Attribute, list[Expr]] = {}

    def _indices(self, attribute: ir.Attribute) -> list[Expr]:
        if attribute not in self._maps:
            loops = variables(attribute.value.n_dims)
            self._maps[attribute] = evaluate_map(attribute.value, loops)
        return self._maps[attribute]

    def _find_extents(self, uses: list[tuple[Tensor, list[Expr]]]) -> Shape:
        """The results come last in `uses`, and their sizes count first."""
        found: dict[int, Expr] = {}
        for tensor, indices in reversed(uses):
            for size, index in zip(tensor.shape, indices):
                if (at := position_of(index)) is not None:
                    self.builder.require_equal(found.setdefault(at, size), size)
        extents = tuple(found[at] for at in range(len(found)))
        ends = {loop(at): extent - 1 for at, extent in enumerate(extents)}
        starts = dict.fromkeys(ends, ZERO)
        for tensor, indices in uses:
            for size, index in zip(tensor.shape, indices):
                if position_of(index) is None:
                    first, last = index.replace(starts.get), index.replace(ends.get)
                    self.builder.require_inside(first, last, size, extents)
        return extents

    def read(self, op: ir.OpView) -> list[Tensor]:
        builder, tensors, count = self.builder, self.scalars.tensors, len(op.results)
        operands, maps = list(op.operands), list(map(self._indices, linalg.get_indexing_maps(op)))
        extents = self._find_extents(
            [(tensors[each], indices) for each, indices in zip(operands, maps) if each in tensors]
        )
        at = counters(extents)
        units = {loop(position): ZERO for position, each in enumerate(at) if each == ZERO}
        if units:
            maps = [[index.replace(units.get) for index in indices] for indices in maps]
        elements = [
            builder.element(tensors[each], indices) if each in tensors else self.scalars.terms[each]
            for each, indices in zip(operands, maps)
        ]
        outputs = [(tensors[each], ats) for each, ats in zip(operands[-count:], maps[-count:])]
        spatial = {frozenset(_stored_loops(*each)) for each in outputs}
        if len(spatial) != 1:
            raise NoFormulaError
        (kept,) = spatial
        reduced = [n for n, size in enumerate(extents) if n not in kept and size != ONE]
        inits, body = elements[-count:], op.regions[0].blocks[0]
        if any(extents[n] == ZERO for n in reduced):
            return [tensor for tensor, _ in outputs]
        if not reduced:
            values = self.scalars.read_block(body, elements, at)
            return [self._map(*output, value) for output, value in zip(outputs, values)]
        elements[-count:] = (
            ScalarTerm("accumulator", t.type, detail=n) for n, t in enumerate(inits)
        )
        values = self.scalars.read_block(body, elements, at)
        results = [builder.create(tensor.storage.type, tensor.shape) for tensor, _ in outputs]
        targets = [access(result, indices) for result, (_, indices) in zip(results, outputs)]
        if count > 1 or not _is_sum(values[0]) or outputs[0][0].storage in builder.fills:
            builder.add(extents, reduced, list(map(Write, targets, values, inits)))
            return results
        # What a sum starts from is added in its epilogue, where it costs nothing.
        builder.add(extents, reduced, [Write(targets[0], values[0], zero(values[0].type))])
        addends = inits[0], builder.element(results[0], outputs[0][1])
        return [self._map(*outputs[0], ScalarTerm(values[0].op, values[0].type, addends))]

    def _map(self, like: Tensor, indices: list[Expr], value: ScalarTerm) -> Tensor:
        return self.builder.compute(like.shape, partial(_renamed, indices, value))


def _renamed(indices: list[Expr], value: ScalarTerm, at: list[Expr]) -> ScalarTerm:
    if indices == at:
        return value
    loops = {old.atom: new for old, new in zip(indices, at) if old.atom}
    return rewrite([value], lambda expr: expr.replace(loops.get))[value]


def _stored_loops(tensor: Tensor, indices: list[Expr]) -> set[int | None]:
    """An op that leaves some elements as they were is no node."""
    loops = list(map(position_of, access(tensor, indices).indices))
    if None in loops or len(set(loops)) < len(loops):
        raise NoFormulaError
    return set(loops)


def _is_sum(value: ScalarTerm) -> bool:
    others = [each for each in value.operands if each.op != "accumulator"]
    is_add = value.op in ("arith.addf", "arith.addi") and len(others) == 1
    return is_add and all(term.op != "accumulator" for term in walk(others))
