"""Moves the unpacking of quantized weights into the sums that read them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial, reduce

from tirbridge.analysis.expr import Expr, lift
from tirbridge.analysis.terms import (
    ONE,
    Element,
    ScalarTerm,
    Storage,
    Tensor,
    access,
    index,
    loop,
    read,
    walk,
)
from tirbridge.graph.arithmetic import EQUAL, comparison
from tirbridge.graph.coalescing import coalesce
from tirbridge.graph.inlining import substitute_producer
from tirbridge.graph.loops import in_store_order, is_one_to_one, split_for, variables, with_loops
from tirbridge.graph.nodes import Dataflow, Node, Opaque, Write, bytes_in, loops_in
from tirbridge.graph.ranges import integer_range

_MOST_PARTS = 8
_NIBBLE, _FIELDS = 15, 8


def _is_integer(kind: str) -> bool:
    return kind[0] == "i" and kind not in ("index", "i1")


def _join(parts: Sequence[Node]) -> Node | None:
    """One node for those that each fill an equal slice of a tensor, from the same elements."""
    first, targets = parts[0], [each.stores[0].access for each in parts]
    storage, shape, indices = targets[0]
    if any((each.extents, {*each.reads}) != (first.extents, {*first.reads}) for each in parts):
        return None
    moved = {at for each in targets for at, own in enumerate(each.indices) if own != indices[at]}
    if len(moved) != 1 or any(each.shape != shape for each in targets):
        return None
    at = moved.pop()
    step, number = shape[at] // len(parts), loop(len(first.extents)).expr
    if any(each.indices[at] != indices[at] + step * n for n, each in enumerate(targets)):
        return None
    cut = (*shape[:at], lift(len(parts)), step, *shape[at + 1 :])
    target = access(Tensor(storage, cut), [*indices[:at], number, *indices[at:]])
    value, extents = parts[-1].stores[0].value, (*first.extents, lift(len(parts)))
    for n, part in enumerate(parts[:-1]):
        test = comparison(EQUAL, number, lift(n))
        value = ScalarTerm("arith.select", value.type, (test, part.stores[0].value, value))
    joined = Node(first.labels, extents, len(extents), (Write(target, value),))
    is_whole = step * len(parts) == shape[at] and is_one_to_one(target, extents)
    return in_store_order(joined) if is_whole else None


def join_fields(flow: Dataflow) -> None:
    """A stack of the bit fields of packed integers becomes one formula, which can be inlined."""
    for storage, writers in flow.writers().items():
        parts = [each for each in writers if isinstance(each, Node) and not each.reduces]
        is_packed = all(_is_integer(each.type) for part in parts for each in part.inputs)
        is_stack = 1 < len(parts) == len(writers) <= _MOST_PARTS and storage not in parts[0].inputs
        if is_stack and is_packed and parts[0].reads and (joined := _join(parts)):
            kept = (each for each in flow.nodes if each not in parts[:-1])
            flow.nodes = [joined if each is parts[-1] else each for each in kept]


def _unpacks(node: Node) -> bool:
    """Whether it makes floats of integers that take much less memory."""
    (result,), sources = node.outputs, node.inputs
    is_exact = not any(each.gathers for each in node.reads)
    has_levels = any(_is_integer(each.type) for each in sources) and not _is_integer(result.type)
    return has_levels and is_exact and 3 * sum(map(bytes_in, sources)) < 2 * bytes_in(result)


def _apply(op: str, kind: str, *operands: ScalarTerm | int) -> ScalarTerm:
    def as_term(each: ScalarTerm | int) -> ScalarTerm:
        if isinstance(each, ScalarTerm):
            return each
        return ScalarTerm("arith.constant", kind, detail=f"value = {each} : {kind}")

    return ScalarTerm(f"arith.{op}", kind, tuple(map(as_term, operands)))


def _resized(term: ScalarTerm, kind: str) -> ScalarTerm:
    """It is not negative."""
    if term.type == kind:
        return term
    return _apply("extui" if int(term.type[1:]) < int(kind[1:]) else "trunci", kind, term)


class _Repacker:
    """Gives the constants of a contraction one form, whatever the model packed them in.

    Levels of four bits lie eight to a word along the sum, so that a vector of them needs no
    widening. Any other part, such as a scale, has a tensor of its own. All these are folded.
    """

    def __init__(self, node: Node, constants: Collection[Storage]) -> None:
        self.node, self._constants = node, constants
        self.makers: list[Node] = []
        self.levels: set[Storage] = set()

    def _loops(self, term: ScalarTerm) -> list[int]:
        return sorted(loops_in(expr for each in walk([term]) for expr in each.exprs))

    def _store(self, term: ScalarTerm, extents: Sequence[Expr], loops: list[int]) -> Element:
        shape = tuple(extents[at] for at in loops)
        target = Element(
            Storage("weight", term.type, shape), shape, tuple(loop(n).expr for n in loops)
        )
        maker = Node(self.node.labels[:1], tuple(extents), len(extents), (Write(target, term),))
        self.makers.append(with_loops(maker, loops, ()))
        return target

    def _is_constant(self, term: ScalarTerm) -> bool:
        terms = walk([term])
        storages = [each.detail.storage for each in terms if each.op == "read"]
        is_static = not any(self.node.extents[at].terms for at in self._loops(term))
        is_known = all(each in self._constants for each in storages)
        return (
            bool(storages) and is_known and is_static and all(t.op != "accumulator" for t in terms)
        )

    def _as_level(self, term: ScalarTerm, kind: str) -> ScalarTerm | None:
        """`term` in the type `kind`, from stored levels, if it is a constant with few values."""
        if not (_is_integer(term.type) and self._is_constant(term)):
            return None
        least, most = integer_range(term)
        if most - least > _NIBBLE:
            return None
        level = _resized(_apply("subi", term.type, term, least), "i8")
        stored = self._store(level, self.node.extents, self._loops(term))
        self.levels.add(stored.storage)
        return _apply("addi", kind, _resized(read(stored), kind), least)

    def _separate(self, term: ScalarTerm) -> ScalarTerm:
        if term.op in ("if", "checked"):
            return term
        is_natural = term.op == "arith.uitofp" and integer_range(term.operands[0])[0] >= 0
        # In a narrower type, the level would be packed into narrower lanes and out again.
        if (is_natural or term.op == "arith.sitofp") and (
            wide := self._as_level(term.operands[0], "i32")
        ):
            return _apply("sitofp", term.type, wide)
        if level := self._as_level(term, term.type):
            return level
        if term.op == "read" and self._is_constant(term):
            return read(self._store(term, self.node.extents, self._loops(term)))
        operands = tuple(map(self._separate, term.operands))
        return ScalarTerm(term.op, term.type, operands, term.detail)

    def _pack(self, element: Element) -> ScalarTerm:
        if element.storage not in self.levels or (element.shape or [ONE])[-1].constant % _FIELDS:
            return read(element)
        *others, last = element.indices
        shape = (*element.shape[:-1], element.shape[-1] // _FIELDS)
        *outer, word = variables(len(shape))
        levels = (
            read(element._replace(indices=(*outer, word * _FIELDS + n))) for n in range(_FIELDS)
        )
        fields = (
            _apply("shli", "i32", _resized(each, "i32"), 4 * n) for n, each in enumerate(levels)
        )
        stored = self._store(
            reduce(partial(_apply, "ori", "i32"), fields), shape, [*range(len(shape))]
        )
        packed = read(stored._replace(indices=(*others, last // _FIELDS)))
        shifted = _apply("shrui", "i32", packed, index(last % _FIELDS * 4, "i32"))
        return _apply("trunci", "i8", _apply("andi", "i32", shifted, _NIBBLE))

    def run(self) -> list[Node]:
        ((target, value, init),) = self.node.stores
        separated = replace(self.node, stores=(Write(target, self._separate(value), init),))
        (merged,) = coalesce([separated])
        packed = merged.rewritten(on_read=self._pack)
        return [*self.makers, packed]


def _is_widening(node: Node) -> bool:
    value = node.stores[0].value
    return value.op in ("arith.extf", "arith.sitofp", "arith.uitofp") and len(node.terms) == 2


def unpack_in_sums(flow: Dataflow, constants: Collection[Storage]) -> set[Storage]:
    """Returns the repacked constants, which must be folded."""
    formulas = {
        storage: node
        for storage, (node, *others) in flow.writers().items()
        if isinstance(node, Node) and not (others or node.reduces)
        if is_one_to_one(node.stores[0].access, node.extents)
    }

    def unpack(node: Node | Opaque) -> Sequence[Node | Opaque]:
        if isinstance(node, Opaque) or not node.is_contraction or node.stores[1:]:
            return [node]
        merged = node
        for producer in filter(_unpacks, filter(None, map(formulas.get, node.inputs))):
            # Scales stay as narrow as they are stored.
            casts = filter(_is_widening, filter(None, map(formulas.get, producer.inputs)))
            for each in (producer, *casts):
                merged = substitute_producer(each, merged)
        if merged is node:
            return [node]
        return _Repacker(split_for(merged, lambda each: each.reads), constants).run()

    groups = list(map(unpack, flow.nodes))
    flow.nodes = [node for group in groups for node in group]
    return {storage for group in groups for maker in group[:-1] for storage in maker.outputs}
