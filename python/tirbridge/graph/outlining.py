"""Writes a group of nodes as a `tir` function."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple, cast

from tirbridge.analysis.expr import Atom, Expr
from tirbridge.analysis.terms import Element, ScalarTerm, Storage, Tensor, loop, walk
from tirbridge.graph.arithmetic import wrapped
from tirbridge.graph.fusion import Group
from tirbridge.graph.nodes import Node
from tirbridge.graph.outlined import KernelSource
from tirbridge.graph.symbols import KernelSymbols

_OPS = {
    "add": "arith.addi",
    "sub": "arith.subi",
    "mul": "arith.muli",
    "div": "tir.floordiv",
    "mod": "tir.floormod",
    "min": "arith.minsi",
    "max": "arith.maxsi",
}


class OutlinedGroup(NamedTuple):
    source: KernelSource
    arguments: list[Tensor | Expr]


def _type_of(tensor: Tensor) -> str:
    sizes = "".join(f"{'?' if size.terms else size}x" for size in tensor.shape)
    return f"memref<{sizes}{tensor.storage.type}>"


def _seen(element: Element) -> Tensor:
    return Tensor(element.storage, element.shape)


class KernelWriter:
    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.symbols = KernelSymbols([each.shape for each in parameters])
        self.buffers = {each: f"%p{at}" for at, each in enumerate(parameters)}
        self.lines: list[str] = []
        self._values: ChainMap[object, str] = ChainMap()
        self._numbers, self._constants = count(), dict[int, str]()
        self._accumulators: list[Element] = []

    def _emit(self, text: str) -> str:
        name = f"%{next(self._numbers)}"
        self.lines.append(f"{name} = {text}")
        return name

    def _number(self, value: int) -> str:
        return self._constants.setdefault(wrapped(value), f"%c{wrapped(value)}")

    @contextmanager
    def _region(self, opening: str) -> Iterator[None]:
        self.lines.append(opening + " {")
        self._values = self._values.new_child()
        yield
        self._values = self._values.parents
        self.lines.append("}")

    def _combine(self, kind: str, left: str, right: str) -> str:
        if (key := (kind, left, right)) not in self._values:
            text = f'"{_OPS[kind]}"({left}, {right}) : (index, index) -> index'
            self._values[key] = self._emit(text)
        return self._values[key]

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "data":
            return self._term(cast(ScalarTerm, atom.key))
        if atom.operands:
            return self._combine(atom.kind, *map(self._sum, atom.operands))
        return f"%{atom.name}" if atom.kind == "size" else self._values[atom]

    def _sum(self, expr: Expr) -> str:
        total = None
        for atom, factor in sorted(expr.terms.items(), key=lambda each: -each[1]):
            term, by = self._atom(atom), factor if total is None else abs(factor)
            term = term if by == 1 else self._combine("mul", term, self._number(by))
            kind = "add" if factor > 0 else "sub"
            total = term if total is None else self._combine(kind, total, term)
        if total is None:
            return self._number(expr.constant)
        kind, by = "add" if expr.constant > 0 else "sub", abs(expr.constant)
        return self._combine(kind, total, self._number(by)) if by else total

    def _expr(self, expr: Expr) -> str:
        return self._sum(self.symbols(expr))

    def _dynamic(self, tensor: Tensor) -> str:
        return ", ".join(self._expr(size) for size in tensor.shape if size.terms)

    def _element(self, element: Element) -> str:
        indices = ", ".join(map(self._expr, element.indices))
        return f"{self.buffers[_seen(element)]}[{indices}] : {_type_of(_seen(element))}"

    def _term(self, term: ScalarTerm) -> str:
        if term not in self._values:
            self._values[term] = self._compute(term)
        return self._values[term]

    def _compute(self, term: ScalarTerm) -> str:
        if term.op in ("read", "accumulator"):
            element = term.detail if term.op == "read" else self._accumulators[term.detail]
            return self._emit(f"memref.load {self._element(element)}")
        if term.op == "index":
            value = self._expr(term.detail)
            if term.type == "index":
                return value
            if term.detail.terms:
                return self._emit(f"arith.index_cast {value} : index to {term.type}")
            return self._emit(f"arith.constant {value.removeprefix('%c')} : {term.type}")
        if term.op == "checked":
            self.lines.append(f"cf.assert {self._term(term.operands[0])}, {term.detail}")
            return self._term(term.operands[1])
        if term.op == "if":
            test, name = self._term(term.operands[0]), f"%{next(self._numbers)}"
            openings = f"{name} = scf.if {test} -> {term.type}", "else"
            for opening, branch in zip(openings, term.operands[1:]):
                with self._region(opening):
                    self.lines.append(f"scf.yield {self._term(branch)} : {term.type}")
            return name
        operands = ", ".join(map(self._term, term.operands))
        types = ", ".join(each.type for each in term.operands)
        return self._emit(f'"{term.op}"({operands}) {{{term.detail}}} : ({types}) -> {term.type}')

    def _store(self, targets: Sequence[Element], values: Sequence[ScalarTerm]) -> None:
        # A long chain would otherwise recurse as deep as it is long.
        if all(term.op not in ("if", "checked") for term in walk(values)):
            for term in walk(values):
                self._term(term)
        for target, value in zip(targets, list(map(self._term, values))):
            self.lines.append(f"memref.store {value}, {self._element(target)}")

    def write_node(self, node: Node, name: str) -> None:
        zero, one = self._number(0), self._number(1)
        names = [f"i{at}" if at < node.rank else f"k{at}" for at in range(len(node.extents))]
        extents, iterators = list(map(self._expr, node.extents)), []
        for at, (each, extent) in enumerate(zip(names, extents)):
            self.lines.append(f"tir.for serial %{each} from {zero} extent {extent} step {one} {{")
            kind = "spatial" if at < node.rank else "reduce"
            iterators.append(f"{kind} %v{each} from {zero} extent {extent} = %{each}")
        self._accumulators = targets = [each.access for each in node.stores]
        with self._region(f'tir.block "{name}" ({", ".join(iterators)})'):
            self._values.update({loop(at): f"%v{each}" for at, each in enumerate(names)})
            if inits := [each.init for each in node.stores if each.init]:
                with self._region("tir.init"):
                    self._store(targets, inits)
            self._store(targets, [each.value for each in node.stores])
        self.lines += "}" * len(names)

    def allocate(self, tensor: Tensor) -> None:
        self.buffers[tensor] = name = f"%t{len(self.buffers)}"
        sizes, kind = self._dynamic(tensor), _type_of(tensor)
        self.lines.append(f"{name} = tir.alloc({sizes}) : {kind}")

    def match_shapes(self, parameters: Sequence[Tensor]) -> None:
        for own, (at, axis) in self.symbols.dimensions.items():
            operands = f"%p{at}, {self._number(axis)} : {_type_of(parameters[at])}"
            self.lines.append(f'%{own} = memref.dim {{tir.name = "{own}"}} {operands}')
        for at, each in enumerate(parameters):
            if sizes := self._dynamic(each):
                self.lines.append(f"tir.match_shape %p{at}[{sizes}] : {_type_of(each)}")

    def finish(self, parameters: Sequence[Tensor]) -> str:
        declared = [(f"p{at}", _type_of(each)) for at, each in enumerate(parameters)]
        declared += [(each.name, "index") for each in self.symbols.scalars.values()]
        header = ", ".join(f'%{name}: {kind} {{tir.name = "{name}"}}' for name, kind in declared)
        constants = [f"{name} = arith.constant {n} : index" for n, name in self._constants.items()]
        return "\n".join(
            [f"func.func @kernel({header}) {{", *constants, *self.lines, "return", "}"]
        )


def _name_of(node: Node) -> str:
    if node.reduces:
        return "contraction" if node.is_contraction else "reduction"
    return "copy" if node.is_copy else "pad" if node.is_padding else "map"


def outline(group: Group, weights: Collection[Storage]) -> OutlinedGroup:
    scratch = [_seen(store.access) for node in group[:-1] for store in node.stores]
    reads = [_seen(each) for node in group for each in node.reads]
    seen = dict.fromkeys([*reads, *(_seen(store.access) for store in group[-1].stores)])
    parameters = [each for each in seen if each not in scratch]
    writer = KernelWriter(parameters)
    writer.match_shapes(parameters)
    for each in scratch:
        writer.allocate(each)
    for at, node in enumerate(group):
        writer.write_node(node, f"{_name_of(node)}{at}")
    summed = {each.storage for node in group if node.is_contraction for each in node.reads}
    constants = tuple(
        f"p{at}"
        for at, (storage, shape) in enumerate(parameters)
        if storage in weights and storage in summed and not any(size.terms for size in shape)
    )
    source = KernelSource(writer.finish(parameters), constants)
    return OutlinedGroup(source, [*parameters, *(each.expr for each in writer.symbols.scalars)])
