"""Moving a block to another loop: which of its instances go where, and whether that is safe.

A move is safe if every read, and every element that outlives the move, keeps its last writer. An
instance of the block is known by its iterators, so running one again is allowed as long as it
reads the same. All else between the two places counts as one statement for each loop nest.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import islpy as isl
from mlir import ir

from tirbridge.analysis.accesses import (
    Access,
    Analysis,
    Site,
    UndecidedError,
    buffers_of,
    home_of,
    reads,
    writes,
)
from tirbridge.analysis.boxes import IN, PARAM, Box, Decoder, enclose, restrict
from tirbridge.analysis.conflicts import Conflict, Instance, find_conflicts
from tirbridge.analysis.coverage import is_covered
from tirbridge.analysis.dataflow import (
    Statement,
    compare_last_writers,
    coordinates,
    effects_of,
    smallest,
)
from tirbridge.analysis.expr import Condition, all_equal, all_of, lift, precedes
from tirbridge.analysis.reductions import find_reducers
from tirbridge.analysis.regions import RegionModel, union
from tirbridge.analysis.solver import find_example, is_possible
from tirbridge.analysis.untile import Dimension, PointSet, in_loop_terms
from tirbridge.dialects import tir
from tirbridge.ir.structure import ancestors, collect, name_of, owner_of


def find_disorder(analysis: Analysis, block: tir.BlockOp, frame: Site) -> Conflict | None:
    """A conflict within `block` that running each instance once, and in order, would change."""
    own, iterators = analysis.accesses_in(block), analysis.iterators(block)
    body = analysis.inside(block)
    own = [access for access in own if not analysis.site(home_of(access.buffer)).lies_in(body)]

    def is_earlier(source: Instance, sink: Instance) -> Condition:
        return precedes(source.counters(body.loops), sink.counters(body.loops))

    def is_reversed(source: Instance, sink: Instance) -> Condition:
        return all_of(
            [is_earlier(source, sink), precedes(sink.at(iterators), source.at(iterators))]
        )

    def is_repeated(source: Instance, sink: Instance) -> Condition:
        return all_of(
            [is_earlier(source, sink), all_equal(source.at(iterators), sink.at(iterators))]
        )

    found = find_conflicts(own, own, frame, is_reversed, find_reducers(own), is_reversed)
    # To run an instance once instead of twice is harmless only if it reads nothing that it writes.
    if not {*buffers_of(reads(own))}.isdisjoint(buffers_of(writes(own))):
        found = chain(found, find_conflicts(own, own, frame, is_repeated, necessary=is_repeated))
    return next(found, None)


def _ordered(nest: PointSet) -> list[Dimension]:
    return [axis for axis in nest.axes if axis.role == "ordered"]


def _time(axes: Sequence[Dimension], position: int) -> list[int | None]:
    return [*(part for axis in axes for part in (axis.position, None)), position]


def find_frame(analysis: Analysis, root: ir.OpView, loop: ir.OpView, team: list[ir.OpView]) -> Site:
    """The innermost body that holds the nest `root`, the body of `loop`, and the loops `team`."""
    return analysis.common_site(analysis.inside(loop), *map(analysis.site_of, [root, *team]))


class Motion:
    """The move of `block`, alone in the nest `root`, into `loop` in front of `before`.

    The iterations of the loops `team` share the block's outputs.

    A reduction over nothing has no instances, yet runs its init. With `stand_in`, a block that has
    the new place and bindings, those runs of the init take the place of the instances.
    """

    def __init__(
        self,
        analysis: Analysis,
        block: tir.BlockOp,
        root: ir.OpView,
        loop: ir.OpView,
        before: ir.OpView | None,
        team: list[ir.OpView],
        stand_in: tir.BlockOp | None = None,
    ) -> None:
        self.analysis, self.block = analysis, block
        self._target, origin = analysis.inside(loop), analysis.site_of(root)
        # Within a loop of the reduction, it would be a given that the loop is not empty.
        reducing = [] if stand_in is None else analysis.reducing_loops(block)
        self.frame = frame = find_frame(analysis, root, loop, team + reducing)
        self._old_position = analysis.position(root)
        last = max(access.position for access in analysis.accesses_in(loop))
        self._new_position = last + 1 if before is None else analysis.position(before) - 1
        self._path = {*origin.loops, *self._target.loops} - {*frame.loops}

        local = Analysis(analysis.function, inside=block)
        body = local.inside(block)
        self._iterators = [atom for each in local.iterators(block) for atom in each.terms]
        parts = [block] if stand_in is None else collect(block, "tir.init")
        self.own = [
            access
            for part in parts
            for access in local.accesses_in(part)
            if not local.site(home_of(access.buffer)).lies_in(body)
        ]
        inputs, outputs = buffers_of(reads(self.own)), buffers_of(writes(self.own))
        self.others = [
            access
            for access in analysis.accesses_to(*inputs, *outputs)
            if (access.buffer in outputs or (access.is_write and access.buffer in inputs))
            and access.site.lies_in(frame)
            and not access.site.lies_in(analysis.inside(block))
        ]

        anchor = before or loop.body.operations[-1]
        anchor = next(op for op in (anchor, *ancestors(anchor)) if analysis.site_of(op) is frame)
        self._start = analysis.position(anchor, self._new_position)
        self._model = model = RegionModel(analysis, frame, anchor, team)
        site = analysis.inside if stand_in is None else analysis.when_empty
        moved = [] if stand_in is None else [stand_in]
        self._old, self._new, *nests = model.prepare(
            [
                model.nest(site(block), analysis.iterators(block), self._path),
                model.nest(self._target, (), self._path),
                *(model.touches(access, within_site=body) for access in self.own),
                *(model.touches(access, self._path) for access in self.others),
                *(model.nest(site(each), analysis.iterators(each), self._path) for each in moved),
            ]
        )
        self._moved = nests[len(self.own + self.others) :]
        self._nests = dict(zip(self.own + self.others, nests))
        self._runs = model.relation(self._old)
        if not self._runs.is_subset(model.relation(self._old, must=True)):
            raise UndecidedError("the analysis cannot tell which instances of the block run")
        self.instances = self._runs.range().coalesce()
        self._slots = model.relation(self._new, must=True).domain()
        if not moved and (self._slots.is_empty() or self.instances.is_empty()):
            raise UndecidedError("the analysis cannot tell which iterations run")

    def _own(self, access: Access, must: bool = False) -> isl.Map:
        relation = self._model.relation(self._nests[access], must, self._iterators)
        return relation.intersect_domain(self.instances)

    def _neighbours(self, is_write: bool) -> Iterator[tuple[Access, isl.Map]]:
        """The accesses in the target loop on one side, by the iterations of the loops to it."""
        depth = len(_ordered(self._new))
        for access in self.others:
            on_side = (access.position < self._new_position) == is_write
            if access.is_write == is_write and on_side and access.site.lies_in(self._target):
                relation = self._model.relation(self._nests[access])
                relation = relation.project_out(IN, depth, relation.dim(IN) - depth)
                yield access, relation.intersect_domain(self._slots)

    def _exchange(self, is_write: bool) -> isl.Map | None:
        """From iterations of the target to the instances that share an element with them."""
        pairs = [
            relation.apply_range(self._own(own).reverse())
            for other, relation in self._neighbours(is_write)
            for own in self.own
            if own.buffer == other.buffer and own.is_write != is_write
        ]
        return union(pairs) if pairs and not union(pairs).is_empty() else None

    def needed(self) -> isl.Map | None:
        """For each iteration, the instances that write what it reads."""
        return self._exchange(is_write=False)

    def enabled(self) -> isl.Map | None:
        """For each iteration, the instances whose last input it writes.

        An instance with no input in the loop goes to the last iteration.
        """
        if (fed := self._exchange(is_write=True)) is None:
            return None
        placement = fed if fed.is_injective() else fed.reverse().lexmax().reverse()
        if not (rest := self.instances - fed.range()).is_empty():
            placement = placement.union(isl.Map.from_domain_and_range(self._slots.lexmax(), rest))
        return placement.coalesce()

    def find_left_out(self, placement: isl.Map) -> str | None:
        missing = self.instances - placement.range()
        return None if missing.is_empty() else self._name_instance(coordinates(smallest(missing)))

    def _as_set(self, placement: isl.Map) -> isl.Set:
        for at, axis in enumerate(_ordered(self._new)):
            placement = placement.set_dim_name(IN, at, self._model.names[axis.atom])
        return placement.move_dims(PARAM, placement.dim(PARAM), IN, 0, placement.dim(IN)).range()

    def _as_map(self, points: isl.Set) -> isl.Map:
        placement = isl.Map.from_range(points)
        for at, axis in enumerate(_ordered(self._new)):
            position = placement.find_dim_by_name(PARAM, self._model.names[axis.atom])
            placement = placement.move_dims(IN, at, PARAM, position, 1)
        return placement

    def plans(self, placement: isl.Map, may_fill: bool) -> Iterator[tuple[isl.Map, Box]]:
        """Ways to run `placement`, best first.

        Each iteration of the team does the work of all, and with `may_fill` a whole box of it.
        """
        decoder, names = Decoder(self._model.names), self._model.names
        team = [names[axis.atom] for axis in _ordered(self._new) if axis.is_team]

        def placed(points: isl.Set) -> isl.Map:
            return self._as_map(points).intersect_domain(self._slots)

        for pooled in (team, []) if team else ([],):
            context = _forget(self._as_set(self._model.relation(self._new)), pooled).params()
            points = _forget(self._as_set(placement), pooled).coalesce()
            box = enclose(points, context, decoder)
            filled = (box.whole & self.instances).intersect_params(context)
            if may_fill:
                yield placed(filled), restrict(box, filled, context, decoder)
            if not may_fill or not filled.is_subset(points):
                yield placed(points), box

    @property
    def runs_once(self) -> bool:
        """Whether the block now runs no instance twice."""
        return bool(self._runs.is_injective())

    @property
    def only_follows(self) -> bool:
        """Whether the block passes nothing but writes to its inputs, which `enabled` waits for."""
        outputs, start = buffers_of(writes(self.own)), self._start
        passed = [access for access in self.others if start < access.position < self._old_position]
        is_simple = not _ordered(self._old) and self._new_position < self._old_position
        return (
            is_simple
            and self._model.is_exact(self._new)
            and all(
                access.buffer not in outputs
                and access.site.lies_in(self._target)
                and access.position < self._new_position
                for access in passed
            )
        )

    def _other_statements(self, buffer: ir.Value) -> Iterator[Statement]:
        groups: dict[int, list[Access]] = {}
        for access in (each for each in self.others if each.buffer == buffer):
            hidden = [
                op for op in access.site.loops[len(self.frame.loops) :] if op not in self._path
            ]
            position = self.analysis.position(hidden[0] if hidden else access.op)
            groups.setdefault(position, []).append(access)
        for position, group in groups.items():
            nests = [self._nests[access] for access in group]
            may = [self._model.relation(nest) for nest in nests]
            must = [self._model.relation(n, True) for a, n in zip(group, nests) if a.is_write]
            axes = _ordered(nests[0])
            for is_write, relation in effects_of(group, may, must):
                time = [*_time(axes, position), int(is_write)]
                yield Statement(f"S{position}_{is_write}", time, relation, is_write, group, axes)

    def _own_effects(self, buffer: ir.Value) -> list[tuple[bool, isl.Map]]:
        """What one instance needs from outside, and what it leaves."""
        group = [access for access in self.own if access.buffer == buffer]
        body = group[0].analysis.inside(self.block)
        must = {write: self._own(write, must=True) for write in writes(group)}
        may = []
        for access in group:
            relation = self._own(access)
            if not access.is_write:
                for write in must:
                    apart = len(write.site.shared_loops(access.site)) == len(body.loops)
                    if apart and write.position < access.position:
                        relation -= must[write]
                if access.site.loops != body.loops and is_covered(access, list(must), body):
                    relation -= relation
            may.append(relation)
        return list(effects_of(group, may, list(must.values())))

    def _own_statements(
        self, buffer: ir.Value, effects: list[tuple[bool, isl.Map]], runs: isl.Map, is_new: bool
    ) -> Iterator[Statement]:
        axes = _ordered(self._new if is_new else self._old)
        time = _time(axes, self._new_position if is_new else self._old_position)
        time += [None] * len(self._iterators)
        group = [access for access in self.own if access.buffer == buffer]
        for is_write, relation in effects:
            relation = runs.range_map().apply_range(relation).flatten_domain()
            name, when = f"block_{is_write}", [*time, int(is_write)]
            yield Statement(name, when, relation, is_write, group, axes, len(axes))

    def _outlives(self, buffer: ir.Value) -> bool:
        if name_of(owner_of(buffer)) != "tir.alloc":
            return True
        escapes = any(
            not a.site.lies_in(self.frame) for a in reads(self.analysis.accesses_to(buffer))
        )
        return escapes or self.analysis.site(home_of(buffer)).loops != self.frame.loops

    def find_change(self, placement: isl.Map, shared_only: bool) -> str | None:
        """What running the block as `placement` would change, in words.

        With `shared_only`, buffers that nothing else here touches are left to the caller.
        """
        watched = buffers_of(self.others + ([] if shared_only else writes(self.own)))
        for buffer in watched:
            effects = self._own_effects(buffer)
            around = list(self._other_statements(buffer))
            anything = isl.Map.from_range(isl.Set.universe(effects[0][1].range().get_space()))
            around.append(Statement("start", [-2], anything, True))
            results = [isl.Map.from_range(r.range()) for is_write, r in effects if is_write]
            if results and self._outlives(buffer):
                around.append(Statement("end", [1 << 40], results[0], False))
            old, new = (
                [*around, *self._own_statements(buffer, effects, runs, is_new)]
                for runs, is_new in ((self._runs, False), (placement, True))
            )
            if change := compare_last_writers(buffer, old, new, self._name):
                return change
        return None

    def find_init_change(self) -> str | None:
        """What the place of the `stand_in` would change, in words."""
        (moved,) = self._moved
        placement = self._model.relation(moved)
        if not placement.is_subset(self._model.relation(moved, must=True)):
            raise UndecidedError("the analysis cannot tell for which elements the init would run")
        if not (added := placement.range() - self.instances).is_empty():
            return f"{self._name_instance(coordinates(smallest(added)))} would run, and did not"
        return self.find_change(placement, shared_only=False)

    def _name_instance(self, values: list[int]) -> str:
        pairs = (f"{atom}={value}" for atom, value in zip(self._iterators, values))
        return f"`{self.block.block_name.value}` at {', '.join(pairs)}".removesuffix(" at ")

    def _name(self, statement: Statement, values: list[int], element: list[int]) -> str:
        if statement.skipped is not None:
            return self._name_instance(values)
        for access in statement.accesses:
            run = Instance(access, self.frame)
            axes = run.at([in_loop_terms(axis.atom.expr) for axis in statement.axes])
            here = [run.runs, all_equal(run.indices + axes, map(lift, element + values))]
            if access.is_write >= statement.is_write and is_possible(here, self.analysis.facts):
                example = find_example(here, self.analysis.facts)
                text = "some iteration" if example is None else run.describe(example)
                block = access.site.block
                return f"{text} of `{block.block_name.value}`" if block and "=" in text else text
        return "another statement"


def _forget(points: isl.Set, parameters: list[str]) -> isl.Set:
    """`points`, for any value of these parameters."""
    for name in parameters:
        points = points.eliminate(PARAM, points.find_dim_by_name(PARAM, name), 1)
    return points
