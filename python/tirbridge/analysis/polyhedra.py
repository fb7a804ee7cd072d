"""A loop nest in the polyhedral model: the instances of its blocks, their order and dependences."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product

import islpy as isl
from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, Site, UndecidedError, home_of
from tirbridge.analysis.boxes import IN, OUT, SET
from tirbridge.analysis.conflicts import Conflict, Instance
from tirbridge.analysis.dataflow import coordinates, smallest
from tirbridge.analysis.expr import TRUE, Atom, Expr, all_equal, lift
from tirbridge.analysis.isl_encoding import Names
from tirbridge.analysis.reductions import find_reducers
from tirbridge.analysis.regions import RegionModel
from tirbridge.analysis.untile import PointSet
from tirbridge.dialects import tir
from tirbridge.ir.constants import unused_name

_KEYWORDS = (
    *("and", "or", "not", "implies", "exists", "true", "false", "min", "max", "mod", "floor"),
    *("ceil", "floord", "ceild", "rat", "infty", "infinity", "nan"),
)

# The order of updates by any other reducer cannot be seen, even from block to block.
_ROUNDING = ("arith.addf", "arith.mulf")


def to_identifier(name: str, taken: Iterable[str]) -> str:
    """The nearest new name that isl reads."""
    plain = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII) or "_"
    return unused_name(plain + "_" * (plain.lower() in _KEYWORDS), set(taken))


class _ReadableNames(Names):
    def __missing__(self, atom: Atom) -> str:
        self[atom] = to_identifier(atom.name, self.values())
        return self[atom]


class LoopSpace(RegionModel):
    """Its coordinates are the loops as written, and its parameters have the program's names."""

    def __init__(self, analysis: Analysis, root: ir.OpView) -> None:
        super().__init__(analysis, analysis.site_of(root), root)
        self.names = _ReadableNames()

    def _regroup(self, nests: list[PointSet]) -> list[PointSet]:
        return nests

    def _decide_fixed(self, atom: Atom) -> bool:
        is_division = atom.kind in ("div", "mod") and atom.operands[1].number is not None
        return not (is_division or atom.kind in ("min", "max", "select")) and (
            super()._decide_fixed(atom)
        )

    def at(self, site: Site, indices: Sequence[Expr] = ()) -> PointSet:
        """`indices`, for each iteration of all the loops from the frame to `site`."""
        return self.nest(site, indices, site.loops)


def join(relations: Iterable[isl.Map]) -> isl.UnionMap:
    return reduce(isl.UnionMap.union, map(isl.UnionMap.from_map, relations))


@dataclass(eq=False)
class ScopStatement:
    """The instances of one block, which its loops tell apart."""

    block: tir.BlockOp
    name: str
    loops: Sequence[ir.OpView]
    domain: isl.Set
    time: isl.Map
    """The order in which they now run."""
    accesses: list[tuple[Access, isl.Map]]
    results: isl.Map
    """To the values of the iterators that it does not reduce over."""


@dataclass
class Dependence:
    source: ScopStatement
    sink: ScopStatement
    accesses: tuple[Access, Access]
    pairs: isl.Map


class Scop:
    """The static control part that `blocks`, all the statements in the loop `root`, make up."""

    def __init__(self, analysis: Analysis, root: ir.OpView, blocks: Sequence[tir.BlockOp]) -> None:
        self.analysis, self.space = analysis, LoopSpace(analysis, root)
        self.frame, space = self.space.frame, self.space
        depth = len(self.frame.loops)
        rank = max(len(analysis.site_of(block).loops) for block in blocks) - depth
        own = {block: list(self._shared_accesses(block)) for block in blocks}
        nests = []
        for block in blocks:
            site, spatial = analysis.inside(block), analysis.iterators(block, "spatial", "opaque")
            time = [
                each
                for loop in site.loops[depth:]
                for each in (lift(analysis.position(loop) // 4), analysis.variable(loop))
            ]
            time.append(lift(analysis.position(block) // 4))
            time += [lift(0)] * (2 * rank + 1 - len(time))
            nests += [space.at(site, time), space.at(site, spatial)]
            nests += [space.nest(a.site, a.indices, site.loops) for a in own[block]]
        prepared = iter(space.prepare(nests))
        self.statements: list[ScopStatement] = []
        for block in blocks:
            name = to_identifier(block.block_name.value, (s.name for s in self.statements))
            if not space.is_exact(runs := next(prepared)):
                raise UndecidedError(
                    f"which instances of `{block.block_name.value}` run is not affine"
                )
            time_map, results, *relations = (
                space.relation(each).set_tuple_name(IN, name)
                for each in (runs, *(next(prepared) for _ in range(len(own[block]) + 1)))
            )
            loops, accesses = analysis.site_of(block).loops[depth:], zip(own[block], relations)
            self.statements.append(
                ScopStatement(block, name, loops, time_map.domain(), time_map, [*accesses], results)
            )

    def _shared_accesses(self, block: tir.BlockOp) -> Iterator[Access]:
        analysis, body = self.analysis, self.analysis.inside(block)
        for access in analysis.accesses_in(block):
            if not analysis.site(home_of(access.buffer)).lies_in(body):
                yield access

    @cached_property
    def dependences(self) -> list[Dependence]:
        """All pairs of accesses that must keep their order, which a reduction's need not."""
        found = []
        reducers = find_reducers(
            [access for each in self.statements for access, _ in each.accesses]
        )
        for source, sink in product(self.statements, repeat=2):
            is_before, seen = None, set()
            for (a, first), (b, second) in product(source.accesses, sink.accesses):
                is_licensed = a.op in reducers and reducers[a.op] == reducers.get(b.op)
                question = a.buffer, a.site, a.indices, b.site, b.indices, is_licensed
                if a.buffer != b.buffer or not (a.is_write or b.is_write) or question in seen:
                    continue
                seen.add(question)
                if is_before is None:
                    is_before = source.time.lex_lt_map(sink.time).coalesce()
                pairs = first.apply_range(second.reverse()).intersect(is_before)
                if is_licensed and reducers[a.op] not in _ROUNDING:
                    continue
                if is_licensed and source is sink:
                    pairs = pairs.subtract(source.results.apply_range(sink.results.reverse()))
                if not pairs.is_empty():
                    found.append(Dependence(source, sink, (a, b), pairs.coalesce()))
        # "Reads what another writes" explains more than "writes what another writes".
        return sorted(found, key=lambda each: each.accesses[1].is_write)

    @property
    def domain(self) -> isl.UnionSet:
        return join(each.time for each in self.statements).domain()

    def find_reversal(self, times: dict[ScopStatement, isl.Map]) -> Conflict | None:
        """A dependence whose sink would have an earlier time than its source."""
        for each in self.dependences:
            is_later = times[each.source].lex_gt_map(times[each.sink])
            if not (pairs := each.pairs.intersect(is_later)).is_empty():
                return self._to_conflict(each, smallest(pairs.wrap()).flatten())
        return None

    def _to_conflict(self, dependence: Dependence, point: isl.Set) -> Conflict:
        source, sink = (Instance(access, self.frame) for access in dependence.accesses)
        counters = source.counters(dependence.source.loops) + sink.counters(dependence.sink.loops)
        place = all_equal(counters, map(lift, coordinates(point))) if point.dim(SET) else TRUE
        return Conflict(source, sink, [source.meets(sink), source.runs, sink.runs, place])


def pad_times(times: dict[ScopStatement, isl.Map]) -> dict[ScopStatement, isl.Map]:
    """With zeros, to one length."""
    length, padded = max(each.dim(OUT) for each in times.values()), {}
    for statement, time in times.items():
        own = time.dim(OUT)
        time = time.add_dims(OUT, length - own)
        for at in range(own, length):
            time = time.fix_val(OUT, at, 0)
        padded[statement] = time
    return padded
